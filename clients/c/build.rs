//! Names the shared library after the version of its ABI.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // The reader runs a thread of its own, so its code must outlive a `dlclose`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtablecast.so.0,-z,nodelete");
    }
}

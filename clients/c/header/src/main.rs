//! Writes `include/tablecast.h`, or with `--check` fails if it is out of date. A crate of its own,
//! so that only `cargo xtask codegen` builds cbindgen.

use std::fs;
use std::path::Path;

use anyhow::{Error, Result, ensure};

fn main() -> Result<()> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(here.join("cbindgen.toml")).map_err(Error::msg)?;
    let builder = cbindgen::Builder::new().with_config(config).with_src(here.join("../src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate()?.write(&mut generated);
    let generated = String::from_utf8(generated)?;

    let header = here.join("../include/tablecast.h");
    if fs::read_to_string(&header).ok().as_ref() != Some(&generated) {
        ensure!(
            !std::env::args().any(|arg| arg == "--check"),
            "clients/c/include/tablecast.h is out of date; run `cargo xtask codegen`"
        );
        fs::write(header, generated)?;
    }
    Ok(())
}

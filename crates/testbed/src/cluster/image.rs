//! Builds an image from programs of this machine, and hands it to containerd.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use super::node::Node;
use crate::output_of;

const PROGRAMS: &str = "/usr/local/bin";
const ROOT_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

pub(super) fn import(node: &Node, name: &str, programs: &[&Path]) -> Result<()> {
    let work = TempDir::new_in(node.state())?;
    let root = work.path().join("root");
    let installed =
        |program: &Path| Path::new(PROGRAMS).join(program.file_name().unwrap_or_default());
    let busybox = node.programs.busybox.as_path();
    for program in programs.iter().chain([&busybox]) {
        copy_into(&root, program, &installed(program))?;
        // `ldd` fails on a static program, which needs no library.
        let libraries = output_of(Command::new("ldd").arg(program)).unwrap_or_default();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            copy_into(&root, library.as_ref(), library.as_ref())?;
        }
    }
    copy_into(&root, ROOT_CERTIFICATES.as_ref(), ROOT_CERTIFICATES.as_ref())?;
    fs::create_dir_all(root.join("bin"))?;
    for applet in output_of(Command::new(busybox).arg("--list"))?.lines() {
        symlink(installed(busybox), root.join("bin").join(applet))?;
    }
    fs::create_dir(root.join("tmp"))?;
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;

    let run = |program: &str, args: &[&str]| {
        output_of(Command::new(program).args(args).current_dir(&work))
    };
    run("tar", &["--create", "--file=layer.tar", "--mode=a+rX", "--directory=root", "."])?;
    let digest = run("sha256sum", &["layer.tar"])?;
    let entry_point = match programs.first() {
        Some(program) => json!([installed(program)]),
        None => json!(["sleep", "inf"]),
    };
    let environment = [&format!("PATH={PROGRAMS}:/bin"), "AWS_EC2_METADATA_DISABLED=true"];
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Entrypoint": entry_point, "Env": environment, "User": "65532:65532"},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    let manifest = json!([{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]);
    fs::write(work.path().join("config.json"), config.to_string())?;
    fs::write(work.path().join("manifest.json"), manifest.to_string())?;
    run("tar", &["--create", "--file=image.tar", "manifest.json", "config.json", "layer.tar"])?;
    let mut import = node.command("ctr");
    import.args(["--namespace=k8s.io", "images", "import"]).arg(work.path().join("image.tar"));
    output_of(&mut import).map(drop)
}

fn copy_into(root: &Path, source: &Path, destination: &Path) -> Result<()> {
    let destination = root.join(destination.strip_prefix("/")?);
    fs::create_dir_all(destination.with_file_name(""))?;
    fs::copy(source, destination).with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(())
}

//! `cargo xtask lint`.

use std::process::Command;

use anyhow::Result;
use tablecast_testbed::tools;

use crate::{cargo, execute, workspace_root};

pub fn run() -> Result<()> {
    execute(&mut cargo(&["fmt", "--all", "--check"]))?;
    let mut helm = Command::new(tools::helm()?);
    helm.args(["lint", "--strict", "--kube-version=1.29.0", "charts/tablecast"]);
    execute(helm.current_dir(workspace_root()))?;
    execute(
        cargo(&["clippy", "--locked", "--workspace", "--all-targets"])
            .args(["--", "--deny=warnings"]),
    )
}

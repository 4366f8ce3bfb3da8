//! `cargo xtask lint`.

use anyhow::Result;

use crate::{cargo, chart, clients, execute, python};

pub fn run() -> Result<()> {
    execute(&mut cargo(&["fmt", "--all", "--check"]))?;
    chart::lint()?;
    clients::lint()?;
    python::lint()?;
    execute(
        cargo(&["clippy", "--locked", "--workspace", "--all-targets"])
            .args(["--", "--deny=warnings"]),
    )
}

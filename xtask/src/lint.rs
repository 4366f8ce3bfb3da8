//! `cargo xtask lint`.

use anyhow::Result;

use crate::{cargo, chart, execute};

pub fn run() -> Result<()> {
    execute(&mut cargo(&["fmt", "--all", "--check"]))?;
    chart::lint()?;
    execute(
        cargo(&["clippy", "--locked", "--workspace", "--all-targets"])
            .args(["--", "--deny=warnings"]),
    )
}

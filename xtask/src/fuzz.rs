//! `cargo xtask fuzz`.

use std::fs;

use anyhow::Result;

use crate::{cargo, execute, workspace_root};

/// Fuzzes one of `fuzz/src/bin`. The corpus and any crashing input stay under `target/fuzz`.
pub fn run(target: &str, seconds: u32) -> Result<()> {
    let corpus = format!("target/fuzz/{target}");
    fs::create_dir_all(workspace_root().join(&corpus))?;
    execute(
        cargo(&["run", "--package", "tablecast-fuzz", "--bin", target, "--"])
            .env("RUSTC_WORKSPACE_WRAPPER", workspace_root().join("fuzz/instrument"))
            .args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={corpus}-")])
            .args([corpus, format!("fuzz/seeds/{target}")]),
    )
}

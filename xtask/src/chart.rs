//! Checks of the Helm chart, its alerts and its dashboard.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tablecast_testbed::tools;

use crate::{execute, workspace_root};

pub fn lint() -> Result<()> {
    let chart = workspace_root().join("charts/tablecast");
    let run = |program: &Path, args: &[&str]| {
        execute(Command::new(program).args(args).current_dir(&chart))
    };
    let (helm, promtool) = (tools::helm()?, tools::promtool()?);
    for values in ["values.yaml", "tests/everything.yaml"] {
        run(&helm, &["lint", ".", "--strict", "--kube-version=1.29.0", "--values", values])?;
    }
    run(&promtool, &["test", "rules", "tests/alerts.yaml"])?;

    let queries = tempfile::NamedTempFile::new()?;
    fs::write(&queries, queries_as_rules(&chart.join("files/dashboard.json"))?.to_string())?;
    run(&promtool, &["check", "rules", "files/alerts.yaml", &queries.path().to_string_lossy()])
}

/// That is the form in which promtool parses a query.
fn queries_as_rules(dashboard: &Path) -> Result<Value> {
    let dashboard: Value = serde_json::from_slice(&fs::read(dashboard)?)?;
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rule =
        |(n, target): (_, &Value)| json!({"record": format!("q{n}"), "expr": target["expr"]});
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    ensure!(!rules.is_empty(), "the dashboard has no query");
    Ok(json!({"groups": [{"name": "dashboard", "rules": rules}]}))
}

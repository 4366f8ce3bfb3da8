//! The tablecast program.

mod check;
mod dataset_file;
mod get;
mod history;
mod inspect;
mod maintenance;
mod output;
mod roles;
mod runtime;
mod scan;
mod standalone;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Keeps a live copy of PostgreSQL tables in a memory-mapped volume.
#[derive(Parser)]
#[command(name = "tablecast", version)]
enum Command {
    Run(standalone::Run),
    Check(check::Check),
    Get(get::Get),
    Scan(scan::Scan),
    Inspect(inspect::Inspect),
    Pull(history::Pull),
    Versions(history::Versions),
    Diff(history::Diff),
    Operator(roles::Operator),
    Relay(roles::Relay),
    Snapshot(roles::Snapshot),
    Sidecar(roles::Sidecar),
    Rebuild(maintenance::Rebuild),
    Remove(maintenance::Remove),
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check(check) => return runtime::run(check.run()),
            Self::Get(get) => return get.run(),
            Self::Scan(scan) => scan.run(),
            Self::Inspect(inspect) => inspect.run(),
            Self::Pull(pull) => runtime::run(pull.run()),
            Self::Versions(versions) => runtime::run(versions.run()),
            Self::Diff(diff) => runtime::run(diff.run()),
            Self::Run(run) => runtime::run(run.run()),
            Self::Operator(operator) => runtime::run(operator.run()),
            Self::Relay(relay) => runtime::run(relay.run()),
            Self::Snapshot(snapshot) => runtime::run(snapshot.run()),
            Self::Sidecar(sidecar) => runtime::run(sidecar.run()),
            Self::Rebuild(rebuild) => runtime::run(rebuild.run()),
            Self::Remove(remove) => runtime::run(remove.run()),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    Command::parse().run().unwrap_or_else(|error| {
        eprintln!("tablecast: {error:#}");
        ExitCode::from(2)
    })
}

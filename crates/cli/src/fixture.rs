//! `tablecast fixture`.

use std::path::PathBuf;

use anyhow::Result;

use crate::output;

/// Write one sealed copy from a file of tables and rows, for an application's tests.
#[derive(clap::Args)]
pub struct Fixture {
    /// The fixture, as YAML.
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// The directory for the copy. A copy that is there is replaced.
    #[arg(long)]
    dir: PathBuf,
}

impl Fixture {
    pub fn run(self) -> Result<()> {
        let version = tablecast_fixture::build(self.file, self.dir)?;
        output::print_text(format!("{version}\n"))
    }
}

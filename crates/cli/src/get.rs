//! `tablecast get`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tablecast::Dataset;

use crate::output::{self, Format};

/// Print the row with a key as JSON. Exits with 1 if there is none.
#[derive(clap::Args)]
pub struct Get {
    /// The directory that holds the copy.
    dir: PathBuf,
    /// The table, as in SQL. The schema defaults to public.
    table: String,
    /// A value for each column of the key, as PostgreSQL prints it.
    #[arg(required = true, allow_hyphen_values = true)]
    key: Vec<String>,
}

impl Get {
    pub fn run(self) -> Result<ExitCode> {
        let view = Dataset::open(&self.dir)?.view()?;
        let table = view.table(&self.table)?;
        let Some(row) = table.get(&self.key)? else {
            eprintln!("{} has no row with this key", table.name());
            return Ok(ExitCode::from(1));
        };
        output::print_rows(Format::Json, table.schema(), [Ok(row)])?;
        Ok(ExitCode::SUCCESS)
    }
}

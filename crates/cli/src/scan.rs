//! `tablecast scan`.

use std::path::PathBuf;

use anyhow::Result;
use tablecast::Dataset;

use crate::output::{self, Format};

/// Print a table's rows in key order.
#[derive(clap::Args)]
pub struct Scan {
    /// The directory that holds the copy.
    dir: PathBuf,
    /// The table, as in SQL. The schema defaults to public.
    table: String,
    /// Go by this secondary index in place of the key.
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// Only rows with this value in the first column of the key or index. Repeat it for the next
    /// columns.
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    prefix: Vec<String>,
    /// How to print the rows.
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let view = Dataset::open(&self.dir)?.view()?;
        let table = view.table(&self.table)?;
        match &self.index {
            None => output::print_rows(self.format, table.schema(), table.prefix(&self.prefix)?),
            Some(index) => {
                let rows = table.index(index)?.prefix(&self.prefix)?;
                output::print_rows(self.format, table.schema(), rows)
            }
        }
    }
}

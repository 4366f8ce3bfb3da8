//! `tablecast inspect`, which is also the start-up probe of a pod's sidecar.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tablecast::{Dataset, Table, Version};

use crate::output;

/// Print a copy's version, age and tables. Exits with 2 if no copy is ready.
#[derive(clap::Args)]
pub struct Inspect {
    /// The directory that holds the copy.
    dir: PathBuf,
    /// Print JSON, which also lists each table's columns, key and indexes.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    version: Version,
    age_seconds: f64,
    rows: u64,
    bytes: u64,
    tables: Vec<TableSummary>,
}

#[derive(Serialize)]
struct TableSummary {
    name: String,
    rows: u64,
    bytes: u64,
    columns: Vec<ColumnSummary>,
    key: Vec<String>,
    indexes: Vec<IndexSummary>,
}

#[derive(Serialize)]
struct ColumnSummary {
    name: String,
    r#type: String,
}

#[derive(Serialize)]
struct IndexSummary {
    name: String,
    columns: Vec<String>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let dataset = Dataset::open(&self.dir)?;
        let view = dataset.view()?;
        let tables = view.tables().map(summarize).collect::<Result<Vec<_>>>()?;
        let summary = Summary {
            version: view.version(),
            age_seconds: dataset.age().as_millis() as f64 / 1000.0,
            rows: tables.iter().map(|table| table.rows).sum(),
            bytes: view.bytes(),
            tables,
        };
        let text = match self.json {
            true => serde_json::to_string_pretty(&summary)? + "\n",
            false => summary.to_string(),
        };
        output::print_text(text)
    }
}

fn summarize(table: Table<'_>) -> Result<TableSummary> {
    let schema = table.schema();
    let names = |positions: &[usize]| {
        let name = |&position: &usize| schema.columns[position].name.clone();
        positions.iter().map(name).collect()
    };
    let columns = schema
        .columns
        .iter()
        .map(|column| ColumnSummary { name: column.name.clone(), r#type: column.ty.to_string() });
    let indexes = schema
        .indexes
        .iter()
        .map(|index| IndexSummary { name: index.name.clone(), columns: names(&index.columns) });
    Ok(TableSummary {
        name: schema.name.to_string(),
        rows: table.row_count()?,
        bytes: table.bytes(),
        columns: columns.collect(),
        key: names(&schema.key),
        indexes: indexes.collect(),
    })
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version  {}", self.version)?;
        writeln!(f, "age      {:.3} s", self.age_seconds)?;
        writeln!(f, "size     {}\n", HumanBytes(self.bytes))?;
        let names = self.tables.iter().map(|table| table.name.chars().count());
        let width = names.max().unwrap_or(0);
        writeln!(f, "{:width$}  {:>12}  {:>12}", "TABLE", "ROWS", "SIZE")?;
        self.tables.iter().try_for_each(|table| {
            let size = HumanBytes(table.bytes).to_string();
            writeln!(f, "{:width$}  {:>12}  {size:>12}", table.name, table.rows)
        })
    }
}

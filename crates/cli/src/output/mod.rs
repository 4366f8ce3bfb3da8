//! Rows on standard output.

mod changes;
mod csv;
mod json;

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use tablecast::Row;
use tablecast::model::TableSchema;

pub use changes::print_changes;

/// Rows are written once there are this many bytes of them.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One object on each line.
    Json,
    /// Byte for byte as PostgreSQL's COPY, with a header.
    Csv,
}

pub fn print_rows<'a>(
    format: Format,
    table: &TableSchema,
    rows: impl IntoIterator<Item = tablecast::Result<Row<'a>>>,
) -> Result<()> {
    let (mut out, mut cells) = (Vec::new(), Vec::new());
    let objects = json::Objects::new(&table.columns);
    if let Format::Csv = format {
        csv::write_header(&table.columns, &mut out);
    }
    for row in rows {
        row?.read_into(&mut cells)?;
        match format {
            Format::Json => objects.write(&cells, &mut out),
            Format::Csv => csv::write_row(&table.columns, &cells, &mut out),
        }
        if out.len() >= BUFFER_BYTES {
            if print(&out)?.is_break() {
                return Ok(());
            }
            out.clear();
        }
    }
    print(&out).map(drop)
}

pub fn print_text(text: impl AsRef<str>) -> Result<()> {
    print(text.as_ref().as_bytes()).map(drop)
}

/// Breaks if the reader has had enough, as `head` soon has. That is no error.
pub fn print(bytes: &[u8]) -> Result<ControlFlow<()>> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

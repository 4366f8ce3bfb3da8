//! `COPY`'s text format.

use std::io;

use tablecast::model::{Cell, row};

use crate::Plan;

/// Some lines in one buffer, which is cheaper to hand to another thread than one for each.
pub struct Lines {
    text: Vec<u8>,
    /// Where each starts, and then the end.
    bounds: Vec<usize>,
}

impl Default for Lines {
    fn default() -> Self {
        Self { text: Vec::with_capacity(Self::FULL_BYTES * 2), bounds: vec![0] }
    }
}

impl Lines {
    const FULL_BYTES: usize = 256 << 10;

    pub(crate) fn is_full(&self) -> bool {
        self.text.len() >= Self::FULL_BYTES
    }

    pub(crate) fn push(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.bounds.push(self.text.len());
    }

    /// The lines, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.bounds.array_windows().map(|&[start, end]| &self.text[start..end])
    }
}

/// Turns lines into encoded rows.
#[derive(Default)]
pub struct LineParser {
    row: Vec<u8>,
    unescaped: Vec<u8>,
    scratch: Vec<u8>,
}

impl LineParser {
    /// The row for one line of a plan's table.
    pub fn parse(&mut self, plan: &Plan, table: usize, line: &[u8]) -> io::Result<&[u8]> {
        let (table, line) = (&plan.tables[table], line.strip_suffix(b"\n").unwrap_or(line));
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        let mut ends = memchr::memchr_iter(b'\t', line).chain([line.len()]);
        let mut start = 0;
        self.row.clear();
        for column in 0..table.schema.columns.len() {
            let end = ends.next().ok_or_else(|| io::Error::other("COPY sent too few columns"))?;
            match &line[start..end] {
                b"\\N" if table.schema.key.contains(&column) => {
                    let name = &table.schema.name;
                    return Err(io::Error::other(format!(
                        "a row of {name} has a null in its key; change keyColumns"
                    )));
                }
                b"\\N" => row::push(&mut self.row, Cell::Null),
                text => {
                    let text = if has_escapes { unescape(text, &mut self.unescaped) } else { text };
                    table.push_value(&mut self.row, column, text, &mut self.scratch);
                }
            }
            start = end + 1;
        }
        Ok(&self.row)
    }
}

/// `COPY TO` writes only these escapes, never octal or hexadecimal ones.
fn unescape<'a>(mut text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    while let Some(at) = memchr::memchr(b'\\', text).filter(|at| at + 1 < text.len()) {
        out.extend_from_slice(&text[..at]);
        out.push(match text[at + 1] {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 11,
            other => other,
        });
        text = &text[at + 2..];
    }
    out.extend_from_slice(text);
    out
}

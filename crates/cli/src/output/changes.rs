//! The difference between two versions.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use tablecast::View;

use super::{BUFFER_BYTES, json::Objects, print};

/// Prints a line of counts for each table, and then each old row after `-` and each new one after `+`.
pub fn print_changes(old: &View, new: &View) -> Result<()> {
    let tables = old.tables().chain(new.tables());
    let mut counts: BTreeMap<_, [u64; 3]> = tables.map(|table| (table.name(), [0; 3])).collect();
    for change in new.changes_since(old) {
        let change = change?;
        let [inserted, updated, deleted] = counts.entry(change.table).or_default();
        *match (change.old, change.new) {
            (None, _) => inserted,
            (_, None) => deleted,
            _ => updated,
        } += 1;
    }
    let (mut out, mut cells) = (Vec::new(), Vec::new());
    for (table, [inserted, updated, deleted]) in &counts {
        writeln!(out, "{table}: {inserted} inserted, {updated} updated, {deleted} deleted")?;
    }
    let mut formats = BTreeMap::new();
    for change in new.changes_since(old) {
        let change = change?;
        for (sign, row) in [('-', change.old), ('+', change.new)] {
            let Some(row) = row else { continue };
            write!(out, "{sign} {} ", change.table)?;
            row.read_into(&mut cells)?;
            let objects = formats.entry((sign, change.table));
            let objects = objects.or_insert_with(|| Objects::new(&row.table().columns));
            objects.write(&cells, &mut out);
        }
        if out.len() >= BUFFER_BYTES && print(&std::mem::take(&mut out))?.is_break() {
            return Ok(());
        }
    }
    print(&out).map(drop)
}

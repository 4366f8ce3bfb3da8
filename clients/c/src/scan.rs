//! Starting scans, and the differences between two views.

use std::ffi::c_char;
use std::ops::Bound;

use tablecast::{Row, View};

use crate::arguments::{given, text};
use crate::cursor::{Cursor, Source};
use crate::error::{Failure, Status, TABLECAST_INVALID, guarded};
use crate::key::{self, Part};
use crate::output::Output;
use crate::schema::Selection;
use crate::value::{Givens, Value};
use crate::view::{ViewHandle, opened};

/// The rows whose keys start with the columns in `key`; with no parts, every row.
pub const TABLECAST_PREFIX: u8 = 0;
/// The same, but the last part is text that its column need only start with.
pub const TABLECAST_STARTS_WITH: u8 = 1;
/// The rows from `key` to `end`. A bound with no parts is open, and one with fewer parts than the
/// key has stands for all the keys that start with it.
pub const TABLECAST_RANGE: u8 = 2;

/// Which rows to scan. All zeros means every row, in key order.
#[repr(C)]
pub struct Query {
    /// TABLECAST_PREFIX, TABLECAST_STARTS_WITH or TABLECAST_RANGE.
    pub kind: u8,
    /// Whether to go from the last row to the first.
    pub reverse: bool,
    /// Whether a range leaves out its start.
    pub exclude_start: bool,
    /// Whether a range leaves out its end.
    pub exclude_end: bool,
    /// The index to go by, or null for the table's key.
    pub index: *const c_char,
    /// The prefix, or a range's start.
    pub key: *const Value,
    /// The number of values in `key`.
    pub parts: usize,
    /// A range's end.
    pub end: *const Value,
    /// The number of values in `end`.
    pub end_parts: usize,
}

/// Gives the first page of a scan: up to `limit` rows. While `rows->cursor` is not zero,
/// tablecast_next has more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_scan(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    query: Option<&Query>,
    limit: usize,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let (rows, query, open) = (given(rows)?, given(query)?, opened(view)?);
        // SAFETY: the cursor ends in this call, or goes to `open.cursors`.
        let (table, columns) = given(table)?.find(unsafe { for_cursor(&open.view) })?;
        // SAFETY: the header's rule for pointers.
        let (index, start, end) = unsafe {
            (
                (!query.index.is_null()).then(|| text(query.index)).transpose()?,
                key::parts(Givens::new(query.key, query.parts, rows.offsets)?)?,
                key::parts(Givens::new(query.end, query.end_parts, rows.offsets)?)?,
            )
        };
        // A table and an index have these methods, but share no trait.
        macro_rules! scan {
            ($of:expr) => {
                match query.kind {
                    TABLECAST_PREFIX if start.is_empty() => $of.scan(),
                    TABLECAST_PREFIX => $of.prefix(start)?,
                    TABLECAST_STARTS_WITH => $of.starts_with(start)?,
                    TABLECAST_RANGE => $of.range((
                        bound(start, query.exclude_start),
                        bound(end, query.exclude_end),
                    ))?,
                    _ => return Err(Failure::new(TABLECAST_INVALID, "the query's kind is unknown")),
                }
            };
        }
        let source = match index {
            Some(name) => source(scan!(table.index(name)?), query.reverse),
            None => source(scan!(table), query.reverse),
        };
        open.cursors.start(Cursor::new(source, [&[], columns], None), limit, rows)
    })
}

fn bound(parts: Vec<Part<'_>>, exclude: bool) -> Bound<Vec<Part<'_>>> {
    match exclude {
        _ if parts.is_empty() => Bound::Unbounded,
        true => Bound::Excluded(parts),
        false => Bound::Included(parts),
    }
}

fn source(
    rows: impl DoubleEndedIterator<Item = tablecast::Result<Row<'static>>> + Send + 'static,
    reverse: bool,
) -> Source {
    let pairs = rows.map(|row| Ok([None, Some(row?)]));
    if reverse { Box::new(pairs.rev()) } else { Box::new(pairs) }
}

/// Gives the first page of the rows of one table that differ between two views, in key order; the
/// cursor is `view`'s. Each has the old row's values and then the new row's, one or the other
/// TABLECAST_ABSENT for an insert or a delete. A table is null if its view lacks it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_changes(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    old_view: Option<&ViewHandle>,
    old_table: Option<&Selection>,
    limit: usize,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let (open, other) = (opened(view)?, Box::new(opened(old_view)?.view.clone()));
        // SAFETY: the cursor owns `other`, and ends in this call or goes to `open.cursors`.
        let (view, old_view) = unsafe { (for_cursor(&open.view), for_cursor(&other)) };
        let new = table.map(|table| table.find(view)).transpose()?;
        let old = old_table.map(|table| table.find(old_view)).transpose()?;
        let name = given(new.or(old))?.0.name();
        for (view, selected) in [(view, new), (old_view, old)] {
            let present = view.tables().any(|table| table.name() == name);
            if selected.map(|(table, _)| table.name()) != present.then_some(name) {
                let problem = format!("{name} must be selected in each view that has it");
                return Err(Failure::new(TABLECAST_INVALID, problem));
            }
        }
        let changes = view.changes_in(old_view, std::slice::from_ref(name));
        let source = Box::new(changes.map(|change| change.map(|change| [change.old, change.new])));
        let columns = [old, new].map(|side| side.map_or(&[][..], |(_, columns)| columns));
        open.cursors.start(Cursor::new(source, columns, Some(other)), limit, given(rows)?)
    })
}

/// # Safety
/// What borrows from the result is dropped before the view is.
unsafe fn for_cursor(view: &View) -> &'static View {
    // SAFETY: the caller's promise.
    unsafe { &*std::ptr::from_ref(view) }
}

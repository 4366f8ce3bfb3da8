//! Finding rows by a secondary index.

use std::collections::VecDeque;
use std::ops::RangeBounds;

use crate::format::map::Map;
use crate::format::{Checked, Damaged};
use crate::key::{self, Key};
use crate::{Cell, Result, Row, Rows, Table};

/// A secondary index. It gives the table's rows, ordered by the indexed columns, with nulls last,
/// and then by the table's key. Keys and bounds are given as for a [`Table`].
#[derive(Clone, Copy)]
pub struct Index<'a> {
    pub(crate) table: Table<'a>,
    pub(crate) map: &'a Map,
}

impl<'a> Index<'a> {
    /// The rows that have these values in the indexed columns, or in the leading ones. `None` finds
    /// nulls.
    pub fn get(&self, values: impl Key) -> Result<IndexRows<'a>> {
        self.prefix(values)
    }

    /// The same as [`Index::get`].
    pub fn prefix(&self, leading: impl Key) -> Result<IndexRows<'a>> {
        Ok(self.rows(key::prefix(self.map, self.table.stamp, &leading)?))
    }

    /// The rows with values in a range. As in SQL, an open end does not take in the nulls.
    pub fn range<K: Key>(&self, range: impl RangeBounds<K>) -> Result<IndexRows<'a>> {
        Ok(self.rows(key::range(self.map, self.table.stamp, range)?))
    }

    /// As [`Index::get`], but the last column given is text that need only start with its part.
    pub fn starts_with(&self, leading: impl Key) -> Result<IndexRows<'a>> {
        Ok(self.rows(key::starts_with(self.map, self.table.stamp, &leading)?))
    }

    /// Every row, in the index's order.
    pub fn scan(&self) -> IndexRows<'a> {
        self.rows(Rows::of_shards(&self.map.info, &self.map.shards, self.table.stamp))
    }

    fn rows(&self, entries: Rows<'a>) -> IndexRows<'a> {
        IndexRows { table: self.table, entries, ready: VecDeque::new(), keys: Vec::new(), batch: 4 }
    }
}

impl std::fmt::Debug for Index<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Index(of {})", self.table.name())
    }
}

/// Rows in an index's order. Use [`Iterator::rev`] for the reverse. Ends after an error.
#[derive(Clone, Debug)]
pub struct IndexRows<'a> {
    table: Table<'a>,
    entries: Rows<'a>,
    /// Rows looked up ahead, in a batch whose cache misses overlap.
    ready: VecDeque<Row<'a>>,
    keys: Vec<Cell<'a>>,
    /// Grows, so that taking only the first rows stays cheap.
    batch: usize,
}

impl<'a> IndexRows<'a> {
    /// Appends the table's key, with which an index's row ends.
    fn push_key(&mut self, entry: Row<'a>) -> Checked<()> {
        let columns = entry.format.fields.len();
        for column in columns - self.table.map.info.key.len()..columns {
            self.keys.push(entry.read(column)?);
        }
        Ok(())
    }

    fn look_ahead(&mut self) -> Checked<()> {
        self.keys.clear();
        for _ in 0..self.batch {
            let Some(entry) = self.entries.next() else {
                break;
            };
            self.push_key(entry.map_err(|_| Damaged)?)?;
        }
        if self.keys.is_empty() {
            return Ok(());
        }
        self.batch = (self.batch * 8).min(256);
        let (map, view) = (self.table.map, self.table.stamp);
        let width = map.info.key.len();
        let count = self.keys.len() / width;
        self.ready.reserve(count);
        if count == 1 {
            self.ready.extend(map.get(&self.keys[..], view)?);
        } else {
            map.get_many(
                count,
                |at| &self.keys[at * width..][..width],
                view,
                |row| self.ready.extend(row),
            )?;
        }
        if self.ready.len() == count { Ok(()) } else { Err(Damaged) }
    }

    fn look_back(&mut self) -> Checked<Option<Row<'a>>> {
        let Some(entry) = self.entries.next_back() else {
            return Ok(self.ready.pop_back());
        };
        self.keys.clear();
        self.push_key(entry.map_err(|_| Damaged)?)?;
        self.table.map.get(&self.keys[..], self.table.stamp)?.ok_or(Damaged).map(Some)
    }

    fn fail(&mut self) -> crate::Error {
        self.ready.clear();
        self.entries = Rows::of_shards(&self.table.map.info, &[], self.table.stamp);
        self.table.map.info.damaged()
    }
}

impl<'a> Iterator for IndexRows<'a> {
    type Item = Result<Row<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.is_empty() && self.look_ahead().is_err() {
            return Some(Err(self.fail()));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl DoubleEndedIterator for IndexRows<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.look_back().map_err(|Damaged| self.fail()).transpose()
    }
}

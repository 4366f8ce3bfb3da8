//! Finding rows by key.

use std::ops::RangeBounds;

use crate::format::Damaged;
use crate::format::layout::Layout;
use crate::format::map::Map;
use crate::format::overlay::Counter;
use crate::format::publication::{Stamp, Word};
use crate::key::{self, Key};
use crate::model::{TableName, TableSchema, row};
use crate::{Column, Error, Index, Result, Row, Rows, Value};

/// A table in a [`View`](crate::View). Rows borrow from the view, not from this.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    layout: &'a Layout,
    pub(crate) map: &'a Map,
    pub(crate) stamp: Stamp,
}

impl<'a> Table<'a> {
    #[inline]
    pub(crate) fn new(layout: &'a Layout, map: usize, stamp: Stamp) -> Self {
        Self { layout, map: &layout.maps[map], stamp }
    }

    /// The table's name.
    pub fn name(&self) -> &'a TableName {
        &self.schema().name
    }

    /// Its columns, key and indexes.
    pub fn schema(&self) -> &'a TableSchema {
        &self.map.info.table().schema
    }

    /// Its position in the dataset's schema.
    pub fn position(&self) -> usize {
        self.map.info.schema.table
    }

    /// A number, unique in this process, that is the same in two views only if their schemas are.
    /// For clients in other languages, which keep columns' positions.
    #[doc(hidden)]
    #[inline]
    pub fn id(&self) -> u64 {
        self.map.info.table().id
    }

    /// The number of rows.
    pub fn row_count(&self) -> Result<u64> {
        let totals = self.layout.totals_of(self.position(), self.stamp);
        Ok(totals.map_err(|Damaged| self.map.info.damaged())?.rows)
    }

    /// The size of the table and its indexes in the volume.
    pub fn bytes(&self) -> u64 {
        let shards = self.maps().iter().flat_map(|map| &map.shards);
        let overlays = shards.clone().flat_map(|shard| &shard.overlay);
        let overlays = overlays.map(|overlay| {
            overlay.header.log_at() + overlay.counter(Counter::Used).observe() as usize
        });
        shards.map(|shard| shard.base.size()).chain(overlays).sum::<usize>() as u64
    }

    fn maps(&self) -> &'a [Map] {
        &self.layout.maps[self.layout.catalog.maps_of(self.position())]
    }

    /// A handle that reads the column with exactly this name as a `T`. Keep it: it is good for
    /// later views too.
    pub fn column<T: Value>(&self, name: &str) -> Result<Column<T>> {
        Column::new(self.map.info.table(), name)
    }

    /// The secondary index with this name.
    pub fn index(&self, name: &str) -> Result<Index<'a>> {
        let names = self.schema().indexes.iter().map(|index| &index.name);
        match names.clone().position(|known| known == name) {
            Some(position) => Ok(Index { table: *self, map: &self.maps()[1 + position] }),
            None => Err(Error::unknown_name(self.name(), "index", name, names)),
        }
    }

    /// The row with this key.
    #[inline(always)]
    pub fn get(&self, key: impl Key) -> Result<Option<Row<'a>>> {
        if let Some(key) = key.plain(&self.map.info.key) {
            return self.map.get(key, self.stamp).map_err(|Damaged| self.map.info.damaged());
        }
        key::whole(&self.map.info, key, |key| self.map.get(key, self.stamp))
    }

    /// The row for each of `keys`, in their order. Several times faster than a loop over
    /// [`Table::get`] on a large table, because the cache misses overlap.
    pub fn get_many<K: Key>(&self, keys: &[K]) -> Result<Vec<Option<Row<'a>>>> {
        let mut rows = Vec::with_capacity(keys.len());
        self.get_each(keys, |row| rows.push(row))?;
        Ok(rows)
    }

    /// As [`Table::get_many`], but hands each row to `found` while later ones are being fetched.
    #[doc(hidden)]
    #[inline]
    pub fn get_each<K: Key>(&self, keys: &[K], found: impl FnMut(Option<Row<'a>>)) -> Result<()> {
        let info = &self.map.info;
        if keys.iter().all(|key| key.plain(&info.key).is_some()) {
            let key = |at: usize| keys[at].plain(&info.key).expect("all keys are plain");
            self.map.get_many(keys.len(), key, self.stamp, found)
        } else {
            let mut encoded = Vec::new();
            for key in keys {
                key::whole(info, key, |key| {
                    key.iter().for_each(|cell| row::push(&mut encoded, *cell));
                    Ok(())
                })?;
            }
            let (cells, width): (Vec<_>, _) =
                (row::cells(&encoded).flatten().collect(), info.key.len());
            self.map.get_many(keys.len(), |at| &cells[at * width..][..width], self.stamp, found)
        }
        .map_err(|Damaged| info.damaged())
    }

    /// Every row, in key order.
    pub fn scan(&self) -> Rows<'a> {
        Rows::of_shards(&self.map.info, &self.map.shards, self.stamp)
    }

    /// The rows whose keys start with these columns.
    pub fn prefix(&self, leading: impl Key) -> Result<Rows<'a>> {
        key::prefix(self.map, self.stamp, &leading)
    }

    /// The rows with keys in a range. A bound may give only the leading columns, and then stands for
    /// all the keys that start with them.
    pub fn range<K: Key>(&self, range: impl RangeBounds<K>) -> Result<Rows<'a>> {
        key::range(self.map, self.stamp, range)
    }

    /// As [`Table::prefix`], but the last column given is text that need only start with its part.
    pub fn starts_with(&self, leading: impl Key) -> Result<Rows<'a>> {
        key::starts_with(self.map, self.stamp, &leading)
    }
}

impl std::fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({})", self.name())
    }
}

//! A sorted map: shards side by side, each from the first key of its base to that of the next.

use super::catalog::MapInfo;
use super::order::{Cut, Heads};
use super::publication::Stamp;
use super::shard::Shard;
use super::{Checked, Damaged};
use crate::Row;
use crate::model::Cell;

/// A table or an index.
#[derive(Clone, Debug)]
pub struct Map {
    /// What its shards share.
    pub info: MapInfo,
    /// In key order. There may be none.
    pub shards: Vec<Shard>,
    /// The heads of the first keys of all shards but the first.
    fences: Vec<u64>,
    heads: Heads,
}

/// A lookup that is under way, one of a batch whose cache misses overlap.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    shard: &'a Shard,
    hash: u64,
}

impl Map {
    /// How many lookups to keep under way at once.
    pub const BATCH: usize = 64;

    /// A map of these shards. Only the first may have an empty base.
    pub fn new(info: MapInfo, shards: Vec<Shard>) -> Checked<Self> {
        let mut map = Self {
            info,
            shards,
            fences: Vec::new(),
            heads: Heads::default(),
        };
        map.find_fences()?;
        Ok(map)
    }

    /// Brings routing up to date after a change to `shards`.
    pub fn find_fences(&mut self) -> Checked<()> {
        let column = &self.info.key[0];
        let first_cells = self
            .shards
            .iter()
            .skip(1)
            .map(|shard| match shard.base.end() {
                0 => Err(Damaged),
                _ => shard.base.row(0)?.read(column.column),
            });
        let cells = first_cells.collect::<Checked<Vec<_>>>()?;
        let last = cells.iter().rfind(|cell| **cell != Cell::Null);
        self.heads = cells
            .first()
            .zip(last)
            .map(|(first, last)| Heads::between(column, *first, *last))
            .unwrap_or_default();
        self.fences = cells
            .iter()
            .map(|cell| self.heads.of(column, *cell))
            .collect();
        Ok(())
    }

    /// The number of the shard in which a place lies.
    #[inline(always)]
    pub fn route(&self, cut: &Cut<'_>) -> Checked<usize> {
        if self.fences.is_empty() {
            return Ok(0);
        }
        let follows = |fence: usize| cut.follows(&self.info, self.shards[fence + 1].base.row(0)?);
        self.heads
            .count_before(&self.info, &self.fences, cut, follows)
    }

    /// The row that a view sees under a whole key. Not for indexes.
    #[inline(always)]
    pub fn get(&self, key: &[Cell<'_>], view: Stamp) -> Checked<Option<Row<'_>>> {
        match self.shards.get(self.route(&Cut::after(key))?) {
            Some(shard) => shard.get(&self.info, key, self.info.hash(key), view),
            None => Ok(None),
        }
    }

    /// Starts a lookup. `None` means that the map has no rows.
    #[inline(always)]
    pub fn start(&self, key: &[Cell<'_>]) -> Checked<Option<Lookup<'_>>> {
        let hash = self.info.hash(key);
        let shard = self.shards.get(self.route(&Cut::after(key))?);
        Ok(shard
            .inspect(|shard| shard.base.prefetch_bucket(hash))
            .map(|shard| Lookup { shard, hash }))
    }
}

impl<'a> Lookup<'a> {
    /// Fetches what a batch of started lookups will read, a step at a time for all of them.
    pub fn prefetch(batch: &[Option<Self>]) {
        let mut overlaid = [None; Map::BATCH];
        for (lookup, overlaid) in batch.iter().flatten().zip(&mut overlaid) {
            let Some(offset) = lookup.shard.base.guess(lookup.hash) else {
                continue;
            };
            lookup.shard.base.prefetch_rows(offset, 64);
            *overlaid = lookup
                .shard
                .overlay
                .as_ref()
                .inspect(|overlay| overlay.prefetch_filter(offset))
                .map(|overlay| (overlay, offset));
        }
        let overlaid = &mut overlaid[..batch.len().min(Map::BATCH)];
        for entry in overlaid.iter_mut() {
            *entry = entry.filter(|(overlay, offset)| overlay.may_replace(*offset) == Ok(true));
            entry.inspect(|(overlay, offset)| overlay.prefetch_slot(*offset));
        }
        overlaid
            .iter()
            .flatten()
            .for_each(|(overlay, offset)| overlay.prefetch_record(*offset));
    }

    /// Ends a lookup of the key that it was started with.
    #[inline(always)]
    pub fn finish(
        lookup: Option<Self>,
        info: &MapInfo,
        key: &[Cell<'_>],
        view: Stamp,
    ) -> Checked<Option<Row<'a>>> {
        lookup.map_or(Ok(None), |lookup| {
            lookup.shard.get(info, key, lookup.hash, view)
        })
    }
}

//! A sorted map: shards side by side, each from the first key of its base to that of the next.

use super::catalog::MapInfo;
use super::order::{Cut, Heads, gallop};
use super::publication::Stamp;
use super::shard::Shard;
use super::sought::Sought;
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

impl Map {
    /// A map of these shards. Only the first may have an empty base.
    pub fn new(info: MapInfo, shards: Vec<Shard>) -> Checked<Self> {
        let mut map = Self { info, shards, fences: Vec::new(), heads: Heads::default() };
        map.find_fences()?;
        Ok(map)
    }

    /// Brings routing up to date after a change to `shards`.
    pub fn find_fences(&mut self) -> Checked<()> {
        let column = &self.info.key[0];
        let first_cells = self.shards.iter().skip(1).map(|shard| match shard.base.end() {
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
        self.fences = cells.iter().map(|cell| self.heads.of(column, cell)).collect();
        Ok(())
    }

    /// The number of the shard in which a place lies.
    pub fn route(&self, cut: &Cut<'_>) -> Checked<usize> {
        if self.fences.is_empty() {
            return Ok(0);
        }
        let follows = |fence: usize| cut.follows(&self.info, self.shards[fence + 1].base.row(0)?);
        self.heads.count_before(&self.info, &self.fences, cut, |_| {}, follows)
    }

    /// The number of the shard that a key belongs in; 0 if there is none.
    #[inline(always)]
    pub fn shard_of(&self, key: impl Sought) -> Checked<usize> {
        if self.fences.is_empty() {
            return Ok(0);
        }
        let head = key.head(&self.info, &self.heads);
        let below = self.fences.partition_point(|&fence| fence < head);
        if self.fences.get(below) != Some(&head) {
            return Ok(below);
        }
        gallop(below, self.fences.len(), move |fence| {
            Ok(self.fences[fence] == head
                && key.locate(&self.info, self.shards[fence + 1].base.row(0)?)?.is_le())
        })
    }

    /// The row that a view sees under a key. Not for indexes.
    #[inline(always)]
    pub fn get(&self, key: impl Sought, view: Stamp) -> Checked<Option<Row<'_>>> {
        match self.shards.get(self.shard_of(key)?) {
            Some(shard) => shard.get(&self.info, key, key.hash(&self.info), view),
            None => Ok(None),
        }
    }
}

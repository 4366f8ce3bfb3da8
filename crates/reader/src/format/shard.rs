//! A shard: a base and the overlay on it.

use super::Checked;
use super::base::Base;
use super::catalog::MapInfo;
use super::overlay::{INSERTED, Overlay, ROOT};
use super::publication::Stamp;
use super::sought::Sought;
use crate::Row;

/// The rows of one range of keys.
#[derive(Clone, Debug)]
pub struct Shard {
    /// The rows as they were when the shard was written.
    pub base: Base,
    /// The changes since, if there are any.
    pub overlay: Option<Overlay>,
}

impl Shard {
    /// The row that a view sees under a key. Needs a hash index, so not for an index's shards.
    #[inline(always)]
    pub fn get(
        &self,
        info: &MapInfo,
        key: impl Sought,
        hash: u64,
        view: Stamp,
    ) -> Checked<Option<Row<'_>>> {
        match (self.base.find(info, key, hash)?, &self.overlay) {
            (Some((offset, row)), _) => self.current(offset, row, view),
            (None, Some(overlay)) if overlay.next(ROOT, 0)? != 0 => {
                match overlay.probe_key(info, key, hash)?.target {
                    0 => Ok(None),
                    node => overlay.inserted(node, view),
                }
            }
            (None, _) => Ok(None),
        }
    }

    /// [`Shard::get`], for callers that seldom need it.
    #[inline(never)]
    pub fn get_out_of_line(
        &self,
        info: &MapInfo,
        key: impl Sought,
        hash: u64,
        view: Stamp,
    ) -> Checked<Option<Row<'_>>> {
        self.get(info, key, hash, view)
    }

    /// What a view sees in place of the base's `row` at `offset`.
    #[inline(always)]
    pub fn current<'a>(
        &'a self,
        offset: u32,
        row: Row<'a>,
        view: Stamp,
    ) -> Checked<Option<Row<'a>>> {
        match &self.overlay {
            Some(overlay) if overlay.may_replace(offset)? => {
                match overlay.replacement(offset, view)? {
                    0 => Ok(Some(row)),
                    record => overlay.row(record),
                }
            }
            _ => Ok(Some(row)),
        }
    }

    /// What a view sees at the place that a record names.
    pub fn at_place(&self, place: u32, view: Stamp) -> Checked<Option<Row<'_>>> {
        match &self.overlay {
            _ if place & INSERTED == 0 => self.current(place, self.base.row(place)?, view),
            Some(overlay) => overlay.inserted(place & !INSERTED, view),
            None => Ok(None),
        }
    }
}

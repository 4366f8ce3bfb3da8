//! One copy of the dataset: its maps, and the files that hold them.

use std::ops::Range;
use std::sync::Arc;

use tablecast::format::catalog::Catalog;
use tablecast::format::layout::Totals;
use tablecast::format::map::Map;
use tablecast::format::shard::Shard;

use crate::Result;
use crate::files::OwnedFile;

/// The files of one shard. They go when the last state that lists them does.
#[derive(Clone, Debug)]
pub(crate) struct ShardFiles {
    /// The same as in the map, but cheap to clone.
    pub(crate) mapped: Arc<Shard>,
    pub(crate) base: Arc<OwnedFile>,
    pub(crate) overlay: Option<Arc<OwnedFile>>,
}

pub(crate) type Stored = (Shard, ShardFiles);

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) schema_file: Arc<OwnedFile>,
    pub(crate) maps: Vec<Map>,
    /// For each map, the files of each shard.
    pub(crate) files: Vec<Vec<ShardFiles>>,
    /// For each table.
    pub(crate) totals: Vec<Totals>,
}

impl State {
    /// A copy with no rows.
    pub(crate) fn new(catalog: Arc<Catalog>, schema_file: Arc<OwnedFile>) -> Result<Self> {
        Ok(Self {
            maps: catalog
                .maps
                .iter()
                .map(|info| Map::new(info.clone(), Vec::new()))
                .collect::<Result<_, _>>()?,
            files: vec![Vec::new(); catalog.maps.len()],
            totals: vec![Totals::default(); catalog.schema.tables.len()],
            catalog,
            schema_file,
        })
    }

    /// Puts other shards in place of some of a map's.
    pub(crate) fn splice(
        &mut self,
        map: usize,
        range: Range<usize>,
        stored: Vec<Stored>,
    ) -> Result<()> {
        let (shards, files): (Vec<_>, Vec<_>) = stored.into_iter().unzip();
        self.maps[map].shards.splice(range.clone(), shards);
        self.files[map].splice(range, files);
        Ok(self.maps[map].find_fences()?)
    }

    /// Leaves the files in place when the writer ends.
    pub(crate) fn keep(&self) {
        self.schema_file.keep();
        for files in self.files.iter().flatten() {
            files.base.keep();
            files.overlay.iter().for_each(|overlay| overlay.keep());
        }
    }
}

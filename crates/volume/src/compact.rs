//! Rewriting a shard whose overlay is full.

use std::ops::Range;
use std::sync::Arc;

use tablecast::Rows;
use tablecast::format::map::Map;
use tablecast::format::publication::Stamp;
use tablecast::model::Columns;

use crate::files::Files;
use crate::state::State;
use crate::{Error, Result, base};

/// Rewrites a shard as a base with no overlay. It may be split, merged with a neighbour, or vanish.
pub(crate) fn compact(
    files: &Arc<Files>,
    state: &mut State,
    map: usize,
    shard: usize,
    columns: &mut Columns,
) -> Result<()> {
    let source = &state.maps[map];
    let shards = with_small_neighbour(source, shard);
    gather(
        Rows::of_shards(&source.info, &source.shards[shards.clone()], Stamp::WORKING),
        columns,
    )?;
    // A shard is loaded full, and should not split for the first rows that it gains.
    let most_rows =
        (Columns::FULL_BYTES * columns.len() / columns.bytes().max(1)).min(Columns::FULL_ROWS) * 5
            / 4;
    let stored = if columns.is_empty() {
        Vec::new()
    } else {
        base::write(files, &source.info, columns, most_rows)?
    };
    state.splice(map, shards, stored)
}

fn with_small_neighbour(map: &Map, shard: usize) -> Range<usize> {
    let is_small = |shard: usize| {
        map.shards.get(shard).is_some_and(|shard| {
            let cells = shard.base.header.rows as usize * map.info.schema.types.len();
            shard.base.size() + cells * 8 < Columns::FULL_BYTES / 4
        })
    };
    match is_small(shard) {
        true if is_small(shard + 1) => shard..shard + 2,
        true if shard > 0 && is_small(shard - 1) => shard - 1..shard + 1,
        _ => shard..shard + 1,
    }
}

fn gather(mut rows: Rows<'_>, columns: &mut Columns) -> Result<()> {
    const BLOCK: usize = 256;
    columns.clear();
    let mut block = Vec::with_capacity(BLOCK);
    loop {
        block.clear();
        for row in rows.by_ref().take(BLOCK) {
            block.push(row?);
        }
        if block.is_empty() {
            return Ok(());
        }
        for (position, column) in columns.columns.iter_mut().enumerate() {
            for row in &block {
                column
                    .push(row.read(position)?)
                    .map_err(|_| Error::Damaged)?;
            }
        }
    }
}

//! Many lookups at once, in a pipeline, so that their cache misses overlap.

use super::Checked;
use super::map::Map;
use super::publication::Stamp;
use super::shard::Shard;
use super::sought::Sought;
use crate::Row;

/// Lookups pass through each stage this many at a time, and the next stage a turn later.
const GROUP: usize = 16;
/// The turns from the start of a lookup to its end: bucket, row, overlay slot, overlay record.
const STAGES: usize = 4;
const RING: usize = GROUP * STAGES;
const NO_GUESS: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Lookup<'a> {
    shard: &'a Shard,
    hash: u64,
    /// The offset of the base's row that most likely has the key.
    guess: u32,
    /// Whether the overlay may replace that row.
    flagged: bool,
}

impl Map {
    /// Hands `found` the row that a view sees under each of `count` keys, in order. Not for indexes.
    #[inline(always)]
    pub fn get_many<'a, K: Sought>(
        &'a self,
        count: usize,
        key: impl Fn(usize) -> K,
        view: Stamp,
        mut found: impl FnMut(Option<Row<'a>>),
    ) -> Checked<()> {
        let Some(shard) = self.shards.first() else {
            (0..count).for_each(|_| found(None));
            return Ok(());
        };
        let mut ring = [Lookup { shard, hash: 0, guess: NO_GUESS, flagged: false }; RING];

        for turn in 0..count.div_ceil(GROUP) + STAGES {
            let stage = |behind: usize| {
                (turn.saturating_sub(behind) * GROUP)
                    ..count.min((turn + 1).saturating_sub(behind) * GROUP)
            };
            for at in stage(4) {
                let Lookup { shard, hash, guess, flagged } = ring[at % RING];
                found(match shard.base.row(guess) {
                    Ok(row) if !flagged && key(at).matches(&self.info, row)? => Some(row),
                    _ => shard.get_out_of_line(&self.info, key(at), hash, view)?,
                });
            }
            for at in stage(0) {
                let (shard, hash) =
                    (&self.shards[self.shard_of(key(at))?], key(at).hash(&self.info));
                shard.base.prefetch_bucket(hash);
                ring[at % RING] = Lookup { shard, hash, guess: NO_GUESS, flagged: false };
            }
            for at in stage(1) {
                let lookup = &mut ring[at % RING];
                if let Some(offset) = lookup.shard.base.guess(lookup.hash) {
                    lookup.guess = offset;

                    lookup.shard.overlay.iter().for_each(|overlay| overlay.prefetch_filter(offset));
                }
            }
            for at in stage(2) {
                let lookup = &mut ring[at % RING];
                if lookup.guess == NO_GUESS {
                    lookup.shard.base.prefetch_overflow(lookup.hash);
                } else if let Some(overlay) = &lookup.shard.overlay
                    && overlay.may_replace(lookup.guess) == Ok(true)
                {
                    lookup.flagged = true;
                    overlay.prefetch_slot(lookup.guess);
                }
            }
            for lookup in stage(3).map(|at| &ring[at % RING]).filter(|lookup| lookup.flagged) {
                lookup
                    .shard
                    .overlay
                    .iter()
                    .for_each(|overlay| overlay.prefetch_record(lookup.guess));
            }
        }
        Ok(())
    }
}

//! Applies the deltas, as a pod does, to a scratch copy of only the shards that they touch.

use std::collections::BTreeSet;

use anyhow::Context;
use tablecast::{
    Dataset, View,
    model::{Cell, Epoch, MapSchema, row},
};
use tablecast_history::{History, Manifest, Segment, Shard};
use tablecast_protocol::delta::{self, Record};
use tablecast_replica::{Error, Position, Replica};
use tablecast_volume::{Options, Volume};
use tempfile::TempDir;
use tokio::{runtime::Handle, task::spawn_blocking};

/// How the replicated state at some position differs from a snapshot.
///
/// Both views lack the indexes, and the rows of untouched shards. Their digests are of whole tables.
pub(crate) struct Replayed {
    pub base: Manifest,
    /// At the snapshot.
    pub before: View,
    /// At `position`.
    pub view: View,
    pub position: Position,
    _directory: TempDir,
}

/// Replays an epoch from its newest snapshot at or before `limit`, if it has one. The inner error
/// says that this history cannot be replayed, now or later.
pub(crate) async fn replay(
    history: &History,
    epoch: Epoch,
    limit: Option<u64>,
) -> anyhow::Result<Result<Option<Replayed>, Error>> {
    let limit = limit.unwrap_or(u64::MAX);
    let manifests = history.manifests(epoch).await?;
    let Some(base) = (manifests.into_iter()).find(|name| name.version.position <= limit) else {
        return Ok(Ok(None));
    };
    let history = history.clone();
    let replaying =
        async move { replay_from(&history, history.manifest(&base).await?, limit).await };
    match spawn_blocking(|| Handle::current().block_on(replaying)).await? {
        Ok(replayed) => Ok(Ok(Some(replayed))),
        Err(error) => broken_history(error).map(Err),
    }
}

/// Passes on any error that another attempt might not meet.
pub(crate) fn broken_history(error: anyhow::Error) -> anyhow::Result<Error> {
    let error = match error.downcast::<tablecast_history::Error>() {
        Ok(error) => Error::History(error),
        Err(other) => other.downcast()?,
    };
    match error.is_dead_end() {
        true => Ok(error),
        false => Err(error.into()),
    }
}

async fn replay_from(history: &History, base: Manifest, limit: u64) -> anyhow::Result<Replayed> {
    let mut chain = (history.chain(base.version.epoch, base.version.position)).await?;
    chain.retain(|segment| segment.after < limit);
    let touched = touched_part(history, &base, &chain).await?;

    let directory =
        TempDir::with_prefix("tablecast-replay-").context("cannot make a directory in TMPDIR")?;
    let mut replica = Replica::new(Volume::open(directory.path(), Options::default())?);
    replica.load(history, touched).await?;
    replica.publish()?;
    let copy = Dataset::open(directory.path())?;
    let before = copy.view()?;
    replica.apply_chain(history, &chain, limit).await?;
    Ok(Replayed {
        base,
        before,
        view: copy.view()?,
        position: replica.published().context("nothing was published")?,
        _directory: directory,
    })
}

/// The snapshot without its indexes, and without the shards that no change in `chain` names.
async fn touched_part(
    history: &History,
    base: &Manifest,
    chain: &[Segment],
) -> Result<Manifest, Error> {
    let maps = base.schema.maps().into_iter().zip(&base.maps);
    let mut tables: Vec<_> = maps
        .filter(|(map, _)| map.index.is_none())
        .map(|(map, shards)| Touches { map, shards, touched: BTreeSet::new(), key: Vec::new() })
        .collect();
    for segment in chain {
        if segment.has_commit_after(base.version.position) {
            let mut frames = history.read_segment(base.version.epoch, segment).await?;
            while let Some(frame) = frames.next().await? {
                for record in delta::records(&frame) {
                    note(&mut tables, record?);
                }
            }
        }
    }
    let mut part = base.clone();
    (part.schema.tables.iter_mut()).for_each(|table| table.indexes.clear());
    part.maps = tables.iter().map(Touches::shards).collect();
    Ok(part)
}

/// A malformed change touches nothing here, and is refused when it is applied.
fn note(tables: &mut [Touches<'_>], record: Record<'_>) -> Option<()> {
    let (table, key, row) = match record {
        Record::Insert { table, row } => (table, None, Some(row)),
        Record::Update { table, old_key, row } => (table, old_key, Some(row)),
        Record::Delete { table, key } => (table, Some(key), None),
        Record::Truncate { table } => (table, None, None),
        _ => return None,
    };
    let table = tables.get_mut(table as usize)?;
    let old_key: Vec<_> = key.into_iter().flat_map(row::cells).flatten().collect();
    if key.is_some() {
        table.touch(&old_key);
    }
    if let Some(row) = row {
        let cells: Vec<_> = row::fields(row).flatten().collect();
        // A cell of the new key may be unchanged too.
        let cell = |(at, &column): (usize, &usize)| cells.get(column)?.or(old_key.get(at).copied());
        let new_key: Option<Vec<_>> = table.map.key.iter().enumerate().map(cell).collect();
        table.touch(&new_key?);
    } else if key.is_none() {
        table.touched.extend(0..table.shards.len());
    }
    Some(())
}

/// The shards of one table that changes name.
struct Touches<'a> {
    map: MapSchema,
    shards: &'a [Shard],
    touched: BTreeSet<usize>,
    key: Vec<u8>,
}

impl Touches<'_> {
    fn touch(&mut self, key: &[Cell<'_>]) {
        self.key.clear();
        for (&column, &cell) in self.map.key.iter().zip(key) {
            self.map.types[column].write_key(cell, &mut self.key);
        }
        self.touched.extend(Shard::route(self.shards, &self.key));
    }

    fn shards(&self) -> Vec<Shard> {
        (self.touched.iter().map(|&at| self.shards[at].clone())).collect()
    }
}

//! A snapshot from the last one and the deltas. It does not connect to the database.

use anyhow::Result;
use jiff::Timestamp;
use tablecast::{View, model::Epoch};
use tablecast_history::{History, Manifest, Note};
use tablecast_parquet::MapEncoder;
use tablecast_protocol::{Problem, SnapshotKind};
use tablecast_replica::progress;

use crate::{
    Outcome,
    replay::replay,
    upload::{Store, encode_and_upload},
};

pub(crate) async fn take(history: &History, epoch: Epoch) -> Result<Outcome> {
    let started = Timestamp::now();
    let manifests = history.manifests(epoch).await?;
    let last = manifests.first().map_or(0, |name| name.version.position);
    let end = history.segments(epoch, last).await?.pop();
    if end.is_none_or(|end| end.last_commit.position <= last) {
        return Ok(Outcome::Unchanged);
    }
    let replayed = match replay(history, epoch, None).await? {
        Ok(Some(replayed)) => replayed,
        Ok(None) => return Ok(Outcome::Unchanged),
        Err(error) => {
            let cause = Problem::new(error.reason(), error.to_string());
            history.add_note(epoch, Note::Rebuild, &cause).await?;
            return Ok(Outcome::RebuildRequested(cause));
        }
    };
    let (view, version) = (replayed.view.clone(), replayed.position.version);
    let (schema, digests) = (view.schema().clone(), view.digests()?);
    let ((), maps) = encode_and_upload(history, version, schema.maps().len(), move |store| {
        encode(&view, store)
    })
    .await?;
    let (kind, as_of) = (
        SnapshotKind::Incremental,
        Timestamp::from_microsecond(replayed.position.as_of)?,
    );
    let finished = Timestamp::now();
    history
        .put_manifest(&Manifest {
            version,
            kind,
            as_of,
            started,
            finished,
            schema,
            digests,
            maps,
        })
        .await?;
    Ok(Outcome::Written(version))
}

fn encode(view: &View, store: Store<'_>) -> Result<()> {
    let maps = view.schema().maps();
    let table_rows: Vec<_> = view
        .tables()
        .map(|table| table.row_count())
        .collect::<Result<_, _>>()?;
    let bar = progress::rows(
        "writing",
        maps.iter().map(|map| table_rows[map.table]).sum(),
    );
    let mut store = |shard: tablecast_parquet::Shard| {
        bar.inc(shard.rows);
        store(shard)
    };
    for map in 0..maps.len() {
        let mut encoder = MapEncoder::new(view.schema(), map);
        for row in view.map_rows(map) {
            let cells: Vec<_> = row?.cells().collect::<Result<_, _>>()?;
            encoder.push(cells)?.map_or(Ok(()), &mut store)?;
        }
        encoder.finish()?.into_iter().try_for_each(&mut store)?;
    }
    Ok(())
}

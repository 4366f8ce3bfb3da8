//! Uploads shards while the next ones are being encoded.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tablecast::model::Version;
use tablecast_history::{History, Shard};
use tokio::{sync::mpsc, task::spawn_blocking};

/// Each holds a shard's file, of up to 24 MiB.
const PARALLEL_UPLOADS: usize = 2;

/// Takes a shard, and waits while the uploads are behind.
pub(crate) type Store<'a> = &'a mut dyn FnMut(tablecast_parquet::Shard) -> Result<()>;

/// Runs `encode` on a thread of its own. Gives its result, and for each of `maps` maps the shards
/// that it stored, which must come in order.
pub(crate) async fn encode_and_upload<T: Send + 'static>(
    history: &History,
    version: Version,
    maps: usize,
    encode: impl FnOnce(Store<'_>) -> Result<T> + Send + 'static,
) -> Result<(T, Vec<Vec<Shard>>)> {
    let (sender, mut encoded) = mpsc::channel(1);
    let encoding = spawn_blocking(move || {
        encode(&mut |shard| sender.blocking_send(shard).ok().context("the uploads have stopped"))
    });
    let upload = |shard: tablecast_parquet::Shard| async move {
        let bytes = shard.parquet.len() as u64;
        let key = history.put_shard(version, shard.map, shard.number, shard.parquet).await?;
        anyhow::Ok((
            shard.map,
            Shard {
                key,
                fence: shard.fence,
                rows: shard.rows,
                bytes,
                volume_bytes: shard.volume_bytes,
            },
        ))
    };
    let shards = stream::poll_fn(move |context| encoded.poll_recv(context));
    let uploaded: Vec<_> = shards.map(upload).buffered(PARALLEL_UPLOADS).try_collect().await?;
    let mut by_map = vec![Vec::new(); maps];
    uploaded.into_iter().for_each(|(map, shard)| by_map[map].push(shard));
    Ok((encoding.await??, by_map))
}

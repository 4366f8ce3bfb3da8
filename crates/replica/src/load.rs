//! From a snapshot in the bucket to shards in a volume.

use std::{sync::Arc, thread};

use futures::{StreamExt, TryStreamExt, stream};
use tablecast_history::{History, Manifest};
use tablecast_parquet::Codec;
use tablecast_volume::Load;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{Error, Result, progress};

/// Each holds a decoded shard, so this bounds the memory beside the volume.
const MOST_DECODERS: usize = 8;
const DOWNLOADS_AHEAD: usize = 4;

/// A snapshot that is in the volume, where no reader sees it yet.
pub struct Loaded {
    pub(crate) files: Load,
    /// What was loaded.
    pub manifest: Manifest,
}

/// Downloads and decodes every shard. `files` must have been begun with the manifest's schema.
pub async fn load(history: &History, manifest: Manifest, files: Load) -> Result<Loaded> {
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MOST_DECODERS);
    let decoders = Semaphore::new(cores);
    let bar = progress::rows("loading", manifest.total(|shard| shard.rows));
    let files = Arc::new(files);
    let schema = &manifest.schema;
    let codecs: Vec<_> =
        schema.maps().iter().map(|map| Arc::new(Codec::new(schema, map))).collect();
    let places: Vec<_> = (manifest.maps.iter().enumerate())
        .flat_map(|(map, shards)| (0..shards.len()).map(move |number| (map, number)))
        .collect();
    let load_shard = async |(map, number): (usize, usize)| {
        let shard = &manifest.maps[map][number];
        let parquet = history.shard(shard).await?;
        let _turn = decoders.acquire().await;
        let (codec, files, key) = (codecs[map].clone(), files.clone(), shard.key.clone());
        let decoding = spawn_blocking(move || {
            let columns = codec
                .decode(parquet)
                .map_err(|error| tablecast_history::Error::damaged(&key, error))?;
            Ok::<_, Error>(files.add_shard(map, number, &columns)?)
        });
        decoding.await.expect("decoding does not panic")?;
        bar.inc(shard.rows);
        Ok::<_, Error>(())
    };
    let loads: Vec<_> = places.into_iter().map(load_shard).collect();
    stream::iter(loads).buffer_unordered(cores + DOWNLOADS_AHEAD).try_collect::<()>().await?;
    let files = Arc::into_inner(files).expect("every decoder has ended");
    Ok(Loaded { files, manifest })
}

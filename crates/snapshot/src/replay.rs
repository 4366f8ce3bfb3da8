//! A scratch copy, made as a pod makes its own.

use std::io;

use anyhow::Context;
use tablecast::{Dataset, View, model::Epoch};
use tablecast_history::History;
use tablecast_replica::{Error, Position, Replica, load};
use tablecast_volume::{Options, Volume};
use tempfile::TempDir;
use tokio::{runtime::Handle, task::spawn_blocking};

/// The replicated state at some position.
pub(crate) struct Replayed {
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
    let manifests = history.manifests(epoch).await?;
    let Some(base) = manifests
        .into_iter()
        .find(|name| limit.is_none_or(|limit| name.version.position <= limit))
    else {
        return Ok(Ok(None));
    };
    let directory =
        TempDir::with_prefix("tablecast-replay-").context("cannot make a directory in TMPDIR")?;
    let (history, path) = (history.clone(), directory.path().to_owned());
    let replaying = async move {
        let mut replica = Replica::new(Volume::open(&path, Options::default())?);
        let manifest = history.manifest(&base).await?;
        let files = replica.volume().begin_load(&manifest.schema)?;
        replica.adopt(load(&history, manifest, files).await?)?;
        replica.catch_up(&history, limit).await?;
        replica.publish()?;
        Ok::<_, Error>(replica.published())
    };
    match spawn_blocking(|| Handle::current().block_on(replaying)).await? {
        Ok(position) => {
            let position =
                position.ok_or_else(|| io::Error::other("a segment ends within a transaction"))?;
            let view = Dataset::open(directory.path())?.view()?;
            Ok(Ok(Some(Replayed {
                view,
                position,
                _directory: directory,
            })))
        }
        Err(error) if error.is_damage() || matches!(error, Error::Inconsistent(_)) => {
            Ok(Err(error))
        }
        Err(error) => Err(error.into()),
    }
}

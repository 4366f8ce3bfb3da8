//! What surrounds every snapshot: a lease that holds clean-up off, and a round of clean-up after it.

use anyhow::{Context, Result};
use jiff::Timestamp;
use tablecast_history::{History, LONGEST_JOB};
use tablecast_spec::ReplicatedDataset;
use tokio::time::timeout;

use crate::Outcome;

/// Runs `snapshot`. Clean-up cannot fail it: a bucket that grows is better than one that ages.
pub async fn run_job(
    dataset: &ReplicatedDataset,
    history: &History,
    snapshot: impl Future<Output = Result<Outcome>>,
) -> Result<Outcome> {
    let lease = history.begin_job(Timestamp::now()).await?;
    let outcome = timeout(LONGEST_JOB, snapshot).await;
    let tidying = async {
        history.end_job(lease).await?;
        let retention = dataset.spec.snapshot.retention.0;
        history.clean_up(retention, Timestamp::now()).await
    };
    match tidying.await {
        Ok(0) => {}
        Ok(objects) => tracing::info!(objects, "cleaned up the bucket"),
        Err(error) => tracing::warn!("cannot clean up the bucket: {error}"),
    }
    let hours = LONGEST_JOB.as_secs() / 3600;
    outcome.with_context(|| format!("the snapshot was not done after {hours} hours"))?
}

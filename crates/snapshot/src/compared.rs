//! A full snapshot of a polled dataset. Only the relay can put the database's state into such a history,
//! so it is asked to compare every row, and the result is then written like any other.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tablecast::model::Epoch;
use tablecast_history::{History, Note};
use tablecast_protocol::{Backoff, Problem, SnapshotKind};

use crate::{Outcome, write_replicated};

pub(crate) async fn take(history: &History, epoch: Epoch) -> Result<Outcome> {
    let request = Problem::new("FullSnapshot", format!("asked for at {}", Timestamp::now()));
    history.add_note(epoch, Note::Compare, &request).await?;
    tracing::info!("waiting for the relay to compare every row with the database");
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    // The answer to a later request will do too.
    while history.note(epoch, Note::Compared).await? != history.note(epoch, Note::Compare).await? {
        if let Some(cause) = history.note(epoch, Note::End).await? {
            bail!("the epoch ended during the snapshot: {}", cause.message);
        }
        backoff.wait().await;
    }
    write_replicated(history, epoch, SnapshotKind::Full).await
}

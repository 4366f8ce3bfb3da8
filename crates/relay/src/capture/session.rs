//! Streams into the open epochs until something needs deciding again.

use std::time::{Duration, Instant};

use anyhow::Result;
use tablecast_postgres::{
    self as postgres, CatalogWatch, ChangeStream, Connection, Error, Feedback, Names, SlotHolder,
};
use tablecast_protocol::{Problem, reason};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Memory, epochs::Epochs, inspector, lane::Lane, pace::Pace, shelf::Shelf};
use crate::state::Concern;

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);
const LAST_UPLOAD_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(
    context: &Context<'_>,
    mut db: Connection,
    holder: SlotHolder,
    epochs: Epochs,
    memory: &mut Memory,
) -> Result<()> {
    let slot = postgres::slot_state(&mut db, &context.names).await?;
    let dropped =
        || Error::Blocked(format!("the slot {} was dropped just now", context.names.slot()));
    let confirmed = slot.and_then(|slot| slot.confirmed).ok_or_else(dropped)?;
    let mut shelf = Shelf::new(context, &epochs);
    shelf.refresh().await?;
    CatalogWatch::prepare(&mut db).await?;
    let timeline = holder.system.timeline;
    let newest = &epochs.open.last().expect("an epoch is open").record;
    let (mut stream, feedback) = holder.stream(newest.plan.publication()).await?;
    let confirmable = watch::Sender::new(confirmed);
    // A task of its own, so that the server hears from us even while a batch takes long.
    let confirming =
        AbortOnDropHandle::new(tokio::spawn(confirm(feedback, confirmable.subscribe())));
    let mut lanes: Vec<_> = epochs
        .open
        .iter()
        .map(|open| {
            Lane::new(
                context,
                open,
                memory.served_of(open.record.epoch, &open.stored),
                confirmed,
                timeline,
            )
        })
        .collect();
    let capturing = context.begin_capturing(&epochs, lanes.iter().map(|lane| lane.feed.clone()));

    let nudged = Notify::new();
    let pump = Pump {
        db: &mut db,
        names: &context.names,
        lanes: &mut lanes,
        nudged: &nudged,
        confirmable,
        memory,
    };
    let ended = tokio::select! {
        ended = pump.run(&mut stream) => ended,
        () = shelf.watch(&nudged) => Ok(()),
        () = inspector::watch(context, epochs.held_back.is_some()) => Ok(()),
    };

    drop(capturing);
    for lane in &mut lanes {
        let served = memory.served_of(lane.epoch, lane.served());
        memory.served.insert(lane.epoch, served);
    }
    // Best effort: what is not stored is sent again, or belongs to an epoch that is over.
    let last_uploads = futures::future::join_all(lanes.iter_mut().map(Lane::store_rest));
    let _ = timeout(LAST_UPLOAD_TIMEOUT, last_uploads).await;
    drop(confirming);
    context.state.report(Concern::Upload, None);
    ended
}

struct Pump<'a> {
    db: &'a mut Connection,
    names: &'a Names,
    lanes: &'a mut [Lane],
    nudged: &'a Notify,
    confirmable: watch::Sender<u64>,
    memory: &'a mut Memory,
}

impl Pump<'_> {
    /// Returns when an epoch breaks, with that noted for the next session.
    async fn run(mut self, stream: &mut ChangeStream) -> Result<()> {
        let (mut pace, mut interval) = (Pace::default(), Duration::ZERO);
        loop {
            let batch = match stream.next(interval).await {
                Err(Error::HistoryBroken(why)) => {
                    return self.end_epochs(0..self.lanes.len(), why).await;
                }
                batch => batch?,
            };
            let started = Instant::now();
            // Newest first, so that a hold names a version of the epoch that pods are moving to.
            for (number, lane) in self.lanes.iter_mut().enumerate().rev() {
                match lane.take(&batch, self.db).await.map_err(anyhow::Error::downcast) {
                    Ok(()) => {}
                    Err(Ok(Error::HistoryBroken(why))) => {
                        return self.end_epochs(number..number + 1, why).await;
                    }
                    Err(Ok(error)) => return Err(error.into()),
                    Err(Err(error)) => return Err(error),
                }
            }
            let followers = self.lanes.iter().map(|lane| lane.feed.followers()).sum();
            interval = pace.after(started.elapsed(), followers, batch.lag);
            if batch.nudged {
                self.nudged.notify_one();
            }
            if let Some(through) = batch.through {
                let durable = self.lanes.iter().map(Lane::durable).min().flatten();
                let position = durable.map_or(0, |durable| durable.position().min(through));
                self.confirmable.send_modify(|confirmed| *confirmed = position.max(*confirmed));
            }
        }
    }

    async fn end_epochs(&mut self, lanes: std::ops::Range<usize>, why: String) -> Result<()> {
        tracing::warn!("a history ends here: {why}");
        for lane in &self.lanes[lanes] {
            self.memory.broken.insert(lane.epoch, Problem::new(reason::HISTORY_BROKEN, &why));
        }
        // At once, and with no help from the bucket: a table that lost its key fails its updates
        // for as long as it is published.
        let going_on =
            self.lanes.iter().filter(|lane| !self.memory.broken.contains_key(&lane.epoch));
        let plans: Vec<_> = going_on.map(|lane| &*lane.plan).collect();
        Ok(postgres::publish(self.db, self.names, &plans).await?)
    }
}

async fn confirm(mut feedback: Feedback, position: watch::Receiver<u64>) {
    // If sending fails, so does the stream, which has the better error.
    loop {
        let confirmed = *position.borrow();
        if feedback.confirm(confirmed).await.is_err() {
            return;
        }
        tokio::time::sleep(CONFIRM_INTERVAL).await;
    }
}

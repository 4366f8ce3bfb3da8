//! One open epoch: its share of each batch goes to its followers and to the bucket.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::Result;
use jiff::Timestamp;
use tablecast::model::Epoch;
use tablecast_history::{Durable, Segment};
use tablecast_postgres::{
    Batch, Captured, CatalogWatch, Connection, Plan, Projected, Projection, Replay,
};
use tablecast_protocol::delta::Record;

use super::{Context, clock::Clock, epochs::Open, gate::Gate, spool::Spool};
use crate::{
    feed::{Feed, Head},
    state::State,
};

pub(super) struct Lane {
    pub epoch: Epoch,
    pub plan: Arc<Plan>,
    pub feed: Arc<Feed>,
    projection: Projection,
    watch: CatalogWatch,
    clock: Clock,
    gate: Gate,
    spool: Spool,
    state: Arc<State>,
}

impl Lane {
    pub fn new(
        context: &Context<'_>,
        open: &Open,
        served: Captured,
        confirmed: u64,
        timeline: u32,
    ) -> Self {
        let Open { record, stored } = open;
        let plan = Arc::new(record.plan.clone());
        let last_commit = stored.last_commit.position;
        let feed = Arc::new(Feed::new(stored.through, Head::at(last_commit)));
        let replay = Replay::new(record.start, stored.end(), served, confirmed);
        Self {
            epoch: record.epoch,
            projection: Projection::new(plan.clone(), replay),
            watch: CatalogWatch::new(plan.clone()),
            clock: Clock::default(),
            gate: Gate::new(context, record.epoch),
            state: context.state.clone(),
            spool: Spool::new(context, record.epoch, *stored, timeline, feed.clone()),
            plan,
            feed,
        }
    }

    /// Releases the batch, if the catalog still is what the plan says.
    pub async fn take(&mut self, batch: &Batch, db: &mut Connection) -> Result<()> {
        if self.gate.can_start() && self.spool.store_rest().await {
            self.gate.start().await?;
        }
        let Projected { mut frame, last_commit, changes_rows } =
            self.projection.project(batch, db).await?;
        let has_records = !frame.records().is_empty();
        let Some(through) = batch.through else {
            // No pod shows part of a transaction, so the check can wait for its end.
            if has_records {
                self.admit(frame.records(), changes_rows, batch).await?;
                self.feed.push(frame.finish(), None);
            }
            return Ok(());
        };
        let now = self.watch.check(db, &batch.xids).await?;
        let as_of = self.clock.as_of(through, batch.commit_time, now);
        if through < self.served().through {
            return Ok(());
        }
        self.admit(frame.records(), changes_rows, batch).await?;
        if self.spool.reach(through, as_of, last_commit, batch.nudged || batch.server_waits) {
            // An incremental snapshot ends where a segment does.
            frame.push(Record::Mark { position: through });
        }
        frame.push(self.served().progress());
        match last_commit {
            Some(commit) => self.feed.push(frame.finish(), Some(commit.position)),
            None => self.feed.beat(frame.finish()),
        }
        Ok(())
    }

    async fn admit(&mut self, records: &[u8], changes_rows: bool, batch: &Batch) -> Result<()> {
        // By the time of the commits, or a backlog would crowd hours of deletes into one window.
        let time = Timestamp::from_microsecond(batch.commit_time.unwrap_or_default())?;
        self.gate.count(records, time);
        self.gate.clear().await?;
        self.state.captured_bytes.fetch_add(records.len() as u64, Relaxed);
        self.spool.append(records, changes_rows)
    }

    /// How far it has been served.
    pub fn served(&self) -> &Segment {
        self.spool.segment()
    }

    /// How far this session has stored it.
    pub fn durable(&self) -> Option<Durable> {
        self.spool.durable()
    }

    pub async fn store_rest(&mut self) {
        self.spool.store_rest().await;
    }
}

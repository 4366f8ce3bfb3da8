//! Applies the deltas that the bucket holds.

use std::mem;

use tablecast_history::{Error, History};
use tablecast_protocol::delta::{self, Record};

use crate::{Replica, Result};

impl Replica {
    /// Applies what the bucket has after the head, but no transaction that commits after `limit`.
    /// What readers already see is published segment by segment.
    pub async fn catch_up(&mut self, history: &History, limit: Option<u64>) -> Result<()> {
        let unlimited = mem::replace(&mut self.limit, limit.unwrap_or(u64::MAX));
        let outcome = self.apply_segments(history).await;
        self.limit = unlimited;
        outcome
    }

    async fn apply_segments(&mut self, history: &History) -> Result<()> {
        let Some(start) = self.head().map(|head| head.cursor()) else {
            return Ok(());
        };
        let segments = history.segments(start.epoch, start.position).await?;
        let mut reached = start.position;
        for segment in &segments {
            // One that starts too late may still be overlapped by the next.
            if segment.after > reached || reached >= self.limit {
                continue;
            }
            if segment.last_commit.position > reached {
                let mut frames = history.read_segment(start.epoch, segment).await?;
                while let Some(frame) = frames.next().await? {
                    delta::records(&frame).try_for_each(|record| self.apply(record?))?;
                }
            }
            reached = segment.through;
            self.apply(Record::Progress {
                through: reached,
                as_of: segment.as_of,
            })?;
            if !self.is_replaced() {
                self.publish()?;
            }
        }
        match segments.last() {
            Some(last) if reached < last.through.min(self.limit) => {
                let cause = format!("the segment after position {reached:016x} is gone");
                Err(Error::damaged(&format!("the epoch {}", start.epoch), cause).into())
            }
            _ => Ok(()),
        }
    }
}

//! Reads a frame a little ahead of the replica, so that the cache misses of its changes overlap.

use std::collections::VecDeque;

use tablecast_protocol::delta::{MalformedFrame, Record};

use crate::Replica;

/// Few enough for their rows to stay in the processor's cache.
const RECORDS: usize = 100;

/// A frame's records, on their way to [`Replica::apply`].
pub struct Lookahead<'a, I> {
    records: I,
    ahead: VecDeque<Result<Record<'a>, MalformedFrame>>,
}

impl<'a, I: Iterator<Item = Result<Record<'a>, MalformedFrame>>> Lookahead<'a, I> {
    /// Takes what [`records`](tablecast_protocol::delta::records) returns.
    pub fn new(records: I) -> Self {
        Self { records, ahead: VecDeque::new() }
    }

    /// The next record for `replica`.
    pub fn next_for(&mut self, replica: &Replica) -> Option<I::Item> {
        if self.ahead.is_empty() {
            self.ahead.extend(self.records.by_ref().take(RECORDS));
            let rows = self.ahead.iter().filter_map(|record| match record {
                Ok(Record::Insert { table, row } | Record::Update { table, row, .. }) => {
                    Some((*table as usize, *row))
                }
                _ => None,
            });
            replica.volume().prefetch(rows);
        }
        self.ahead.pop_front()
    }
}

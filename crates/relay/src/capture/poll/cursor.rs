//! How far each table has been read for good.
//!
//! Version 10 may commit after 11, so seeing 11 settles nothing until the transactions that were open
//! then have ended. Rows above the cursor are read again until that time, and dropped if unchanged.

use std::collections::VecDeque;

use tablecast_postgres::Versions;

/// Under a long transaction, later sightings add nothing.
const MOST_PENDING: usize = 16;

#[derive(Default)]
pub(super) struct Cursors {
    /// For each table: every row up to this version has been read. None before the first full read.
    pub read: Option<Vec<i64>>,
    /// Versions up to which every row will show in the next read.
    settled: Option<Vec<i64>>,
    pending: VecDeque<Versions>,
}

impl Cursors {
    /// Whether a full read would give the cursors a place to start.
    pub fn can_start(&self) -> bool {
        self.settled.is_some()
    }

    /// Notes that everything above the cursors has been read, in a snapshot after the last sighting.
    pub fn advance(&mut self) {
        self.read.clone_from(&self.settled);
    }

    pub fn sight(&mut self, now: &Versions) {
        if self.pending.len() < MOST_PENDING {
            self.pending.push_back(now.clone());
        }
        let has_ended =
            |then: &mut Versions| !now.has_prepared && then.writers.is_disjoint(&now.writers);
        while let Some(then) = self.pending.pop_front_if(has_ended) {
            self.settled = Some(then.highest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_passes_a_version_only_a_read_after_the_writers_of_its_time_have_ended() {
        let mut cursors = Cursors::default();
        let mut poll = |highest, writers: &[&str]| {
            let writers = writers.iter().map(|&writer| writer.into()).collect();
            cursors.advance();
            cursors.sight(&Versions { highest: vec![highest], writers, has_prepared: false });
            cursors.read.as_ref().map(|read| read[0])
        };
        assert_eq!(poll(9, &[]), None);
        assert_eq!(poll(11, &["slow"]), Some(9));
        assert_eq!(poll(12, &["slow", "next"]), Some(9));
        assert_eq!(poll(13, &["next"]), Some(9));
        assert_eq!(poll(13, &[]), Some(11));
        assert_eq!(poll(13, &[]), Some(13));
    }
}

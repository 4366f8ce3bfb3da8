//! Works out when the database was last in the state that the stream has reached.

use std::collections::VecDeque;

use tablecast_postgres::Moment;

const WAL_PAGE_BYTES: u64 = 8192;
const REMEMBERED_MOMENTS: usize = 64;

#[derive(Default)]
pub(super) struct Clock {
    /// Moments that the stream has yet to reach.
    ahead: VecDeque<Moment>,
    as_of: i64,
}

impl Clock {
    /// The latest time whose commits are all at or before `through`. Under a backlog that is the
    /// time of the last commit, and when idle it is now.
    pub fn as_of(&mut self, through: u64, commit_time: Option<i64>, now: Moment) -> i64 {
        // Beside an open transaction the log may be flushed to a page's end, in the middle of a
        // record. The stream can go no further, though no commit is missing.
        let is_torn = now.flushed.is_multiple_of(WAL_PAGE_BYTES)
            && now.flushed <= through + WAL_PAGE_BYTES
            && self.ahead.back().is_some_and(|before| before.flushed == now.flushed);
        if self.ahead.len() < REMEMBERED_MOMENTS || is_torn {
            self.ahead.push_back(now);
        }
        self.as_of = self.as_of.max(commit_time.unwrap_or_default());
        while let Some(reached) =
            self.ahead.pop_front_if(|moment| moment.flushed <= through || is_torn)
        {
            self.as_of = self.as_of.max(reached.time);
        }
        self.as_of
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_counts_only_once_the_stream_has_reached_it() {
        let mut clock = Clock::default();
        assert_eq!(clock.as_of(10, Some(3), Moment { flushed: 50, time: 100 }), 3);
        assert_eq!(clock.as_of(50, None, Moment { flushed: 60, time: 101 }), 100);
        assert_eq!(clock.as_of(60, None, Moment { flushed: 60, time: 102 }), 102);
    }

    #[test]
    fn a_log_that_stays_flushed_to_the_middle_of_a_record_does_not_age_the_copy() {
        let mut clock = Clock::default();
        assert_eq!(clock.as_of(8100, None, Moment { flushed: 8192, time: 100 }), 0);
        assert_eq!(clock.as_of(8100, None, Moment { flushed: 8192, time: 101 }), 101);
    }
}

//! Where a stream that starts over meets what was captured before.
//!
//! A server restored from a file-level backup keeps its system id, its timeline and its slots, and
//! may write other transactions at the same positions. So the part that is sent again must end with
//! the very transaction that it ended with the first time.

use crate::{Error, Result};

/// A committed transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// Where its commit record ends.
    pub position: u64,
    /// When it committed, in microseconds since 1970.
    pub time: i64,
}

/// How far an epoch has been captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Captured {
    /// Every commit up to here.
    pub through: u64,
    /// The last of them, or the default if there is none.
    pub last_commit: Commit,
}

/// The part of an epoch that a stream sends again.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    epoch_start: u64,
    /// What the bucket holds, and what pods were served.
    ends: [Captured; 2],
    /// The stream has been checked up to here.
    checked: u64,
}

impl Replay {
    /// For an epoch that starts at `epoch_start`, and a stream that starts at `confirmed`.
    pub fn new(epoch_start: u64, stored: Captured, served: Captured, confirmed: u64) -> Self {
        Self { epoch_start, ends: [stored, served], checked: confirmed }
    }

    pub(crate) fn last_stored(&self) -> Commit {
        self.ends[0].last_commit
    }

    pub(crate) fn is_before_epoch(&self, commit_start: u64) -> bool {
        commit_start < self.epoch_start
    }

    pub(crate) fn is_new(&self, commit_start: u64) -> bool {
        commit_start >= self.ends[0].through
    }

    /// Checks the epoch's next transaction.
    pub(crate) fn meet(&mut self, commit_start: u64, commit: Commit) -> Result<()> {
        self.reach(commit_start)?;
        self.checked = self.checked.max(commit.position);
        let contradicts = |end: &Captured| {
            commit_start < end.through
                && commit.position >= end.last_commit.position
                && commit != end.last_commit
        };
        if self.ends.iter().any(contradicts) { Err(diverged()) } else { Ok(()) }
    }

    /// Checks a stretch of the stream, up to `position`, that holds no transaction of the epoch.
    pub(crate) fn reach(&mut self, position: u64) -> Result<()> {
        let skipped = self.checked + 1..=position;
        self.checked = self.checked.max(position);
        let is_missing = |end: &Captured| skipped.contains(&end.last_commit.position);
        if self.ends.iter().any(is_missing) { Err(diverged()) } else { Ok(()) }
    }
}

fn diverged() -> Error {
    Error::HistoryBroken(
        "the database's log differs from what was captured, as after a restore".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replays commits of (position, time) over a history stored to 60 and served to 90.
    fn passes(confirmed: u64, commits: &[(u64, i64)]) -> bool {
        let end =
            |through, position, time| Captured { through, last_commit: Commit { position, time } };
        let mut replay = Replay::new(10, end(60, 50, 5), end(90, 80, 8), confirmed);
        let mut meet =
            |&(position, time): &(u64, i64)| replay.meet(position - 1, Commit { position, time });
        commits.iter().try_for_each(&mut meet).is_ok() && replay.reach(200).is_ok()
    }

    #[test]
    fn a_faithful_replay_passes() {
        assert!(passes(20, &[(30, 3), (50, 5), (70, 7), (80, 8), (100, 10)]));
        assert!(passes(50, &[(70, 7), (80, 8)]));
    }

    #[test]
    fn a_missing_other_or_extra_transaction_breaks_the_history() {
        assert!(!passes(20, &[(80, 8)]));
        assert!(!passes(20, &[(50, 6), (80, 8)]));
        assert!(!passes(50, &[(55, 6), (80, 8)]));
        assert!(!passes(50, &[(100, 10)]));
        assert!(!passes(50, &[(80, 9)]));
        assert!(!passes(50, &[(80, 8), (85, 9)]));
    }
}

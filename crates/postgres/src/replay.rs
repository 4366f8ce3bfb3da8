//! Where a stream that starts over meets what is already stored.
//!
//! A server restored from a file-level backup keeps its system id, its timeline and its slots, and
//! may write other transactions at the same positions. So the part that is sent again must end with
//! the very transaction that the stored history ends with.

use crate::{Error, Result};

/// A committed transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// Where its commit record ends.
    pub position: u64,
    /// When it committed, in microseconds since 1970.
    pub time: i64,
}

/// The stored part of an epoch.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    epoch_start: u64,
    stored_through: u64,
    last_stored: Commit,
    awaits_last_stored: bool,
}

impl Replay {
    /// For an epoch whose history is stored from `epoch_start` to `stored_through`, and a stream
    /// that starts at `confirmed`. `last_stored` is the default if no transaction is stored.
    pub fn new(epoch_start: u64, stored_through: u64, last_stored: Commit, confirmed: u64) -> Self {
        let awaits_last_stored = last_stored.position > confirmed;
        Self {
            epoch_start,
            stored_through,
            last_stored,
            awaits_last_stored,
        }
    }

    pub(crate) fn is_before_epoch(&self, commit_start: u64) -> bool {
        commit_start < self.epoch_start
    }

    pub(crate) fn is_new(&self, commit_start: u64) -> bool {
        commit_start >= self.stored_through
    }

    /// Checks a transaction of the stored part.
    pub(crate) fn meet_again(&mut self, commit: Commit) -> Result<()> {
        if commit == self.last_stored {
            self.awaits_last_stored = false;
        } else if commit.position >= self.last_stored.position {
            return Err(diverged());
        }
        Ok(())
    }

    /// Checks that nothing stored was left out before `position`.
    pub(crate) fn reach(&self, position: u64) -> Result<()> {
        if self.awaits_last_stored && position >= self.last_stored.position {
            return Err(diverged());
        }
        Ok(())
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

    const LAST: Commit = Commit {
        position: 50,
        time: 7,
    };

    #[test]
    fn a_faithful_replay_passes() {
        let mut replay = Replay::new(10, 60, LAST, 20);
        replay
            .meet_again(Commit {
                position: 30,
                time: 5,
            })
            .unwrap();
        replay.meet_again(LAST).unwrap();
        replay.reach(70).unwrap();
        Replay::new(10, 60, LAST, 50).reach(70).unwrap();
    }

    #[test]
    fn a_missing_other_or_extra_transaction_breaks_the_history() {
        let replay = Replay::new(10, 60, LAST, 20);
        assert!(replay.reach(60).is_err());
        assert!(
            replay
                .clone()
                .meet_again(Commit { time: 8, ..LAST })
                .is_err()
        );
        assert!(
            Replay::new(10, 60, LAST, 50)
                .meet_again(Commit {
                    position: 55,
                    time: 9
                })
                .is_err()
        );
    }
}

//! The digests of the states where a snapshot can end, kept until a manifest says what one should be.

use std::{collections::VecDeque, ops::RangeInclusive};

use tablecast::model::Digest;

/// A mark follows its position within a moment, and so within this many commits. Marks come every
/// few seconds, so as many of them last for hours.
const KEPT: usize = 8192;

#[derive(Default)]
pub(crate) struct DigestLog {
    recent: VecDeque<(u64, Digest)>,
    /// Each with the positions that it stands for.
    marked: VecDeque<(RangeInclusive<u64>, Digest)>,
}

fn push<T>(log: &mut VecDeque<T>, entry: T) {
    if log.len() == KEPT {
        log.pop_front();
    }
    log.push_back(entry);
}

impl DigestLog {
    pub fn record(&mut self, position: u64, digest: Digest) {
        push(&mut self.recent, (position, digest));
    }

    /// Keeps the digest at `position` for as long as a snapshot takes.
    pub fn mark(&mut self, position: u64) {
        if let Some((commit, digest)) = self.last_commit_at(position) {
            push(&mut self.marked, (commit..=position, digest));
        }
    }

    /// The digest of the state at `position`, which the replica must have passed.
    pub fn at(&self, position: u64) -> Option<Digest> {
        let marked = self.marked.iter().find(|(positions, _)| positions.contains(&position));
        marked.map(|&(_, digest)| digest).or_else(|| Some(self.last_commit_at(position)?.1))
    }

    fn last_commit_at(&self, position: u64) -> Option<(u64, Digest)> {
        self.recent.iter().rev().find(|&&(commit, _)| commit <= position).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marked_digest_outlives_the_recent_ones() {
        let mut log = DigestLog::default();
        log.record(10, Digest(1));
        log.record(20, Digest(2));
        log.mark(15);
        assert_eq!([9, 19, 20].map(|at| log.at(at)), [None, Some(Digest(1)), Some(Digest(2))]);
        (0..KEPT as u64).for_each(|commit| log.record(30 + commit, Digest(3)));
        assert_eq!([10, 15, 20].map(|at| log.at(at)), [Some(Digest(1)), Some(Digest(1)), None]);
    }
}

//! The digests of recent states, kept until a manifest says what one of them should have been.

use std::collections::VecDeque;

use tablecast::model::Digest;

/// A snapshot's mark follows its position within a moment, and so within this many commits.
const RECENT_COMMITS: usize = 8192;

#[derive(Default)]
pub(crate) struct DigestLog {
    recent: VecDeque<(u64, Digest)>,
    marked: Option<(u64, Digest)>,
}

impl DigestLog {
    pub fn record(&mut self, position: u64, digest: Digest) {
        if self.recent.len() == RECENT_COMMITS {
            self.recent.pop_front();
        }
        self.recent.push_back((position, digest));
    }

    /// Keeps the digest at `position` for as long as its snapshot takes.
    pub fn mark(&mut self, position: u64) {
        self.marked = self.at(position).map(|digest| (position, digest));
    }

    /// The digest of the state at `position`, which the replica must have passed.
    pub fn at(&self, position: u64) -> Option<Digest> {
        let marked = self.marked.filter(|&(marked, _)| marked == position);
        let recent = || {
            self.recent
                .iter()
                .rev()
                .find(|&&(commit, _)| commit <= position)
                .copied()
        };
        marked.or_else(recent).map(|(_, digest)| digest)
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
        assert_eq!(
            [9, 19, 20].map(|at| log.at(at)),
            [None, Some(Digest(1)), Some(Digest(2))]
        );
        (0..RECENT_COMMITS as u64).for_each(|commit| log.record(30 + commit, Digest(3)));
        assert_eq!([15, 20].map(|at| log.at(at)), [Some(Digest(1)), None]);
    }
}

//! One epoch's recent frames, encoded once and shared by every follower.
//!
//! A follower is only a number in this ring, so a slow one costs nothing: it falls off the end.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::watch;

const RING_BYTES: usize = 64 << 20;
/// What a frame costs beside its bytes.
const ENTRY_BYTES: usize = 128;
/// A follower that is behind gets about this much at a time.
const READ_BYTES: usize = 256 << 10;

pub(crate) struct Feed(watch::Sender<Ring>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    /// The position of the newest version.
    pub last_commit: u64,
    /// That of the newest version in the bucket that changed a row.
    pub last_stored_change: u64,
}

impl Head {
    /// Before anything is captured. Whether that commit changed a row is not known.
    pub fn at(last_commit: u64) -> Self {
        Self { last_commit, last_stored_change: last_commit }
    }
}

pub(crate) struct Ring {
    frames: VecDeque<Frame>,
    /// The number of the first frame.
    first: u64,
    bytes: usize,
    /// Where the last whole transaction ends. The next frame belongs after it.
    end: u64,
    /// Whether the last frame ends within a transaction.
    is_open: bool,
    /// Progress since the last frame, which only a follower at the head needs.
    heartbeat: Option<Bytes>,
    head: Head,
    is_closed: bool,
}

struct Frame {
    bytes: Bytes,
    /// A follower at or past this position needs no earlier transaction.
    after: u64,
    starts_transaction: bool,
}

impl Feed {
    /// A feed of what comes after `position`.
    pub fn new(position: u64, head: Head) -> Self {
        Self(watch::Sender::new(Ring {
            frames: VecDeque::new(),
            first: 0,
            bytes: 0,
            end: position,
            is_open: false,
            heartbeat: None,
            head,
            is_closed: false,
        }))
    }

    /// Adds changes. `last_commit` is the transaction that they end with, unless they end within one.
    pub fn push(&self, bytes: Bytes, last_commit: Option<u64>) {
        self.0.send_modify(|ring| {
            ring.bytes += bytes.len() + ENTRY_BYTES;
            ring.frames.push_back(Frame {
                bytes,
                after: ring.end,
                starts_transaction: !ring.is_open,
            });
            ring.is_open = last_commit.is_none();
            ring.heartbeat = None;
            if let Some(position) = last_commit {
                (ring.end, ring.head.last_commit) = (position, position);
            }
            while ring.bytes > RING_BYTES && ring.frames.len() > 1 {
                ring.bytes -=
                    ring.frames.pop_front().map_or(0, |frame| frame.bytes.len() + ENTRY_BYTES);
                ring.first += 1;
            }
        });
    }

    /// Sends every follower to the bucket for the transaction that ends at `position`.
    pub fn skip_to(&self, position: u64) {
        self.0.send_modify(|ring| {
            ring.first += std::mem::take(&mut ring.frames).len() as u64 + 1;
            (ring.bytes, ring.heartbeat) = (0, None);
            (ring.end, ring.head.last_commit) = (position, position);
        });
    }

    pub fn beat(&self, progress: Bytes) {
        self.0.send_modify(|ring| ring.heartbeat = Some(progress));
    }

    pub fn note_stored(&self, last_change: u64) {
        self.0.send_modify(|ring| ring.head.last_stored_change = last_change);
    }

    /// Ends every follower's stream, once it has had all that there is.
    pub fn close(&self) {
        self.0.send_modify(|ring| ring.is_closed = true);
    }

    pub fn followers(&self) -> usize {
        self.0.receiver_count()
    }

    pub fn head(&self) -> Head {
        self.0.borrow().head
    }

    /// A follower that has everything up to `position`, unless the ring starts later.
    pub fn follow(&self, position: u64) -> Option<Follower> {
        let ring = self.0.borrow();
        let len = ring.frames.len();
        let start = if position >= ring.end && !ring.is_open {
            len
        } else {
            let known = ring.frames.partition_point(|frame| frame.after <= position);
            ring.frames.range(..known).rposition(|frame| frame.starts_transaction)?
        };
        let (next, backlog_end) = (ring.first + start as u64, ring.first + len as u64);
        Some(Follower { ring: self.0.subscribe(), next, backlog_end, heartbeat: None })
    }
}

pub(crate) struct Follower {
    ring: watch::Receiver<Ring>,
    next: u64,
    backlog_end: u64,
    /// The last one sent.
    heartbeat: Option<Bytes>,
}

impl Follower {
    /// Whether it has been given all that the ring held when it started.
    pub fn has_caught_up(&self) -> bool {
        self.next >= self.backlog_end
    }

    /// What it has not been given yet, which may be nothing; `None` if its stream is over.
    pub fn read(&mut self) -> Option<Vec<Bytes>> {
        let ring = self.ring.borrow_and_update();
        let unread = ring.frames.range(self.next.checked_sub(ring.first)? as usize..);
        let (mut frames, mut bytes) = (Vec::new(), 0);
        for frame in unread {
            if bytes >= READ_BYTES {
                return Some(frames);
            }
            bytes += frame.bytes.len();
            frames.push(frame.bytes.clone());
            self.next += 1;
        }
        if ring.heartbeat != self.heartbeat {
            self.heartbeat.clone_from(&ring.heartbeat);
            frames.extend(ring.heartbeat.clone());
        }
        (!frames.is_empty() || !ring.is_closed).then_some(frames)
    }

    /// Waits until [`Follower::read`] may have more.
    pub async fn changed(&mut self) {
        // A feed is closed before it is dropped, and `read` then says so.
        let _ = self.ring.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed() -> Feed {
        Feed::new(10, Head { last_commit: 0, last_stored_change: 0 })
    }

    fn read(feed: &Feed, position: u64) -> Option<Vec<u8>> {
        Some(feed.follow(position)?.read()?.concat())
    }

    #[test]
    fn a_follower_starts_at_the_first_transaction_that_it_lacks() {
        let feed = feed();
        for (frame, commit) in
            [("a", Some(20)), ("b", None), ("c", Some(30)), ("d", None), ("e", None)]
        {
            feed.push(frame.into(), commit);
        }
        assert_eq!(read(&feed, 9), None);
        assert_eq!(read(&feed, 10).unwrap(), b"abcde");
        assert_eq!(read(&feed, 25).unwrap(), b"bcde");
        assert_eq!(read(&feed, 99).unwrap(), b"de");
    }

    #[test]
    fn a_follower_that_never_reads_falls_off_and_the_ring_stays_bounded() {
        let feed = feed();
        let mut stuck = feed.follow(10).unwrap();
        let megabyte = Bytes::from(vec![0; 1 << 20]);
        (0..100).for_each(|_| feed.push(megabyte.clone(), None));
        assert!(feed.0.borrow().bytes <= RING_BYTES);
        assert!(stuck.read().is_none());
        assert!(feed.follow(10).is_none(), "the open transaction's start is gone");
        feed.push("end".into(), Some(20));
        assert_eq!(read(&feed, 20).unwrap(), b"");
    }
}

//! Delta segments. Each starts and ends between transactions, and is a run of frames that are
//! compressed one by one, with a checksum, so that one of any size is read in bounded memory.
//!
//! Each starts where a stored one ends. A relay that was replaced may still store one beside its
//! successor's, so the history is the chain that leads back from the last.

use std::{
    io::{self, Read},
    os::unix::fs::FileExt,
};

use bytes::BytesMut;
use futures::{StreamExt, stream::BoxStream};
use tablecast::model::{Epoch, Version};
use tablecast_postgres::{Captured, Commit};
use tablecast_protocol::delta::{self, MAX_FRAME_BYTES, Record};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, History, Result, epoch, verify_hash};

const FRAME_BYTES: usize = 1 << 20;
/// More than this waits in a temporary file.
const MEMORY_BYTES: usize = 16 << 20;

/// What a segment's name says, which is enough to resume capture or to skip an empty one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// It holds the commits after this position...
    pub after: u64,
    /// ...up to this one.
    pub through: u64,
    /// When the database was at `through`, in microseconds since 1970.
    pub as_of: i64,
    /// The epoch's last transaction up to there, which may be in an earlier segment.
    pub last_commit: Commit,
    /// The server's timeline.
    pub timeline: u32,
    /// The hash of the object, once it is stored.
    hash: u128,
}

/// A position up to which an epoch is in the bucket. Only such a one may be confirmed to the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Durable(u64);

impl Durable {
    /// The position.
    pub fn position(self) -> u64 {
        self.0
    }
}

impl Segment {
    /// The end of an epoch that has no deltas yet.
    pub fn at_start(record: &crate::EpochRecord) -> Self {
        let (start, timeline) = (record.start, record.timeline);
        Self {
            after: start,
            through: start,
            as_of: 0,
            last_commit: Commit::default(),
            timeline,
            hash: 0,
        }
    }

    /// Where it ends.
    pub fn end(&self) -> Captured {
        Captured { through: self.through, last_commit: self.last_commit }
    }

    /// The record that says where it ends.
    pub fn progress(&self) -> Record<'static> {
        Record::Progress {
            through: self.through,
            as_of: self.as_of,
            last_commit: self.last_commit.position,
        }
    }

    /// Whether it holds no transaction.
    pub fn is_empty(&self) -> bool {
        self.last_commit.position <= self.after
    }

    /// Whether it holds a transaction that the state at `position` lacks.
    pub fn has_commit_after(&self, position: u64) -> bool {
        self.last_commit.position > self.after.max(position)
    }

    fn key(&self, epoch: Epoch) -> String {
        let Self { after, through, as_of, last_commit: Commit { position, time }, timeline, hash } =
            self;
        let name = format!(
            "{through:016x}-{as_of:x}-{after:x}-{position:x}-{time:x}-{timeline:x}-{hash:032x}"
        );
        epoch::key(epoch, &format!("deltas/{name}.zst"))
    }

    pub(crate) fn parse(key: &str) -> Option<Self> {
        let fields = key.rsplit('/').next()?.strip_suffix(".zst")?.split('-');
        let fields: Vec<_> =
            fields.map(|hex| u128::from_str_radix(hex, 16).ok()).collect::<Option<_>>()?;
        let [through, as_of, after, position, time, timeline, hash] = fields.try_into().ok()?;
        Some(Self {
            after: after as u64,
            through: through as u64,
            as_of: as_of as i64,
            last_commit: Commit { position: position as u64, time: time as i64 },
            timeline: timeline as u32,
            hash,
        })
    }
}

/// The records of a segment to be.
#[derive(Default)]
pub struct SegmentWriter {
    records: Vec<u8>,
    frames: Vec<u8>,
    overflow: Option<NamedTempFile>,
    overflow_bytes: u64,
    hash: Box<Xxh3>,
    raw_bytes: usize,
}

impl SegmentWriter {
    /// Appends whole records.
    pub fn append(&mut self, records: &[u8]) -> Result<()> {
        self.raw_bytes += records.len();
        self.records.extend_from_slice(records);
        if self.records.len() >= FRAME_BYTES {
            self.compress().map_err(Error::Transfer)
        } else {
            Ok(())
        }
    }

    /// The bytes appended so far.
    pub fn raw_bytes(&self) -> usize {
        self.raw_bytes
    }

    fn compress(&mut self) -> io::Result<()> {
        let records = std::mem::take(&mut self.records);
        if !records.is_empty() {
            let mut compressor = zstd::bulk::Compressor::new(1)?;
            compressor.include_checksum(true)?;
            let frame = compressor.compress(&records)?;
            for part in [&(frame.len() as u32).to_be_bytes()[..], &frame] {
                self.hash.update(part);
                self.frames.extend_from_slice(part);
            }
        }
        if self.overflow.is_none() && self.frames.len() > MEMORY_BYTES {
            self.overflow = Some(NamedTempFile::with_prefix("tablecast-segment-")?);
        }
        if let Some(file) = &self.overflow {
            // At an offset, so that a write that failed half-way can be repeated.
            file.as_file().write_all_at(&self.frames, self.overflow_bytes)?;
            self.overflow_bytes += std::mem::take(&mut self.frames).len() as u64;
        }
        Ok(())
    }
}

/// The frames of a stored segment.
pub struct SegmentReader {
    key: String,
    frames: BoxStream<'static, io::Result<BytesMut>>,
    hash: Box<Xxh3>,
}

impl SegmentReader {
    /// The next frame's records. It ends without an error only if the whole object was intact.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let damaged = |cause: io::Error| Error::damaged(&self.key, cause);
        let Some(frame) = self.frames.next().await else {
            return verify_hash(&self.key, self.hash.digest128()).map(|()| None);
        };
        let frame = frame.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => damaged(error),
            _ => Error::Transfer(error),
        })?;
        self.hash.update(&(frame.len() as u32).to_be_bytes());
        self.hash.update(&frame);
        let mut records = Vec::new();
        let decoder = zstd::Decoder::with_buffer(&frame[..]).map_err(damaged)?;
        decoder.take(MAX_FRAME_BYTES as u64).read_to_end(&mut records).map_err(damaged)?;
        Ok(Some(records))
    }
}

impl History {
    /// An epoch's segments that end at `position` or later, in the order of their ends.
    pub async fn segments(&self, epoch: Epoch, position: u64) -> Result<Vec<Segment>> {
        let sized = self.sized_segments(epoch, position).await?;
        Ok(sized.map(|(segment, _)| segment).collect())
    }

    /// The size of the segments that a pod reads after it has loaded the snapshot at `version`.
    pub async fn delta_bytes(&self, version: Version) -> Result<u64> {
        let sized = self.sized_segments(version.epoch, version.position).await?;
        let needed = sized.filter(|(segment, _)| segment.has_commit_after(version.position));
        Ok(needed.map(|(_, bytes)| bytes).sum())
    }

    async fn sized_segments(
        &self,
        epoch: Epoch,
        position: u64,
    ) -> Result<impl Iterator<Item = (Segment, u64)>> {
        let prefix = epoch::key(epoch, "deltas/");
        let start = format!("{prefix}{position:016x}");
        let objects = self.bucket.list(&prefix, Some(&start)).await?.into_iter();
        Ok(objects.filter_map(|object| Some((Segment::parse(&object.key)?, object.size))))
    }

    /// The segments that lead from `position` to the end of an epoch's history, in order.
    pub async fn chain(&self, epoch: Epoch, position: u64) -> Result<Vec<Segment>> {
        let mut chain: Vec<Segment> = Vec::new();
        for segment in self.segments(epoch, position).await?.into_iter().rev() {
            if chain.last().is_none_or(|next| next.after == segment.through) {
                chain.push(segment);
            }
        }
        if let Some(first) = chain.last().filter(|first| first.after > position) {
            let missing = epoch::key(epoch, &format!("deltas/{:016x}-*", first.after));
            return Err(Error::damaged(&missing, "it is gone"));
        }
        chain.reverse();
        Ok(chain)
    }

    /// Stores the records under the segment's name. After a failure it may be called again.
    pub async fn put_segment(
        &self,
        epoch: Epoch,
        segment: Segment,
        writer: &mut SegmentWriter,
    ) -> Result<Durable> {
        writer.compress().map_err(Error::Transfer)?;
        let key = Segment { hash: writer.hash.digest128(), ..segment }.key(epoch);
        match &writer.overflow {
            Some(file) => self.bucket.put_file(&key, file.path()).await?,
            None => self.bucket.put(&key, writer.frames.clone().into()).await?,
        }
        Ok(Durable(segment.through))
    }

    /// Opens a segment that was listed.
    pub async fn read_segment(&self, epoch: Epoch, segment: &Segment) -> Result<SegmentReader> {
        let key = segment.key(epoch);
        let bytes =
            self.bucket.stream(&key).await?.ok_or_else(|| Error::damaged(&key, "it is gone"))?;
        Ok(SegmentReader { key, frames: delta::frames(bytes).boxed(), hash: Box::default() })
    }
}

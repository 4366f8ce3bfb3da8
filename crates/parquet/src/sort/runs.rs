//! Sorted runs in a temporary file, and their merge.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Header;
use crate::Error;

const SMALLEST_BUFFER: usize = 16 << 10;
const LARGEST_BUFFER: usize = 256 << 10;

/// One file holds all runs, so their number is not bound by the limit on descriptors.
pub(super) struct Runs {
    file: BufWriter<File>,
    runs: Vec<Range<u64>>,
    last_key: Vec<u8>,
}

impl Runs {
    pub fn new() -> Result<Self, Error> {
        let file = tempfile::tempfile().map_err(Error::Spill)?;
        Ok(Self {
            file: BufWriter::with_capacity(LARGEST_BUFFER, file),
            runs: Vec::new(),
            last_key: Vec::new(),
        })
    }

    /// A run lasts for as long as keys do not fall, so sorted input makes only one.
    pub fn append(&mut self, key: &[u8], row: &[u8]) -> Result<(), Error> {
        let start = self.runs.last().map_or(0, |run| run.end);
        let end = start + (Header::BYTES + key.len() + row.len()) as u64;
        match self.runs.last_mut() {
            Some(run) if *key >= *self.last_key => run.end = end,
            _ => self.runs.push(start..end),
        }
        key.clone_into(&mut self.last_key);
        [&Header::encode(key, row)?, key, row]
            .into_iter()
            .try_for_each(|bytes| self.file.write_all(bytes))
            .map_err(Error::Spill)
    }

    /// Visits all rows in key order, in several passes if the runs' buffers exceed `budget`.
    pub fn merge<E: From<Error>>(
        mut self,
        budget: usize,
        visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let most_runs = (budget / SMALLEST_BUFFER).max(2);
        loop {
            self.file.flush().map_err(Error::Spill)?;
            let file = self.file.get_ref();
            if self.runs.len() <= most_runs {
                return merge(file, &self.runs, budget, visit);
            }
            let mut longer = Self::new()?;
            for group in self.runs.chunks(most_runs) {
                merge(file, group, budget, |key, row| longer.append(key, row))?;
            }
            self = longer;
        }
    }
}

fn merge<E: From<Error>>(
    file: &File,
    runs: &[Range<u64>],
    budget: usize,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let buffer = (budget / runs.len()).clamp(SMALLEST_BUFFER, LARGEST_BUFFER);
    let mut heads = BinaryHeap::new();
    for rest in runs.iter().cloned() {
        let mut head = Box::new(Head {
            key: Vec::new(),
            row_length: 0,
            reader: BufReader::with_capacity(buffer, RunReader { file, rest }),
        });
        if head.advance().map_err(Error::Spill)? {
            heads.push(head);
        }
    }
    let mut row = Vec::new();
    while let Some(mut head) = heads.peek_mut() {
        row.resize(head.row_length, 0);
        head.reader.read_exact(&mut row).map_err(Error::Spill)?;
        visit(&head.key, &row)?;
        if !head.advance().map_err(Error::Spill)? {
            PeekMut::pop(head);
        }
    }
    Ok(())
}

/// The next key of a run. Its row stays unread, since a huge one from each run would not fit.
struct Head<'a> {
    key: Vec<u8>,
    row_length: usize,
    reader: BufReader<RunReader<'a>>,
}

impl Head<'_> {
    fn advance(&mut self) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut header = [0; Header::BYTES];
        self.reader.read_exact(&mut header)?;
        let header = Header::decode(header);
        self.row_length = header.row;
        self.key.resize(header.key, 0);
        self.reader.read_exact(&mut self.key)?;
        Ok(true)
    }
}

/// Reversed, because the heap yields its greatest.
impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Head<'_> {}

struct RunReader<'a> {
    file: &'a File,
    rest: Range<u64>,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        (self.file).read_exact_at(&mut buffer[..length], self.rest.start)?;
        self.rest.start += length as u64;
        Ok(length)
    }
}

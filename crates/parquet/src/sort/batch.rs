//! The rows that a sorter holds in memory.

use super::Header;
use crate::Error;

/// How many bytes of a key fit in an [`Entry`].
const DIGIT_BYTES: usize = 12;
/// Groups up to this size, or equal to this depth, are sorted by comparing whole keys.
const SMALL_GROUP: usize = 8;
const DEEPEST: usize = 20 * DIGIT_BYTES;

/// Some bytes of a key, above its record's 32-bit offset. Sorting these as plain integers
/// avoids a cache miss in each comparison.
type Entry = u128;

#[derive(Default)]
pub(super) struct Batch {
    records: Vec<u8>,
    entries: Vec<Entry>,
}

impl Batch {
    /// The most bytes that a batch may hold before a push.
    pub const LARGEST: usize = u32::MAX as usize;

    pub fn bytes(&self) -> usize {
        self.records.len() + size_of_val(self.entries.as_slice())
    }

    pub fn push(&mut self, key: &[u8], row: &[u8]) -> Result<(), Error> {
        let header = Header::encode(key, row)?;
        self.entries.push(self.records.len() as Entry);
        self.records.extend_from_slice(&header);
        self.records.extend_from_slice(key);
        self.records.extend_from_slice(row);
        Ok(())
    }

    /// Visits the rows in key order, and forgets them.
    pub fn drain<E>(
        &mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let records = &self.records;
        if !(self.entries).is_sorted_by_key(|&entry| record(records, entry).0) {
            sort(records, &mut self.entries, 0);
        }
        // Finding many records before using any lets their cache misses overlap.
        let mut found = Vec::new();
        for entries in self.entries.chunks(64) {
            found.extend(entries.iter().map(|&entry| record(records, entry)));
            found.drain(..).try_for_each(|(key, row)| visit(key, row))?;
        }
        self.records.clear();
        self.entries.clear();
        Ok(())
    }
}

fn record(records: &[u8], entry: Entry) -> (&[u8], &[u8]) {
    let (header, rest) =
        records[entry as u32 as usize..].split_first_chunk().expect("an entry points at a header");
    let header = Header::decode(*header);
    rest[..header.key + header.row].split_at(header.key)
}

/// Sorts entries whose keys, padded with zeros, agree in their first `depth` bytes.
fn sort(records: &[u8], entries: &mut [Entry], depth: usize) {
    if entries.len() <= SMALL_GROUP || depth >= DEEPEST {
        return entries.sort_unstable_by_key(|&entry| record(records, entry).0);
    }
    for entry in entries.iter_mut() {
        let rest = record(records, *entry).0.get(depth..).unwrap_or_default();
        let length = rest.len().min(DIGIT_BYTES);
        let mut digit = [0; size_of::<Entry>()];
        digit[..length].copy_from_slice(&rest[..length]);
        *entry = Entry::from_be_bytes(digit) | Entry::from(*entry as u32);
    }
    entries.sort_unstable();
    for group in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
        if group.len() > 1 {
            sort(records, group, depth + DIGIT_BYTES);
        }
    }
}

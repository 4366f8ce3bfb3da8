//! An external merge sort of (key, row) pairs.

mod batch;
mod runs;

use batch::Batch;
use runs::Runs;

use crate::Error;

/// Sorts any number of rows by their keys' bytes, within a budget of memory.
///
/// What does not fit goes to a nameless file in `TMPDIR`, which takes about as much space as the
/// rows and vanishes with the process. Input that is already sorted is never compared again.
pub struct Sorter {
    budget: usize,
    batch: Batch,
    runs: Option<Runs>,
}

impl Sorter {
    /// A sorter that holds at most `budget` bytes, beside one row.
    pub fn new(budget: usize) -> Self {
        Self { budget: budget.min(Batch::LARGEST), batch: Batch::default(), runs: None }
    }

    /// Adds a row.
    pub fn push(&mut self, key: &[u8], row: &[u8]) -> Result<(), Error> {
        self.batch.push(key, row)?;
        if self.batch.bytes() >= self.budget {
            let runs = match &mut self.runs {
                Some(runs) => runs,
                None => self.runs.insert(Runs::new()?),
            };
            self.batch.drain(|key, row| runs.append(key, row))?;
        }
        Ok(())
    }

    /// Calls `visit` with each key and row, in key order. Two equal keys end it with
    /// [`Error::DuplicateKey`].
    pub fn finish<E: From<Error>>(
        mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut last: Option<Vec<u8>> = None;
        let visit_once = |key: &[u8], row: &[u8]| {
            if last.as_deref() == Some(key) {
                return Err(Error::DuplicateKey.into());
            }
            key.clone_into(last.get_or_insert_default());
            visit(key, row)
        };
        let Some(mut runs) = self.runs else {
            return self.batch.drain(visit_once);
        };
        self.batch.drain(|key, row| runs.append(key, row))?;
        drop(self.batch);
        runs.merge(self.budget, visit_once)
    }
}

/// What precedes a key and its row, in memory and on disk: their lengths.
#[derive(Clone, Copy)]
struct Header {
    key: usize,
    row: usize,
}

impl Header {
    const BYTES: usize = 8;

    fn encode(key: &[u8], row: &[u8]) -> Result<[u8; Self::BYTES], Error> {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).map_err(|_| Error::RowTooLarge);
        Ok((u64::from(length(key)?) << 32 | u64::from(length(row)?)).to_le_bytes())
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let both = u64::from_le_bytes(bytes);
        Self { key: (both >> 32) as usize, row: both as u32 as usize }
    }
}

//! The compact row encoding, for the wire and for sort runs: cells one after another, each a tag
//! byte and its value. A row has one encoding, so equal bytes mean equal rows.

use super::Cell;

const NULL: u8 = 0;
const UNCHANGED: u8 = 1;
/// Plus the number of little-endian bytes that follow, from 0 to 8, of the zigzagged value.
const INT: u8 = 2;
const LAST_INT: u8 = INT + 8;
/// A little-endian `u32` length and the bytes follow.
const LONG_BYTES: u8 = 11;
/// As `LONG_BYTES`.
const TEXT: u8 = 12;
/// Plus the number of bytes that follow.
const SHORT_BYTES: u8 = 16;

/// Appends a cell.
///
/// # Panics
/// If the value takes 4 GiB or more. PostgreSQL's limit is 1 GiB.
#[inline]
pub fn push(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Null => out.push(NULL),
        Cell::Int(value) => {
            let zigzag = (value << 1 ^ value >> 63) as u64;
            let unused = zigzag.leading_zeros() as u8 / 8;
            out.push(LAST_INT - unused);
            out.extend_from_slice(&zigzag.to_le_bytes());
            out.truncate(out.len() - usize::from(unused));
        }
        Cell::Bytes(bytes) if bytes.len() <= usize::from(u8::MAX - SHORT_BYTES) => {
            out.push(SHORT_BYTES + bytes.len() as u8);
            out.extend_from_slice(bytes);
        }
        Cell::Bytes(bytes) => push_long(out, LONG_BYTES, bytes),
        Cell::Text(text) => push_long(out, TEXT, text),
    }
}

fn push_long(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    out.extend(u32::try_from(bytes.len()).expect("a value is smaller than 4 GiB").to_le_bytes());
    out.extend_from_slice(bytes);
}

/// Appends the marker for a cell that an update left as it was.
#[inline]
pub fn push_unchanged(out: &mut Vec<u8>) {
    out.push(UNCHANGED);
}

/// Encodes a whole row.
pub fn encode<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    cells.into_iter().for_each(|cell| push(&mut out, cell));
    out
}

/// Iterates over an encoded row. `None` stands for an unchanged cell.
#[inline]
pub fn fields(row: &[u8]) -> Fields<'_> {
    Fields { rest: row }
}

/// Iterates over an encoded row in which an unchanged cell is an error.
#[inline]
pub fn cells(row: &[u8]) -> impl Iterator<Item = Result<Cell<'_>, Malformed>> + Clone {
    fields(row).map(|field| field?.ok_or(Malformed))
}

/// Bytes that are not an encoded row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an encoded row is malformed")]
pub struct Malformed;

/// See [`fields`]. Ends after an error.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    /// The bytes not yet read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    fn take_bytes(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..length).ok_or(Malformed)
    }

    fn take_long(&mut self) -> Result<&'a [u8], Malformed> {
        let (length, rest) = self.rest.split_first_chunk().ok_or(Malformed)?;
        self.rest = rest;
        self.take_bytes(u32::from_le_bytes(*length) as usize)
    }

    #[inline]
    fn read(&mut self, tag: u8) -> Result<Option<Cell<'a>>, Malformed> {
        Ok(Some(match tag {
            NULL => Cell::Null,
            UNCHANGED => return Ok(None),
            INT..=LAST_INT => {
                let bytes = self.take_bytes(usize::from(tag - INT))?;
                let zigzag = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
                Cell::Int((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
            }
            LONG_BYTES => Cell::Bytes(self.take_long()?),
            TEXT => Cell::Text(self.take_long()?),
            SHORT_BYTES.. => Cell::Bytes(self.take_bytes(usize::from(tag - SHORT_BYTES))?),
            _ => return Err(Malformed),
        }))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Option<Cell<'a>>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let tag = *self.rest.split_off_first()?;
        Some(self.read(tag).inspect_err(|_| self.rest = &[]))
    }
}

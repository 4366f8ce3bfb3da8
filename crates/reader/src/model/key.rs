//! The order of keys: equal where PostgreSQL holds them equal, sorted by value, text by its bytes,
//! and nulls last.

use std::cmp::Ordering;

use super::{Cell, ColumnType, Kind, calendar, numeric};

const END_OF_ARRAY: u8 = 0;
/// An escaped value below all others: `-infinity`.
const LOW: u8 = 1;
const VALUE: u8 = 2;
/// Any other escaped value.
const HIGH: u8 = 3;
const NULL: u8 = 4;

impl ColumnType {
    /// Whether cells that do not escape sort, as keys, by their `Int` or their `Bytes` as they stand.
    #[inline]
    pub fn sorts_plainly(self) -> bool {
        use Kind::*;
        !self.array
            && !matches!(
                self.kind,
                Float4 | Float8 | WideDecimal { .. } | Char | Citext { .. } | Numeric | Interval
            )
    }

    /// Compares two cells as keys. The result is that of comparing their [`ColumnType::write_key`].
    #[inline]
    pub fn compare(self, left: Cell<'_>, right: Cell<'_>) -> Ordering {
        match (left, right) {
            (Cell::Int(left), Cell::Int(right)) if self.sorts_plainly() => left.cmp(&right),
            (Cell::Bytes(left), Cell::Bytes(right)) if self.sorts_plainly() => left.cmp(right),
            _ if left == right => Ordering::Equal,
            _ => self.key_bytes(left).cmp(&self.key_bytes(right)),
        }
    }

    pub(crate) fn key_bytes(self, cell: Cell<'_>) -> Vec<u8> {
        let mut key = Vec::with_capacity(64);
        self.write_key(cell, &mut key);
        key
    }

    /// Appends bytes that sort as the cell does in a key. No cell's bytes start another's, so those
    /// of several columns can be joined.
    pub fn write_key(self, cell: Cell<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(VALUE);
        match cell {
            Cell::Null => out[start] = NULL,
            Cell::Text(text) => {
                out[start] = if text.starts_with(b"-") { LOW } else { HIGH };
                write_terminated(text, out);
            }
            Cell::Int(value) => out.extend((self.kind.sortable(value) ^ i64::MIN).to_be_bytes()),
            Cell::Bytes(array) if self.array => {
                for element in self.kind.elements(array) {
                    Self::scalar(self.kind).write_key(element, out);
                }
                out.push(END_OF_ARRAY);
            }
            Cell::Bytes(bytes) => {
                if self.kind.write_bytes_key(bytes, out).is_none() {
                    out[start] = HIGH;
                    write_terminated(bytes, out);
                }
            }
        }
    }
}

impl Kind {
    /// Maps a float's bits to an integer in the floats' order, with one zero, and one NaN at the top.
    fn sortable(self, value: i64) -> i64 {
        let float = match self {
            Kind::Float4 => f32::from_bits(value as u32).into(),
            Kind::Float8 => f64::from_bits(value as u64),
            _ => return value,
        };
        match float.abs().to_bits() as i64 {
            _ if float.is_nan() => i64::MAX,
            magnitude if float < 0.0 => -magnitude,
            magnitude => magnitude,
        }
    }

    /// Whether `bytes` have a place among this kind's values. Numerics and intervals are kept as
    /// text, which nothing else checks.
    pub(crate) fn can_order(self, bytes: &[u8]) -> bool {
        !matches!(self, Kind::Numeric | Kind::Interval)
            || self.write_bytes_key(bytes, &mut Vec::new()).is_some()
    }

    /// Writes nothing, and returns `None`, if `bytes` are no value of this kind.
    fn write_bytes_key(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Kind::Numeric => numeric::write_key(bytes, out)?,
            Kind::Interval => {
                out.extend((calendar::interval_length(bytes)? ^ i128::MIN).to_be_bytes())
            }
            Kind::WideDecimal { .. } => {
                out.extend((i128::from_be_bytes(bytes.try_into().ok()?) ^ i128::MIN).to_be_bytes())
            }
            _ => {
                self.write_text_key_prefix(self.unpadded(bytes), out);
                out.extend([0, 0]);
            }
        }
        Some(())
    }

    fn unpadded(self, mut text: &[u8]) -> &[u8] {
        while let (Kind::Char, [rest @ .., b' ']) = (self, text) {
            text = rest;
        }
        text
    }

    fn write_text_key_prefix(self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Kind::Citext { ascii_only } if ascii_only || text.is_ascii() => {
                write_stuffed(&text.to_ascii_lowercase(), out)
            }
            Kind::Citext { .. } => {
                let folded: String =
                    String::from_utf8_lossy(text).chars().flat_map(char::to_lowercase).collect();
                write_stuffed(folded.as_bytes(), out);
            }
            _ => write_stuffed(text, out),
        }
    }
}

/// Follows each zero with a one, so that two zeros can end the value and sort before any more of it.
fn write_stuffed(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(0, bytes) {
        out.extend_from_slice(&bytes[..=at]);
        out.push(1);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}

fn write_terminated(bytes: &[u8], out: &mut Vec<u8>) {
    write_stuffed(bytes, out);
    out.extend([0, 0]);
}

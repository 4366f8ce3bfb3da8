//! Whole keys that a lookup searches for.
//!
//! Cells serve for any key. Tuples of integers and byte strings give the same answers for columns
//! that sort plainly, and let the compiler keep a lookup in registers.

use std::cmp::Ordering;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::catalog::MapInfo;
use super::fields::Field;
use super::hash::mix;
use super::order::Heads;
use super::{Checked, Damaged};
use crate::Row;
use crate::model::Cell;

/// A whole key of some map.
pub trait Sought: Copy {
    /// Its hash.
    fn hash(self, info: &MapInfo) -> u64;
    /// Its head.
    fn head(self, info: &MapInfo, heads: &Heads) -> u64;
    /// Whether it is the key of `row`.
    fn matches(self, info: &MapInfo, row: Row<'_>) -> Checked<bool>;
    /// How the key of `row` compares with it.
    fn locate(self, info: &MapInfo, row: Row<'_>) -> Checked<Ordering>;
}

impl Sought for &[Cell<'_>] {
    #[inline(always)]
    fn hash(self, info: &MapInfo) -> u64 {
        self.iter().zip(&info.key).fold(info.seed, |hash, (cell, column)| column.hash(hash, cell))
    }

    #[inline(always)]
    fn head(self, info: &MapInfo, heads: &Heads) -> u64 {
        heads.of(&info.key[0], &self[0])
    }

    #[inline(always)]
    fn matches(self, info: &MapInfo, row: Row<'_>) -> Checked<bool> {
        info.compare(row, self).map(Ordering::is_eq)
    }

    fn locate(self, info: &MapInfo, row: Row<'_>) -> Checked<Ordering> {
        info.compare(row, self)
    }
}

/// A value, neither null nor escaped, of a column that sorts plainly.
pub trait Plain: Copy {
    /// The value as a cell.
    fn cell(&self) -> Cell<'_>;
    /// Folds it into a key's hash.
    fn hash(self, hash: u64) -> u64;
    /// The head of a key that starts with it.
    fn head(self, heads: &Heads) -> u64;
    /// Whether a row has it in a field.
    fn is_in(self, field: &Field, row: &[u8]) -> Checked<bool>;
}

impl Plain for i64 {
    fn cell(&self) -> Cell<'_> {
        Cell::Int(*self)
    }

    #[inline(always)]
    fn hash(self, hash: u64) -> u64 {
        mix(hash ^ self as u64)
    }

    #[inline(always)]
    fn head(self, _: &Heads) -> u64 {
        (self ^ i64::MIN) as u64
    }

    #[inline(always)]
    fn is_in(self, field: &Field, row: &[u8]) -> Checked<bool> {
        Ok(field.is_ordinary(row)? && field.value.read(row)? == self)
    }
}

impl Plain for &[u8] {
    fn cell(&self) -> Cell<'_> {
        Cell::Bytes(self)
    }

    #[inline(always)]
    fn hash(self, hash: u64) -> u64 {
        xxh3_64_with_seed(self, hash)
    }

    #[inline(always)]
    fn head(self, heads: &Heads) -> u64 {
        heads.of_bytes(self)
    }

    #[inline(always)]
    fn is_in(self, field: &Field, row: &[u8]) -> Checked<bool> {
        Ok(field.is_ordinary(row)? && field.bytes(row)? == self)
    }
}

#[inline(always)]
fn key_field<'a>(info: &MapInfo, row: Row<'a>, position: usize) -> Checked<&'a Field> {
    let column = info.key.get(position).ok_or(Damaged)?.column;
    Ok(&row.format.fields.get(column).ok_or(Damaged)?.0)
}

/// Invokes a macro with the positions and type names of every tuple that can be a key.
macro_rules! for_key_tuples {
    ($implement:ident) => {
        $implement!(0 A);
        $implement!(0 A, 1 B);
        $implement!(0 A, 1 B, 2 C);
        $implement!(0 A, 1 B, 2 C, 3 D);
        $implement!(0 A, 1 B, 2 C, 3 D, 4 E);
        $implement!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F);
        $implement!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G);
        $implement!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H);
    };
}
pub(crate) use for_key_tuples;

macro_rules! sought_tuple {
    ($($position:tt $name:ident),+) => {
        impl<$($name: Plain),+> Sought for ($($name,)+) {
            #[inline(always)]
            fn hash(self, info: &MapInfo) -> u64 {
                let hash = info.seed;
                $(let hash = self.$position.hash(hash);)+
                hash
            }

            #[inline(always)]
            fn head(self, _: &MapInfo, heads: &Heads) -> u64 {
                self.0.head(heads)
            }

            #[inline(always)]
            fn matches(self, info: &MapInfo, row: Row<'_>) -> Checked<bool> {
                $(if !self.$position.is_in(key_field(info, row, $position)?, row.bytes)? {
                    return Ok(false);
                })+
                Ok(true)
            }

            fn locate(self, info: &MapInfo, row: Row<'_>) -> Checked<Ordering> {
                info.compare(row, &[$(self.$position.cell()),+])
            }
        }
    };
}
for_key_tuples!(sought_tuple);

//! A checksum of a set of rows that can be kept up change by change.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use xxhash_rust::xxh3::xxh3_128;

use super::{Cell, ParseError, parse_hex, row};

/// The wrapping sum of the 128-bit XXH3 of each row's compact encoding. No rows give zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub u128);

impl Digest {
    /// The digest of one row.
    pub fn of_row<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        Self::of_encoded(&row::encode(cells))
    }

    /// The digest of one row that [`row::push`] encoded, with no unchanged cell.
    #[inline]
    pub fn of_encoded(row: &[u8]) -> Self {
        Self(xxh3_128(row))
    }
}

impl Add for Digest {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sub for Digest {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Digest {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(digests: I) -> Self {
        digests.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_hex(text, 32)
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a digest of 32 hexadecimal digits"))
    }
}

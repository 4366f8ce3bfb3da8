//! Values that Rust has no type of its own for. They print, parse and serialize as PostgreSQL's text.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::Value;
use crate::model::{self, Cell, ColumnType, Kind, ParseError, serde_as_text};

/// A decimal number: `unscaled` × 10^-`scale`. Equal only at the same scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    /// The number without its decimal point.
    pub unscaled: i128,
    /// The digits after the point.
    pub scale: u8,
}

/// A day.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Date {
    /// Days since 1970-01-01.
    pub days: i32,
}

/// A time of day.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Time {
    /// Microseconds since midnight.
    pub micros: i64,
}

/// A date and time.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Timestamp {
    /// Microseconds since 1970-01-01 00:00, in UTC if the column has a time zone.
    pub micros: i64,
}

impl Decimal {
    /// The number as a float, which may round it.
    pub fn to_f64(self) -> f64 {
        self.unscaled as f64 / 10f64.powi(self.scale.into())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        let distance = Duration::from_micros(time.micros.unsigned_abs());
        if time.micros < 0 { Self::UNIX_EPOCH - distance } else { Self::UNIX_EPOCH + distance }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        model::format_scaled(self.unscaled, self.scale, &mut text);
        f.pad(&String::from_utf8_lossy(&text))
    }
}

impl FromStr for Decimal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len().min(38) as u8);
        parse::<Self>(Kind::WideDecimal { precision: 38, scale }, text, "a decimal number")
    }
}

fn parse<T: for<'a> Value<Output<'a> = T>>(
    kind: Kind,
    text: &str,
    expected: &'static str,
) -> Result<T, ParseError> {
    let ty = ColumnType::scalar(kind);
    T::from_cell(ty.parse(text.as_bytes(), &mut Vec::new()), ty)
        .ok_or_else(|| ParseError::new(text, expected))
}

macro_rules! calendar_text {
    ($($name:ident.$field:ident reads $kind:ident, $expected:literal;)*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&String::from_cell(Cell::Int(self.$field.into()), Kind::$name.into()).ok_or(fmt::Error)?)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                parse::<Self>(Kind::$kind, text, $expected)
            }
        }
    )*};
}

calendar_text! {
    Date.days reads Date, "a finite date";
    Time.micros reads Time, "a time of day";
    Timestamp.micros reads TimestampTz, "a finite timestamp";
}
serde_as_text!(Date, Decimal, Time, Timestamp);

//! The caller's values as the reader's keys.

use std::borrow::Cow;

use tablecast::model::{ColumnType, Kind};
use tablecast::{Cell, Date, Decimal, KeyPart, Time, Timestamp, Value as _};

use crate::error::{Failure, Result, TABLECAST_BAD_KEY};
use crate::value::{Given, Givens, TABLECAST_NULL, TABLECAST_PRESENT};

const MICROS_A_DAY: i64 = 86_400_000_000;

/// Any part of a key. The reader decides which columns it suits.
pub(crate) enum Part<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float4(f32),
    Float8(f64),
    Date(Date),
    Time(Time),
    Timestamp(Timestamp),
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

pub(crate) fn parts(key: Givens<'_>) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::with_capacity(key.values.len());
    for given in key.iter() {
        parts.push(Part::new(given)?);
    }
    Ok(parts)
}

#[inline]
pub(crate) fn text(given: Given<'_>) -> Result<&str> {
    str::from_utf8(given.bytes()?).map_err(|_| not_utf8())
}

#[cold]
fn not_utf8() -> Failure {
    Failure::new(TABLECAST_BAD_KEY, "a text in the key is not UTF-8")
}

impl<'a> Part<'a> {
    fn new(given: Given<'a>) -> Result<Self> {
        let (value, integer) = (given.value, given.value.integer());
        if value.form == TABLECAST_NULL {
            return Ok(Self::Null);
        }
        let printed = || -> Result<Cow<'a, str>> {
            let absent = || Failure::new(TABLECAST_BAD_KEY, "the key is of a row that is absent");
            Ok(String::from_utf8(given.print()?.ok_or_else(absent)?)
                .map_err(|_| not_utf8())?
                .into())
        };
        let too_far = |_| Failure::new(TABLECAST_BAD_KEY, "a date in the key is out of range");
        Ok(match value.kind()? {
            _ if value.array || value.form != TABLECAST_PRESENT => Self::Text(printed()?),
            Kind::Bool => Self::Bool(integer != 0),
            Kind::Int2 | Kind::Int4 | Kind::Oid | Kind::Int8 => Self::Integer(integer),
            Kind::Float4 => Self::Float4(f64::from_bits(integer as u64) as f32),
            Kind::Float8 => Self::Float8(f64::from_bits(integer as u64)),
            Kind::Date => Self::Date(Date { days: integer.try_into().map_err(too_far)? }),
            Kind::Time => Self::Time(Time { micros: integer }),
            Kind::Timestamp | Kind::TimestampTz => Self::Timestamp(Timestamp { micros: integer }),
            Kind::Decimal { .. } | Kind::WideDecimal { .. } => Self::Number(printed()?),
            Kind::Numeric => Self::Number(text(given)?.into()),
            Kind::Uuid | Kind::Bytea => Self::Bytes(given.bytes()?),
            _ => Self::Text(text(given)?.into()),
        })
    }
}

impl KeyPart for Part<'_> {
    fn to_cell<'a>(&'a self, ty: ColumnType, scratch: &'a mut Vec<u8>) -> Option<Cell<'a>> {
        match self {
            Self::Null => Some(Cell::Null),
            Self::Bool(value) => value.to_cell(ty, scratch),
            Self::Integer(value) => value.to_cell(ty, scratch),
            Self::Float4(value) => value.to_cell(ty, scratch),
            Self::Float8(value) => value.to_cell(ty, scratch),
            Self::Date(value) => value.to_cell(ty, scratch),
            Self::Time(value) => value.to_cell(ty, scratch),
            // Go has no type for a date but the time at which it starts.
            Self::Timestamp(Timestamp { micros }) if Date::suits(ty) => {
                (micros % MICROS_A_DAY == 0).then_some(Cell::Int(micros / MICROS_A_DAY))
            }
            Self::Timestamp(value) => value.to_cell(ty, scratch),
            Self::Number(_)
                if !(Decimal::suits(ty) || f64::suits(ty) || ty == Kind::Numeric.into()) =>
            {
                None
            }
            Self::Number(text) | Self::Text(text) => str::to_cell(text, ty, scratch),
            Self::Bytes(value) => value.to_cell(ty, scratch),
        }
    }
}

//! One cell or part of a key, in a form that says what it is.

use std::ffi::c_char;

use tablecast::Cell;
use tablecast::model::{ColumnType, Kind};

use crate::arguments::{given, slice};
use crate::error::{Failure, Result, TABLECAST_INVALID};

/// A form: `as` holds a value of the type.
pub const TABLECAST_PRESENT: u8 = 0;
/// A form: SQL's null.
pub const TABLECAST_NULL: u8 = 1;
/// A form: `as.text` is PostgreSQL's text for what the type's form cannot hold, such as an infinite
/// date, NaN in a decimal, or an array with nulls or several dimensions.
pub const TABLECAST_ESCAPED: u8 = 2;
/// A form: there is no such row.
pub const TABLECAST_ABSENT: u8 = 3;

/// `as.integer` is 0 or 1.
pub const TABLECAST_BOOL: u8 = 1;
/// `as.integer`.
pub const TABLECAST_INT2: u8 = 2;
/// `as.integer`.
pub const TABLECAST_INT4: u8 = 3;
/// `as.integer`.
pub const TABLECAST_OID: u8 = 4;
/// `as.integer`.
pub const TABLECAST_INT8: u8 = 5;
/// `as.real`, widened exactly.
pub const TABLECAST_FLOAT4: u8 = 6;
/// `as.real`.
pub const TABLECAST_FLOAT8: u8 = 7;
/// `as.integer` is days since 1970-01-01.
pub const TABLECAST_DATE: u8 = 8;
/// `as.integer` is microseconds since midnight, up to and including 24:00.
pub const TABLECAST_TIME: u8 = 9;
/// `as.integer` is microseconds since 1970-01-01 00:00.
pub const TABLECAST_TIMESTAMP: u8 = 10;
/// The same, in UTC.
pub const TABLECAST_TIMESTAMPTZ: u8 = 11;
/// numeric(p, s) with p up to 18: `as.integer` is the value times ten to the `scale`.
pub const TABLECAST_DECIMAL: u8 = 12;
/// The same with p up to 38: `as.bytes` are 16, big-endian, in two's complement.
pub const TABLECAST_WIDE_DECIMAL: u8 = 13;
/// `as.bytes` are 16, in the order written.
pub const TABLECAST_UUID: u8 = 14;
/// `as.bytes`.
pub const TABLECAST_BYTEA: u8 = 15;
/// Text, or any type not named here: `as.text` is PostgreSQL's text, in UTF-8.
pub const TABLECAST_TEXT: u8 = 16;
/// Any other numeric: `as.text`.
pub const TABLECAST_NUMERIC: u8 = 17;
/// json and jsonb: `as.text`.
pub const TABLECAST_JSON: u8 = 18;

/// A cell of a row, or a part of a key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Value {
    /// TABLECAST_PRESENT or another form.
    pub form: u8,
    /// The type of the value, or of the array's elements.
    pub r#type: u8,
    /// Whether the column holds arrays, whose contents are `as.elements`.
    pub array: bool,
    /// A decimal's digits after the point.
    pub scale: u8,
    /// The number of bytes or elements. In a result, a zero byte follows the bytes.
    pub length: u32,
    /// The contents.
    pub r#as: Payload,
}

/// The contents of a value; its type says which member.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Payload {
    pub integer: i64,
    pub real: f64,
    pub text: *const c_char,
    pub bytes: *const u8,
    pub elements: *const Value,
}

impl Value {
    /// A null of a column's type.
    pub(crate) fn of_type(ColumnType { kind, array }: ColumnType) -> Self {
        let (code, scale) = match kind {
            Kind::Bool => (TABLECAST_BOOL, 0),
            Kind::Int2 => (TABLECAST_INT2, 0),
            Kind::Int4 => (TABLECAST_INT4, 0),
            Kind::Oid => (TABLECAST_OID, 0),
            Kind::Int8 => (TABLECAST_INT8, 0),
            Kind::Float4 => (TABLECAST_FLOAT4, 0),
            Kind::Float8 => (TABLECAST_FLOAT8, 0),
            Kind::Date => (TABLECAST_DATE, 0),
            Kind::Time => (TABLECAST_TIME, 0),
            Kind::Timestamp => (TABLECAST_TIMESTAMP, 0),
            Kind::TimestampTz => (TABLECAST_TIMESTAMPTZ, 0),
            Kind::Decimal { scale, .. } => (TABLECAST_DECIMAL, scale),
            Kind::WideDecimal { scale, .. } => (TABLECAST_WIDE_DECIMAL, scale),
            Kind::Uuid => (TABLECAST_UUID, 0),
            Kind::Bytea => (TABLECAST_BYTEA, 0),
            Kind::Numeric => (TABLECAST_NUMERIC, 0),
            Kind::Json => (TABLECAST_JSON, 0),
            Kind::Text | Kind::Char | Kind::Citext { .. } | Kind::Interval | Kind::Other => {
                (TABLECAST_TEXT, 0)
            }
        };
        let r#as = Payload { integer: 0 };
        Self { form: TABLECAST_NULL, r#type: code, array, scale, length: 0, r#as }
    }

    /// A kind whose values have the same form and text as this one.
    #[inline]
    pub(crate) fn kind(&self) -> Result<Kind> {
        Ok(match (self.r#type, self.scale) {
            (TABLECAST_BOOL, _) => Kind::Bool,
            (TABLECAST_INT2, _) => Kind::Int2,
            (TABLECAST_INT4, _) => Kind::Int4,
            (TABLECAST_OID, _) => Kind::Oid,
            (TABLECAST_INT8, _) => Kind::Int8,
            (TABLECAST_FLOAT4, _) => Kind::Float4,
            (TABLECAST_FLOAT8, _) => Kind::Float8,
            (TABLECAST_DATE, _) => Kind::Date,
            (TABLECAST_TIME, _) => Kind::Time,
            (TABLECAST_TIMESTAMP, _) => Kind::Timestamp,
            (TABLECAST_TIMESTAMPTZ, _) => Kind::TimestampTz,
            (TABLECAST_DECIMAL, scale @ ..=18) => Kind::Decimal { precision: 18, scale },
            (TABLECAST_WIDE_DECIMAL, scale @ ..=38) => Kind::WideDecimal { precision: 38, scale },
            (TABLECAST_UUID, _) => Kind::Uuid,
            (TABLECAST_BYTEA, _) => Kind::Bytea,
            (TABLECAST_TEXT, _) => Kind::Text,
            (TABLECAST_NUMERIC, _) => Kind::Numeric,
            (TABLECAST_JSON, _) => Kind::Json,
            _ => return Err(malformed()),
        })
    }

    #[inline(always)]
    pub(crate) fn integer(&self) -> i64 {
        // SAFETY: every member has eight bytes, and any eight are an integer.
        unsafe { self.r#as.integer }
    }

    /// Whether it is one present value of these types.
    #[inline(always)]
    pub(crate) fn is(&self, types: std::ops::RangeInclusive<u8>) -> bool {
        self.form == TABLECAST_PRESENT && !self.array && types.contains(&self.r#type)
    }
}

#[cold]
fn malformed() -> Failure {
    Failure::new(TABLECAST_INVALID, "a value has an unknown type or form, or does not fit its type")
}

/// A value from the caller, whose bytes or elements may be followed.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub(crate) value: &'a Value,
    /// See [`crate::output::Output::offsets`].
    offsets: bool,
}

/// Some values from the caller.
#[derive(Clone, Copy)]
pub(crate) struct Givens<'a> {
    pub(crate) values: &'a [Value],
    offsets: bool,
}

impl<'a> Givens<'a> {
    /// # Safety
    /// `values` is null or leads to `count` values, and each of them to the contents that it claims.
    #[inline(always)]
    pub(crate) unsafe fn new(values: *const Value, count: usize, offsets: bool) -> Result<Self> {
        values.expose_provenance();
        // SAFETY: the caller's promise.
        Ok(Self { values: unsafe { slice(values, count) }?, offsets })
    }

    #[inline(always)]
    pub(crate) fn iter(self) -> impl ExactSizeIterator<Item = Given<'a>> {
        self.values.iter().map(move |value| Given { value, offsets: self.offsets })
    }

    pub(crate) fn first(self) -> Result<Given<'a>> {
        given(self.iter().next())
    }
}

impl<'a> Given<'a> {
    #[inline(always)]
    fn contents<T>(self) -> *const T {
        let origin = if self.offsets { std::ptr::from_ref(self.value).addr() } else { 0 };
        std::ptr::with_exposed_provenance(origin.wrapping_add(self.value.integer() as usize))
    }

    /// The bytes of a value whose form or type has some.
    #[inline(always)]
    pub(crate) fn bytes(self) -> Result<&'a [u8]> {
        // SAFETY: the promise of `Givens::new`.
        unsafe { slice(self.contents(), self.value.length as usize) }
    }

    /// The cell of a value that is present, and no array.
    pub(crate) fn scalar(self, kind: Kind) -> Result<Cell<'a>> {
        let integer = self.value.integer();
        let cell = match kind {
            _ if !self.value.is(0..=u8::MAX) => return Err(malformed()),
            Kind::Float4 => Cell::Int((f64::from_bits(integer as u64) as f32).to_bits().into()),
            _ if kind.is_int() => Cell::Int(integer),
            _ => Cell::Bytes(self.bytes()?),
        };
        if ColumnType::scalar(kind).admits(cell) { Ok(cell) } else { Err(malformed()) }
    }

    /// PostgreSQL's text, unless it is null.
    pub(crate) fn print(self) -> Result<Option<Vec<u8>>> {
        let ty = ColumnType { kind: self.value.kind()?, array: self.value.array };
        let (mut text, mut array) = (Vec::new(), Vec::new());
        let cell = match self.value.form {
            TABLECAST_NULL | TABLECAST_ABSENT => return Ok(None),
            TABLECAST_ESCAPED => Cell::Text(self.bytes()?),
            TABLECAST_PRESENT if ty.array => {
                let count = self.value.length as usize;
                // SAFETY: the promise of `Givens::new`.
                for element in unsafe { Givens::new(self.contents(), count, self.offsets) }?.iter()
                {
                    if element.value.r#type != self.value.r#type {
                        return Err(malformed());
                    }
                    ty.kind.push_element(element.scalar(ty.kind)?, &mut array);
                }
                Cell::Bytes(&array)
            }
            _ => self.scalar(ty.kind)?,
        };
        ty.format(cell, &mut text);
        Ok(Some(text))
    }
}

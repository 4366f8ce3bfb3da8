//! Column types and the canonical form of their values.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One value in canonical form. [`Kind`] says which form each type takes.
///
/// Two cells of one column are equal exactly when PostgreSQL prints them alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    /// SQL's null.
    Null,
    /// A value of a type for which [`ColumnType::is_int`] holds.
    Int(i64),
    /// A value of any other type.
    Bytes(&'a [u8]),
    /// The escape: PostgreSQL's text for a value that its type's form cannot hold.
    Text(&'a [u8]),
}

/// The type of a single value, with its canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// `Int`: 0 or 1.
    Bool,
    /// `Int`.
    Int2,
    /// `Int`.
    Int4,
    /// `Int`.
    Int8,
    /// `Int`: from 0 to `u32::MAX`.
    Oid,
    /// `Int`: `f32::to_bits`, zero-extended. NaN and the infinities do not escape.
    Float4,
    /// `Int`: `f64::to_bits`. NaN and the infinities do not escape.
    Float8,
    /// `Int`: days since 1970-01-01, which fit an `i32`. The infinities escape.
    Date,
    /// `Int`: microseconds since midnight, up to and including 24:00:00.
    Time,
    /// `Int`: microseconds since 1970-01-01 00:00. The infinities, and times past `i64::MAX`, escape.
    Timestamp,
    /// As `Timestamp`, in UTC.
    TimestampTz,
    /// `Int`: the value times 10^`scale`. NaN escapes.
    Decimal {
        /// From 1 to 18.
        precision: u8,
        /// From 0 to `precision`.
        scale: u8,
    },
    /// `Bytes`: the value times 10^`scale`, as a big-endian `i128`. NaN escapes.
    WideDecimal {
        /// From 19 to 38.
        precision: u8,
        /// From 0 to `precision`.
        scale: u8,
    },
    /// `Bytes`: the 16 bytes, in the order written.
    Uuid,
    /// `Bytes`: the bytes themselves.
    Bytea,
    /// `Bytes`: UTF-8. For `text`, `varchar` and `name`.
    Text,
    /// `Bytes`: UTF-8, with its padding. As a key, trailing spaces do not count.
    Char,
    /// `Bytes`: UTF-8. As a key, case does not count.
    Citext {
        /// Folds only A to Z, as a database in the C locale does.
        ascii_only: bool,
    },
    /// `Bytes`: PostgreSQL's text, for every other `numeric`. As a key, compared by value.
    Numeric,
    /// `Bytes`: PostgreSQL's text. As a key, compared by length of time.
    Interval,
    /// `Bytes`: PostgreSQL's text. For `json` and `jsonb`.
    Json,
    /// `Bytes`: PostgreSQL's text, for every other type and for arrays of such types.
    Other,
}

/// The type of a column.
///
/// An array is `Bytes`: its elements one after another. An element that is an `Int` takes
/// [`Kind::width`] little-endian bytes; a uuid or a wide decimal its 16 bytes; any other a
/// little-endian `u32` length and then its bytes. The array escapes if it has several dimensions,
/// does not start at 1, or holds a null or an element that would escape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnType {
    /// The type of the value, or of the array's elements.
    pub kind: Kind,
    /// Whether the column holds arrays.
    pub array: bool,
}

/// Built-in types: the OID, that of its array type, and the kind.
const BUILT_IN: [(u32, u32, Kind); 21] = [
    (16, 1000, Kind::Bool),
    (17, 1001, Kind::Bytea),
    (19, 1003, Kind::Text),
    (20, 1016, Kind::Int8),
    (21, 1005, Kind::Int2),
    (23, 1007, Kind::Int4),
    (25, 1009, Kind::Text),
    (26, 1028, Kind::Oid),
    (114, 199, Kind::Json),
    (700, 1021, Kind::Float4),
    (701, 1022, Kind::Float8),
    (1042, 1014, Kind::Char),
    (1043, 1015, Kind::Text),
    (1082, 1182, Kind::Date),
    (1083, 1183, Kind::Time),
    (1114, 1115, Kind::Timestamp),
    (1184, 1185, Kind::TimestampTz),
    (1186, 1187, Kind::Interval),
    (1700, 1231, Kind::Numeric),
    (2950, 2951, Kind::Uuid),
    (3802, 3807, Kind::Json),
];

impl Kind {
    /// Whether values are [`Cell::Int`].
    #[inline]
    pub fn is_int(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Bool | Int2
                | Int4
                | Int8
                | Oid
                | Float4
                | Float8
                | Date
                | Time
                | Timestamp
                | TimestampTz
                | Decimal { .. }
        )
    }

    /// The bytes that a value takes in an array, if all take the same.
    #[inline]
    pub fn width(self) -> Option<usize> {
        use Kind::*;
        match self {
            Bool => Some(1),
            Int2 => Some(2),
            Int4 | Oid | Float4 | Date => Some(4),
            Int8 | Float8 | Time | Timestamp | TimestampTz | Decimal { .. } => Some(8),
            WideDecimal { .. } | Uuid => Some(16),
            Bytea | Text | Char | Citext { .. } | Numeric | Interval | Json | Other => None,
        }
    }

    /// The least and the greatest [`Cell::Int`] that fit this kind's width.
    #[inline]
    pub fn int_bounds(self) -> (i64, i64) {
        match self {
            Kind::Bool => (0, 1),
            Kind::Int2 => (i16::MIN.into(), i16::MAX.into()),
            Kind::Int4 | Kind::Date => (i32::MIN.into(), i32::MAX.into()),
            Kind::Oid | Kind::Float4 => (0, u32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        }
    }

    /// Whether the canonical form is PostgreSQL's text, which is UTF-8.
    #[inline]
    pub fn is_text(self) -> bool {
        self.width().is_none() && self != Kind::Bytea
    }

    pub(super) fn is_valid(self) -> bool {
        match self {
            Kind::Decimal { precision, scale } => precision <= 18 && scale <= precision,
            Kind::WideDecimal { precision, scale } => precision <= 38 && scale <= precision,
            _ => true,
        }
    }

    fn numeric(typmod: i32) -> Self {
        // A negative scale is stored in 11 bits, so it reads as larger than any precision here.
        let packed = typmod.saturating_sub(4);
        match (u8::try_from(packed >> 16), u8::try_from(packed & 0xffff)) {
            (Ok(precision @ 1..=18), Ok(scale)) if scale <= precision => {
                Kind::Decimal { precision, scale }
            }
            (Ok(precision @ 19..=38), Ok(scale)) if scale <= precision => {
                Kind::WideDecimal { precision, scale }
            }
            _ => Kind::Numeric,
        }
    }
}

impl ColumnType {
    /// The type for a built-in type's OID and modifier. Any other OID gives [`Kind::Other`].
    pub fn of(oid: u32, typmod: i32) -> Self {
        match BUILT_IN.iter().find(|(scalar, array, _)| oid == *scalar || oid == *array) {
            Some(&(_, array, Kind::Numeric)) => {
                Self { kind: Kind::numeric(typmod), array: oid == array }
            }
            Some(&(_, array, kind)) => Self { kind, array: oid == array },
            None => Self::scalar(Kind::Other),
        }
    }

    /// A column of single values.
    pub const fn scalar(kind: Kind) -> Self {
        Self { kind, array: false }
    }

    /// A column of arrays.
    pub const fn array_of(kind: Kind) -> Self {
        Self { kind, array: true }
    }

    /// Whether values are [`Cell::Int`] rather than [`Cell::Bytes`].
    #[inline]
    pub fn is_int(self) -> bool {
        !self.array && self.kind.is_int()
    }

    /// Whether `cell` has a form that a column of this type can hold.
    #[inline]
    pub fn admits(self, cell: Cell<'_>) -> bool {
        match cell {
            Cell::Null | Cell::Text(_) => true,
            Cell::Int(value) => {
                let (least, greatest) = self.kind.int_bounds();
                self.is_int() && (least..=greatest).contains(&value)
            }
            Cell::Bytes(bytes) => match self.kind.width() {
                Some(width) if self.array => bytes.len().is_multiple_of(width),
                Some(width) => !self.kind.is_int() && bytes.len() == width,
                None => true,
            },
        }
    }
}

impl From<Kind> for ColumnType {
    fn from(kind: Kind) -> Self {
        Self::scalar(kind)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Decimal { precision, scale } | Kind::WideDecimal { precision, scale } => {
                write!(f, "numeric({precision},{scale})")
            }
            Kind::Citext { .. } => f.write_str("citext"),
            kind => f.write_str(&format!("{kind:?}").to_lowercase()),
        }?;
        f.write_str(if self.array { "[]" } else { "" })
    }
}

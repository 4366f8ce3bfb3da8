//! Rows into serde types.

use std::fmt::Display;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};

use crate::model::{Cell, ColumnType, Kind};
use crate::{Error, ErrorKind, Result, Row, Value};

impl<'a> Row<'a> {
    /// Reads the row as a struct or a map, by column names, or as a tuple of all its columns.
    ///
    /// `&str` and `&[u8]` fields borrow from the view. Any column can go into a `String`, or into a
    /// type that parses PostgreSQL's text. Numerics can go into floats, arrays into sequences, enums
    /// into enums, and JSON into whatever it describes.
    pub fn deserialize<T: Deserialize<'a>>(&self) -> Result<T> {
        let cells = self.cells().collect::<Result<Vec<_>>>()?;
        let last_read = std::cell::Cell::new(None);
        let values =
            cells.into_iter().zip(self.types()).enumerate().map(|(position, (cell, &ty))| {
                last_read.set(Some(position));
                (self.name_at(position), Typed { cell, ty })
            });
        // An error after the last column is about the row, such as a missing field.
        let values = values.chain(std::iter::from_fn(|| last_read.take().and(None)));
        T::deserialize(Columns(values)).map_err(|Problem(problem)| {
            let column =
                last_read.get().map(|position| format!("column {} of ", self.name_at(position)));
            let (column, wanted) = (column.unwrap_or_default(), std::any::type_name::<T>());
            Error::new(
                ErrorKind::WrongType,
                format!("cannot read {column}{} into {wanted}: {problem}", self.table().name),
            )
        })
    }
}

/// Unlike serde's own messages, these leave the value out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Problem(String);

impl de::Error for Problem {
    /// A type's own message often quotes the value.
    fn custom<T: Display>(_: T) -> Self {
        Self("the field's type refuses the value; a String takes any".to_owned())
    }

    fn missing_field(field: &'static str) -> Self {
        Self(format!("missing field `{field}`"))
    }

    fn unknown_field(column: &str, _: &'static [&'static str]) -> Self {
        Self(format!("unknown field `{column}`"))
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        Self(format!("invalid length {length}, expected {expected}"))
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let hint = if found == Unexpected::Unit { ", and found null; use an Option" } else { "" };
        Self(format!("expected {expected}{hint}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(format!("expected one of {}", expected.join(", ")))
    }
}

struct Columns<I>(I);

impl<'a, I: Iterator<Item = (&'a str, Typed<'a>)>> Deserializer<'a> for Columns<I> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_map(MapDeserializer::new(
            self.0.map(|(name, value)| (BorrowedStrDeserializer::new(name), value)),
        ))
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        SeqDeserializer::new(self.0.map(|(_, value)| value)).deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct tuple_struct map struct enum identifier ignored_any
    }
}

#[derive(Clone, Copy)]
struct Typed<'a> {
    cell: Cell<'a>,
    ty: ColumnType,
}

impl<'a> IntoDeserializer<'a, Problem> for Typed<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Typed<'a> {
    fn read<T: Value>(self) -> Option<T::Output<'a>> {
        T::from_cell(self.cell, self.ty).filter(|_| T::suits(self.ty))
    }

    fn text(self) -> Result<String, Problem> {
        self.read::<String>().ok_or_else(|| Problem("the text is not UTF-8".to_owned()))
    }

    fn number<T: std::str::FromStr>(self) -> Option<T> {
        let numeric =
            matches!(self.ty.kind, Kind::Decimal { .. } | Kind::WideDecimal { .. } | Kind::Numeric);
        numeric.then(|| self.read::<String>()?.parse().ok())?
    }

    /// Hands a JSON column to `read`, and any other to `otherwise`.
    fn json_or<V: Visitor<'a>>(
        self,
        visitor: V,
        read: impl FnOnce(
            &mut serde_json::Deserializer<serde_json::de::SliceRead<'a>>,
            V,
        ) -> serde_json::Result<V::Value>,
        otherwise: impl FnOnce(V) -> Result<V::Value, Problem>,
    ) -> Result<V::Value, Problem> {
        match self.cell {
            Cell::Bytes(json) if self.ty == Kind::Json.into() => {
                read(&mut serde_json::Deserializer::from_slice(json), visitor).map_err(|error| {
                    Problem(format!(
                        "its JSON has another shape at line {}, column {}",
                        error.line(),
                        error.column()
                    ))
                })
            }
            _ => otherwise(visitor),
        }
    }
}

macro_rules! numbers {
    ($($($method:ident)+ => $visit:ident;)*) => {$($(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
            match self.number() {
                Some(number) => visitor.$visit(number),
                None => self.deserialize_any(visitor),
            }
        }
    )+)*};
}

impl<'a> Deserializer<'a> for Typed<'a> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.json_or(
            visitor,
            |json, visitor| json.deserialize_any(visitor),
            |visitor| match (self.cell, self.ty.kind) {
                (Cell::Null, _) => visitor.visit_unit(),
                (Cell::Bytes(array), kind) if self.ty.array => SeqDeserializer::new(
                    kind.elements(array).map(|cell| Self { cell, ty: kind.into() }),
                )
                .deserialize_any(visitor),
                (Cell::Bytes(bytes), Kind::Bytea) => visitor.visit_borrowed_bytes(bytes),
                (Cell::Int(value), Kind::Bool) => visitor.visit_bool(value != 0),
                (Cell::Int(value), Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid) => {
                    visitor.visit_i64(value)
                }
                _ => match self.read::<f64>() {
                    Some(float) => visitor.visit_f64(float),
                    None => self.deserialize_str(visitor),
                },
            },
        )
    }

    numbers! {
        deserialize_f32 deserialize_f64 => visit_f64;
        deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64;
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64;
        deserialize_i128 => visit_i128;
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.read::<Option<&str>>() {
            Some(Some(text)) => visitor.visit_borrowed_str(text),
            _ if self.cell == Cell::Null => visitor.visit_unit(),
            _ => visitor.visit_string(self.text()?),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.cell == Cell::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match (self.cell, self.ty) {
            (Cell::Bytes(bytes), ColumnType { kind: Kind::Bytea | Kind::Uuid, array: false }) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.json_or(
            visitor,
            |json, visitor| json.deserialize_enum(name, variants, visitor),
            |visitor| match self.cell {
                Cell::Null => visitor.visit_unit(),
                _ => visitor.visit_enum(self.text()?.into_deserializer()),
            },
        )
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 u128 char bytes byte_buf unit unit_struct tuple_struct map struct identifier
    }
}

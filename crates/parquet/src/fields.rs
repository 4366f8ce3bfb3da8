//! The Parquet type of each column type.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};
use tablecast::model::{ColumnType, Kind};

/// The type of escaped cells, and of arrays that are stored as text.
pub(crate) const TEXT: ColumnType = ColumnType::scalar(Kind::Text);

/// Definition levels. An array's elements are never null.
pub(crate) const NULL: i16 = 0;
pub(crate) const SCALAR: i16 = 1;
pub(crate) const EMPTY_ARRAY: i16 = 1;
pub(crate) const ELEMENT: i16 = 2;

/// Replaces the first and last byte of an array's text. Files have `[1,2]` where PostgreSQL has
/// `{1,2}`, so that DuckDB can cast it to the lists of the table's other shards.
pub(crate) fn enclose(array: &mut [u8], brackets: &[u8; 2]) {
    if let [first, .., last] = array {
        [*first, *last] = *brackets;
    }
}

/// An optional field. `id` is set on a field of escapes, to the position of their column.
pub(crate) fn field(name: &str, ty: ColumnType, id: Option<i32>) -> Result<TypePtr> {
    if !ty.array {
        return primitive(name, ty.kind, Repetition::OPTIONAL, id);
    }
    let list = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![primitive("element", ty.kind, Repetition::REQUIRED, None)?]);
    let field = Type::group_type_builder(name)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(Some(LogicalType::List))
        .with_fields(vec![Arc::new(list.build()?)]);
    field.build().map(Arc::new)
}

fn primitive(name: &str, kind: Kind, repetition: Repetition, id: Option<i32>) -> Result<TypePtr> {
    use Kind::*;
    use Physical::*;
    let decimal = |precision: u8, scale: u8| LogicalType::decimal(scale.into(), precision.into());
    let (physical, logical) = match kind {
        Bool => (BOOLEAN, None),
        Int2 => (INT32, Some(LogicalType::integer(16, true))),
        Int4 => (INT32, None),
        Int8 => (INT64, None),
        Oid => (INT32, Some(LogicalType::integer(32, false))),
        Float4 => (FLOAT, None),
        Float8 => (DOUBLE, None),
        Date => (INT32, Some(LogicalType::Date)),
        Time => (INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Timestamp => (INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
        TimestampTz => (INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Decimal { precision, scale } => (INT64, Some(decimal(precision, scale))),
        WideDecimal { precision, scale } => (FIXED_LEN_BYTE_ARRAY, Some(decimal(precision, scale))),
        Uuid => (FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        Bytea => (BYTE_ARRAY, None),
        Json => (BYTE_ARRAY, Some(LogicalType::Json)),
        Text | Char | Citext { .. } | Numeric | Interval | Other => {
            (BYTE_ARRAY, Some(LogicalType::String))
        }
    };
    let mut builder = Type::primitive_type_builder(name, physical)
        .with_repetition(repetition)
        .with_logical_type(logical)
        .with_id(id);
    if let Decimal { precision, scale } | WideDecimal { precision, scale } = kind {
        builder = builder.with_precision(precision.into()).with_scale(scale.into());
    }
    if physical == FIXED_LEN_BYTE_ARRAY {
        builder = builder.with_length(16);
    }
    builder.build().map(Arc::new)
}

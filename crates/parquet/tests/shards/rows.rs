//! Schemas and seeded rows.

use fastrand::Rng;
use tablecast::model::{Cell, Column, ColumnSchema, ColumnType, Kind, Schema, TableSchema};

/// A table whose key is its first column.
pub fn schema(types: &[ColumnType]) -> Schema {
    let columns = types
        .iter()
        .enumerate()
        .map(|(position, &ty)| ColumnSchema { name: format!("c{position}"), ty });
    let table = TableSchema {
        name: "t".parse().unwrap(),
        columns: columns.collect(),
        key: vec![0],
        indexes: Vec::new(),
    };
    Schema { tables: vec![table] }
}

/// Every kind, alone and in arrays.
pub fn all_types() -> Vec<ColumnType> {
    use Kind::*;
    let kinds = [
        Bool,
        Int2,
        Int4,
        Int8,
        Oid,
        Float4,
        Float8,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Decimal { precision: 18, scale: 2 },
        WideDecimal { precision: 38, scale: 38 },
        Uuid,
        Bytea,
        Text,
        Char,
        Citext { ascii_only: true },
        Numeric,
        Interval,
        Json,
        Other,
    ];
    [kinds.map(ColumnType::scalar), kinds.map(ColumnType::array_of)].concat()
}

/// Each of these makes other encodings win.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Random,
    Rising,
    FewValues,
}

/// A column in which about `holes` cells of 256 are null or escaped.
pub fn column(ty: ColumnType, rows: usize, pattern: Pattern, holes: u16, rng: &mut Rng) -> Column {
    let mut column = Column::new(ty);
    for row in 0..rows as u64 {
        let number = match pattern {
            Pattern::Random => rng.u64(..),
            Pattern::Rising => row,
            Pattern::FewValues => rng.u64(..5).wrapping_mul(0x9e37_79b9_7f4a_7c15),
        };
        let (mut scratch, mut array) = (Vec::new(), Vec::new());
        let cell = if rng.u16(..256) < holes {
            let texts: [&[u8]; 4] = [b"infinity", b"-infinity", b"NaN", b""];
            rng.choice(texts).filter(|_| rng.bool()).map_or(Cell::Null, Cell::Text)
        } else if ty.array {
            for element in 0..number % 4 {
                let element = value(ty.kind, number.wrapping_add(element), &mut scratch);
                ty.kind.push_element(element, &mut array);
            }
            Cell::Bytes(&array)
        } else {
            value(ty.kind, number, &mut scratch)
        };
        column.push(cell).unwrap();
    }
    column
}

fn value(kind: Kind, number: u64, scratch: &mut Vec<u8>) -> Cell<'_> {
    if kind.is_int() {
        let (least, greatest) = kind.int_bounds();
        let values = i128::from(greatest) - i128::from(least) + 1;
        return Cell::Int((i128::from(least) + i128::from(number) % values) as i64);
    }
    *scratch = match kind.width() {
        Some(_) => u128::from(number).to_be_bytes().into(),
        None if number.is_multiple_of(50) => Vec::new(),
        None => format!("item {}", number >> (number >> 58)).into(),
    };
    Cell::Bytes(scratch)
}

//! Reads a file's fields back into a shard's columns.

mod chunk;
mod lengths;
mod spans;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tablecast::model::{Cell, Column, ColumnSchema, ColumnType, Columns, Values};

use crate::fields::{TEXT, enclose, field};
use crate::{Error, checksum};

const OTHER_COLUMNS: Error = Error::Damaged("it does not have this table's columns");

pub(crate) fn file(
    schemas: &[ColumnSchema],
    file: Bytes,
    mut old: Columns,
) -> Result<Columns, Error> {
    checksum::verify(&file)?;
    let reader = SerializedFileReader::new(file)?;
    let fields = reader.metadata().file_metadata().schema().get_fields();
    if reader.num_row_groups() != 1 || fields.len() < schemas.len() {
        return Err(OTHER_COLUMNS);
    }
    let group = reader.get_row_group(0)?;
    old.columns.truncate(schemas.len());
    let mut old = old.columns.into_iter().map(|column| column.values);
    let mut columns = Vec::with_capacity(schemas.len());
    for (position, (found, ColumnSchema { name, ty })) in fields.iter().zip(schemas).enumerate() {
        columns.push(if *found == field(name, *ty, None)? {
            chunk::read(&*group, position, *ty, old.next())?
        } else if ty.array && *found == field(name, TEXT, None)? {
            parse_arrays(*ty, chunk::read(&*group, position, TEXT, old.next())?)?
        } else {
            return Err(OTHER_COLUMNS);
        });
    }
    for (position, found) in fields.iter().enumerate().skip(schemas.len()) {
        let info = found.get_basic_info();
        let id = info.has_id().then(|| info.id());
        let column = id.and_then(|id| columns.get_mut(usize::try_from(id).ok()?));
        match column {
            Some(column) if *found == field(found.name(), TEXT, id)? => {
                column.escapes = escapes(&chunk::read(&*group, position, TEXT, None)?);
            }
            _ => return Err(OTHER_COLUMNS),
        }
    }
    Ok(Columns { columns })
}

/// Parses each distinct text once, so the arrays share as their texts did.
fn parse_arrays(ty: ColumnType, mut column: Column) -> Result<Column, Error> {
    let Values::Bytes { spans, data } = &mut column.values else {
        unreachable!("text is stored as bytes");
    };
    let (mut parsed, mut arrays, mut scratch) = (HashMap::new(), Vec::new(), Vec::new());
    // No array's text is empty, so those spans are nulls.
    for span in spans.iter_mut().filter(|span| span.len > 0) {
        *span = match parsed.entry(*span) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let mut text = span.of(data).to_vec();
                enclose(&mut text, b"{}");
                let Cell::Bytes(array) = ty.parse(&text, &mut scratch) else {
                    return Err(Error::Damaged("an array's text does not parse"));
                };
                *new.insert(spans::append(&mut arrays, array)?)
            }
        };
    }
    *data = arrays;
    Ok(column)
}

fn escapes(texts: &Column) -> Vec<(usize, Vec<u8>)> {
    (0..texts.len())
        .filter_map(|row| match texts.cell(row) {
            Cell::Bytes(text) => Some((row, text.to_vec())),
            _ => None,
        })
        .collect()
}

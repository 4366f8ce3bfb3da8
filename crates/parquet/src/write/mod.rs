//! Lays a shard's columns out as the fields of a file.

mod choice;
mod chunk;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use tablecast::model::{Cell, Column, ColumnSchema, ColumnType, Columns, Span, Values};

use crate::codec::Names;
use crate::fields::{TEXT, enclose, field};
use crate::{Error, checksum};
use chunk::Source;

/// A column counts as shared when writing each row's value out would take this many times the
/// memory that it has now, and more than `SHARED_FLOOR` bytes.
const SHARED_RATIO: usize = 2;
const SHARED_FLOOR: usize = 1 << 20;

/// A field of the file, and its values.
struct Field<'a> {
    schema: TypePtr,
    ty: ColumnType,
    column: Cow<'a, Column>,
    shared: bool,
}

pub(crate) fn file(columns: &[ColumnSchema], shard: &Columns) -> Result<Vec<u8>, Error> {
    let fields = fields(columns, shard)?;
    let root = Type::group_type_builder("shard")
        .with_fields(fields.iter().map(|field| field.schema.clone()).collect());
    let mut writer =
        SerializedFileWriter::new(Vec::new(), Arc::new(root.build()?), Arc::default())?;
    (writer.write_all(&checksum::PLACEHOLDER)).map_err(|error| Error::Parquet(error.into()))?;
    let leaves = writer.schema_descr().columns().to_vec();
    let mut group = writer.next_row_group()?;
    for (field, leaf) in fields.iter().zip(leaves) {
        let chunk = choice::smallest(&Source::new(leaf, field.ty, &field.column), field.shared)?;
        group.append_column(&chunk.bytes, chunk.summary)?;
    }
    group.close()?;
    let mut file = writer.into_inner()?;
    checksum::seal(&mut file);
    Ok(file)
}

fn fields<'a>(columns: &[ColumnSchema], shard: &'a Columns) -> Result<Vec<Field<'a>>, Error> {
    let fits = |(schema, column): (&ColumnSchema, &Column)| {
        column.len() == shard.len() && schema.ty.is_int() == matches!(column.values, Values::Int(_))
    };
    if columns.len() != shard.columns.len() || !columns.iter().zip(&shard.columns).all(fits) {
        return Err(Error::WrongRow);
    }
    let (mut fields, mut names) = (Vec::new(), Names::default());
    for (schema, column) in columns.iter().zip(&shard.columns) {
        let shared = is_shared(column);
        let (ty, column) = match shared && schema.ty.array {
            true => (TEXT, Cow::Owned(arrays_as_text(schema.ty, column))),
            false => (schema.ty, Cow::Borrowed(column)),
        };
        let schema = field(&names.unique(&schema.name), ty, None)?;
        fields.push(Field { schema, ty, column, shared });
    }
    for (position, (schema, column)) in (0..).zip(columns.iter().zip(&shard.columns)) {
        if !column.escapes.is_empty() {
            let name = names.unique(&format!("{}_text", schema.name));
            let escapes = escapes_as_text(column)?;
            fields.push(Field {
                schema: field(&name, TEXT, Some(position))?,
                ty: TEXT,
                shared: is_shared(&escapes),
                column: Cow::Owned(escapes),
            });
        }
    }
    Ok(fields)
}

fn is_shared(column: &Column) -> bool {
    let Values::Bytes { spans, data } = &column.values else {
        return false;
    };
    let written_out: usize = spans.iter().map(|span| span.len as usize).sum();
    // The spans count too, or a short value in every row would pass for a large saving.
    written_out > SHARED_FLOOR.max(SHARED_RATIO * (data.len() + size_of_val(spans.as_slice())))
}

/// Formats each distinct array once.
fn arrays_as_text(ty: ColumnType, arrays: &Column) -> Column {
    let mut formatted = HashMap::new();
    let (mut spans, mut data) = (Vec::new(), Vec::new());
    let mut column = Column::new(TEXT);
    for row in 0..arrays.len() {
        let Cell::Bytes(array) = arrays.cell(row) else {
            column.nulls.resize(row, false);
            column.nulls.push(true);
            spans.push(Span::default());
            continue;
        };
        spans.push(*formatted.entry(array.as_ptr_range()).or_insert_with(|| {
            let start = data.len() as u32;
            ty.format(Cell::Bytes(array), &mut data);
            enclose(&mut data[start as usize..], b"[]");
            let len = data.len() as u32 - start;
            Span { start, len }
        }));
    }
    column.values = Values::Bytes { spans, data };
    column
}

fn escapes_as_text(escaped: &Column) -> Result<Column, Error> {
    let mut column = Column::new(TEXT);
    for row in 0..escaped.len() {
        column.push(match escaped.cell(row) {
            Cell::Text(text) => Cell::Bytes(text),
            _ => Cell::Null,
        })?;
    }
    Ok(column)
}

//! Decodes one column chunk.

use parquet::basic::Type as Physical;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, DataType, DoubleType, FloatType, Int32Type, Int64Type};
use parquet::file::reader::RowGroupReader;
use tablecast::model::{Cell, Column, ColumnType, Kind, Span, Values};

use super::spans::{self, SpanPages};
use crate::Error;
use crate::fields::{ELEMENT, NULL};

/// Few enough for a batch to stay in the processor's cache.
const BATCH_ROWS: usize = 4096;

/// Reuses the memory of `old`, if that is of the same sort.
pub(super) fn read(
    group: &dyn RowGroupReader,
    position: usize,
    ty: ColumnType,
    old: Option<Values>,
) -> Result<Column, Error> {
    let leaf = group.metadata().column(position).column_descr_ptr();
    let pages = group.get_column_page_reader(position)?;
    let rows = usize::try_from(group.metadata().num_rows()).unwrap_or(0);
    let (old_ints, old_spans, old_data) = match old.filter(|_| !ty.array) {
        Some(Values::Int(values)) if ty.is_int() => (values, Vec::new(), Vec::new()),
        Some(Values::Bytes { spans, data }) if !ty.is_int() => (Vec::new(), spans, data),
        _ => Default::default(),
    };
    let ints = Ints { ty, rows, old: old_ints };
    let column = match leaf.physical_type() {
        Physical::BOOLEAN => ints.read::<BoolType>(ColumnReaderImpl::new(leaf, pages), i64::from),
        Physical::INT32 if ty.kind == Kind::Oid => {
            ints.read::<Int32Type>(ColumnReaderImpl::new(leaf, pages), |oid| (oid as u32).into())
        }
        Physical::INT32 => ints.read::<Int32Type>(ColumnReaderImpl::new(leaf, pages), i64::from),
        Physical::INT64 => ints.read::<Int64Type>(ColumnReaderImpl::new(leaf, pages), i64::from),
        Physical::FLOAT => {
            ints.read::<FloatType>(ColumnReaderImpl::new(leaf, pages), |x| x.to_bits().into())
        }
        Physical::DOUBLE => {
            ints.read::<DoubleType>(ColumnReaderImpl::new(leaf, pages), |x| x.to_bits() as i64)
        }
        _ => {
            let size = group.metadata().column(position).uncompressed_size() as usize;
            // A dictionary's page becomes the data, so that a large one is not held twice.
            let has_dictionary =
                group.metadata().column(position).dictionary_page_offset().is_some();
            let mut data = old_data;
            data.clear();
            if has_dictionary {
                data = Vec::new();
            } else if data.capacity() < size {
                data = Vec::with_capacity(size + size / 32);
            }
            let (reader, data) = SpanPages::reader(&leaf, pages, data)?;
            if ty.array {
                arrays(reader, ty, |span, array| {
                    data.with(|data| {
                        ty.kind.push_element(Cell::Bytes(spans::unpack(span).of(data)), array)
                    });
                })
            } else {
                let (spans, nulls) = scalars(reader, emptied(old_spans, rows), spans::unpack)?;
                let mut data = data.with(std::mem::take);
                data.shrink_to(size.max(data.len()) / 8 * 9);
                Ok(column(ty, Values::Bytes { spans, data }, nulls))
            }
        }
    }?;
    if column.len() != rows {
        return Err(Error::Damaged("its columns differ in length"));
    }
    Ok(column)
}

/// Has room for `length` items, and not much more. Shards of one map are alike, so it seldom moves.
fn emptied<T>(mut old: Vec<T>, length: usize) -> Vec<T> {
    old.clear();
    if !(length..=length + length / 8).contains(&old.capacity()) {
        old.shrink_to(length + length / 32);
        old.reserve_exact(length + length / 32);
    }
    old
}

/// A column whose values or elements are [`Cell::Int`].
struct Ints {
    ty: ColumnType,
    rows: usize,
    old: Vec<i64>,
}

impl Ints {
    fn read<T: DataType<T: Copy>>(
        self,
        reader: ColumnReaderImpl<T>,
        convert: impl Fn(T::T) -> i64,
    ) -> Result<Column, Error> {
        let Self { ty, rows, old } = self;
        if ty.array {
            return arrays(reader, ty, |value, array| {
                ty.kind.push_element(Cell::Int(convert(value)), array);
            });
        }
        let (values, nulls) = scalars(reader, emptied(old, rows), convert)?;
        Ok(column(ty, Values::Int(values), nulls))
    }
}

fn column(ty: ColumnType, values: Values, nulls: Vec<bool>) -> Column {
    let mut column = Column::new(ty);
    (column.values, column.nulls) = (values, nulls);
    column
}

fn scalars<T: DataType<T: Copy>, V: Default>(
    mut reader: ColumnReaderImpl<T>,
    mut values: Vec<V>,
    convert: impl Fn(T::T) -> V,
) -> Result<(Vec<V>, Vec<bool>), Error> {
    let mut nulls = Vec::new();
    let (mut batch, mut definitions) = (Vec::new(), Vec::new());
    while reader.read_records(BATCH_ROWS, Some(&mut definitions), None, &mut batch)?.0 > 0 {
        if batch.len() == definitions.len() {
            values.extend(batch.iter().copied().map(&convert));
        } else {
            nulls.resize(values.len(), false);
            nulls.extend(definitions.iter().map(|&level| level == NULL));
            // Without a branch on the level, which scattered nulls would mispredict.
            let mut next = 0;
            batch.push(T::T::default());
            values.extend(definitions.iter().map(|&level| {
                let value = convert(batch[next]);
                next += usize::from(level != NULL);
                std::hint::select_unpredictable(level == NULL, V::default(), value)
            }));
        }
        batch.clear();
        definitions.clear();
    }
    Ok((values, nulls))
}

fn arrays<T: DataType<T: Copy>>(
    mut reader: ColumnReaderImpl<T>,
    ty: ColumnType,
    push_element: impl Fn(T::T, &mut Vec<u8>),
) -> Result<Column, Error> {
    let (mut spans, mut data, mut nulls) = (Vec::<Span>::new(), Vec::new(), Vec::new());
    let (mut batch, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
    // Arrays can be long, so a batch has fewer rows.
    let rows = BATCH_ROWS / 16;
    while reader.read_records(rows, Some(&mut definitions), Some(&mut repetitions), &mut batch)?.2
        > 0
    {
        let mut elements = batch.drain(..);
        for (definition, repetition) in definitions.drain(..).zip(repetitions.drain(..)) {
            if repetition == 0 {
                spans.push(spans::append(&mut data, &[])?);
                nulls.push(definition == NULL);
            }
            if definition == ELEMENT {
                let (Some(element), Some(span)) = (elements.next(), spans.last_mut()) else {
                    return Err(Error::Damaged("an array's levels are wrong"));
                };
                push_element(element, &mut data);
                *span = spans::since(span.start as usize, &data)?;
            }
        }
    }
    Ok(column(ty, Values::Bytes { spans, data }, nulls))
}

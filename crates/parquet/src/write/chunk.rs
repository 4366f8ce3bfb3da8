//! Encodes rows of one column as a Parquet column chunk.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriter, ColumnWriterImpl, get_column_writer,
};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use tablecast::model::{Cell, Column, ColumnType, Kind, Values};

use crate::Error;
use crate::fields::{ELEMENT, EMPTY_ARRAY, NULL, SCALAR};

const ZSTD_LEVEL: i32 = 3;
/// The library's default of 20,000 gives zstd too little to learn from.
const PAGE_ROWS: usize = 128 << 10;
const BATCH_VALUES: usize = 4096;

pub(super) struct Chunk {
    pub bytes: Bytes,
    pub summary: ColumnCloseResult,
}

pub(super) struct Source<'a> {
    pub leaf: ColumnDescPtr,
    pub ty: ColumnType,
    pub column: &'a Column,
    /// A copy of the column's bytes, since the library takes values as slices of a `Bytes`.
    copy: Bytes,
    original: &'a [u8],
}

impl<'a> Source<'a> {
    pub fn new(leaf: ColumnDescPtr, ty: ColumnType, column: &'a Column) -> Self {
        let original = match &column.values {
            Values::Bytes { data, .. } if !ty.kind.is_int() => data.as_slice(),
            _ => &[],
        };
        let copy = Bytes::copy_from_slice(original);
        Self { leaf, ty, column, copy, original }
    }

    pub fn encode(&self, rows: Range<usize>, encoding: Encoding) -> Result<Chunk, Error> {
        let mut sink = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut sink));
        let int = |cell| match cell {
            Cell::Int(value) => value,
            _ => unreachable!("the column's type admits the cell"),
        };
        let summary = match get_column_writer(self.leaf.clone(), properties(encoding)?, pages) {
            ColumnWriter::BoolColumnWriter(to) => self.write(to, rows, |cell| int(cell) != 0),
            ColumnWriter::Int32ColumnWriter(to) => self.write(to, rows, |cell| int(cell) as i32),
            ColumnWriter::Int64ColumnWriter(to) => self.write(to, rows, int),
            ColumnWriter::FloatColumnWriter(to) => {
                self.write(to, rows, |cell| f32::from_bits(int(cell) as u32))
            }
            ColumnWriter::DoubleColumnWriter(to) => {
                self.write(to, rows, |cell| f64::from_bits(int(cell) as u64))
            }
            ColumnWriter::ByteArrayColumnWriter(to) => {
                self.write(to, rows, |cell| self.bytes(cell))
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                self.write(to, rows, |cell| self.bytes(cell).into())
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no type is stored as INT96"),
        }?;
        let bytes = sink.into_inner()?.into();
        Ok(Chunk { bytes, summary })
    }

    fn write<T: DataType>(
        &self,
        mut writer: ColumnWriterImpl<'_, T>,
        rows: Range<usize>,
        convert: impl Fn(Cell<'a>) -> T::T,
    ) -> Result<ColumnCloseResult, Error> {
        if let Values::Int(ints) = &self.column.values
            && !self.column.has_exceptions()
        {
            let (least, greatest) = self.ty.kind.int_bounds();
            for ints in ints[rows].chunks(BATCH_VALUES) {
                if !ints.iter().all(|int| (least..=greatest).contains(int)) {
                    return Err(Error::WrongRow);
                }
                let values: Vec<_> = ints.iter().map(|&int| convert(Cell::Int(int))).collect();
                writer.write_batch(&values, Some(&[SCALAR; BATCH_VALUES][..ints.len()]), None)?;
            }
            return Ok(writer.close()?);
        }
        let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows.clone() {
            match self.stored_cell(row) {
                cell if !self.ty.admits(cell) => return Err(Error::WrongRow),
                Cell::Bytes(array) if self.ty.array => {
                    let before = values.len();
                    values.extend(self.ty.kind.elements(array).map(&convert));
                    let length = values.len() - before;
                    definitions.push(if length == 0 { EMPTY_ARRAY } else { ELEMENT });
                    repetitions.push(0);
                    definitions.extend((1..length).map(|_| ELEMENT));
                    repetitions.extend((1..length).map(|_| 1));
                }
                Cell::Null | Cell::Text(_) => {
                    definitions.push(NULL);
                    repetitions.push(0);
                }
                cell => {
                    values.push(convert(cell));
                    definitions.push(SCALAR);
                }
            }
            if definitions.len() >= BATCH_VALUES || row + 1 == rows.end {
                let levels = self.ty.array.then_some(repetitions.as_slice());
                writer.write_batch(&values, Some(&definitions), levels)?;
                values.clear();
                definitions.clear();
                repetitions.clear();
            }
        }
        Ok(writer.close()?)
    }

    /// An infinite date or time is also stored as the extreme value that DuckDB reads as infinite.
    #[inline]
    fn stored_cell(&self, row: usize) -> Cell<'a> {
        let cell = self.column.cell(row);
        let sign = match cell {
            Cell::Text(b"infinity") if !self.ty.array => 1,
            Cell::Text(b"-infinity") if !self.ty.array => -1,
            _ => return cell,
        };
        match self.ty.kind {
            Kind::Date | Kind::Timestamp | Kind::TimestampTz => {
                Cell::Int(sign * self.ty.kind.int_bounds().1)
            }
            _ => cell,
        }
    }

    fn bytes(&self, cell: Cell<'_>) -> ByteArray {
        let Cell::Bytes(bytes) = cell else {
            unreachable!("the column's type admits the cell");
        };
        let start = bytes.as_ptr().addr() - self.original.as_ptr().addr();
        self.copy.slice(start..start + bytes.len()).into()
    }
}

fn properties(encoding: Encoding) -> Result<Arc<WriterProperties>, Error> {
    let builder = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let builder = match encoding {
        Encoding::RLE_DICTIONARY => builder.set_dictionary_page_size_limit(usize::MAX),
        other => builder.set_dictionary_enabled(false).set_encoding(other),
    };
    Ok(Arc::new(builder.build()))
}

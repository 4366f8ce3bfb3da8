//! Putting changed rows into the format of their base, so that a compaction can copy all the others
//! as bytes.

use std::ops::Range;

use tablecast::Row;
use tablecast::format::base::Base;
use tablecast::format::fields::{Bits, Field, NULL};
use tablecast::format::{Checked, Damaged};
use tablecast::model::Cell;

use crate::base::{Body, Shape};
use crate::plan::ByValue;
use crate::sink::Sink;

/// The rows of a new base with the fields and the heap of an old one.
pub(crate) struct Refit<'a> {
    base: &'a Base,
    /// The old base, from its first row to its heap's end.
    old: &'a [u8],
    /// The columns with their fields; the inline ones in the order of their bytes in a row.
    fields: Vec<(usize, Field)>,
    /// The bytes of a row's packed numbers.
    packed: usize,
    /// For each column, the references to the heap in the old rows before an offset.
    references: Vec<(ByValue<'a>, u32)>,
    /// The changed rows, one after another.
    changed: Vec<u8>,
    /// All rows but the last run: unchanged ones in `old`, and then one in `changed`.
    pieces: Vec<(Range<usize>, Range<usize>)>,
    run: Range<usize>,
    /// The offset of each row, and then that of the end.
    pub(crate) offsets: Vec<u32>,
}

impl<'a> Refit<'a> {
    /// `None` for a base with a large heap, which would keep values that no row needs any more.
    pub(crate) fn new(base: &'a Base) -> Checked<Option<Self>> {
        let header = &base.header;
        if header.rows == 0 || header.heap_bytes > u64::from(header.row_bytes / 16) {
            return Ok(None);
        }
        let first = base.row(0)?;
        let mut fields: Vec<_> =
            (0..header.columns.into()).map(|column| (column, *first.field(column).0)).collect();
        // Constant ends come first, and the others took their bits in order.
        fields.sort_by_key(|(_, Field { value, start, .. })| {
            let place = (value.mask != 0, value.byte, value.shift);
            (place, value.bias, start.bias)
        });
        let packed = fields
            .iter()
            .find(|(_, field)| field.storage == Field::INLINE)
            .map_or(header.length, |(_, field)| field.start);
        let mut offsets = Vec::with_capacity(header.rows as usize + 1);
        offsets.push(0);
        Ok(Some(Self {
            base,
            old: first.field(0).1,
            packed: packed.bias as usize,
            references: vec![Default::default(); fields.len()],
            fields,
            changed: Vec::new(),
            pieces: Vec::new(),
            run: 0..0,
            offsets,
        }))
    }

    /// Adds the next rows. Returns false if one does not fit the format; then this is of no more use.
    pub(crate) fn extend(&mut self, rows: &[Row<'_>]) -> Checked<bool> {
        let mut end = self.row_bytes();
        for row in rows {
            let bytes = row.field(0).1;
            if bytes.as_ptr_range().end == self.old.as_ptr_range().end {
                let start = self.old.len() - bytes.len();
                let length = self.base.header.length.read(bytes)? as usize;
                if length > bytes.len() {
                    return Err(Damaged);
                }
                if start != self.run.end {
                    self.end_run(0..0, start);
                }
                self.run.end += length;
                end += length;
            } else {
                let start = self.changed.len();
                if !self.encode(row)? {
                    return Ok(false);
                }
                self.end_run(start..self.changed.len(), 0);
                end += self.changed.len() - start;
            }
            self.offsets.push(end as u32);
        }
        Ok(true)
    }

    fn end_run(&mut self, changed: Range<usize>, next: usize) {
        let run = std::mem::replace(&mut self.run, next..next);
        if !run.is_empty() || !changed.is_empty() {
            self.pieces.push((run, changed));
        }
    }

    /// Appends a row to `changed`, and returns whether it fits.
    fn encode(&mut self, row: &Row<'_>) -> Checked<bool> {
        let start = self.changed.len();
        let mut end = self.packed;
        self.changed.resize(start + end + 8, 0);
        for &(column, field) in &self.fields {
            let (bits, number) = match row.read(column)? {
                Cell::Null => (&field.flags, NULL),
                Cell::Int(value) => (&field.value, value),
                Cell::Bytes(value) if field.storage == Field::INLINE => {
                    self.changed.truncate(start + end);
                    self.changed.extend_from_slice(value);
                    self.changed.extend_from_slice(&[0; 8]);
                    end += value.len();
                    (&field.flags, 0)
                }
                Cell::Bytes(value) => {
                    match find_reference(self.base, column, value, &mut self.references[column])? {
                        Some(reference) => (&field.start, reference.into()),
                        None => return Ok(false),
                    }
                }
                Cell::Text(_) => return Ok(false),
            };
            let bytes = &mut self.changed[start..];
            if !store(bits, bytes, number)
                || (field.storage == Field::INLINE && !store(&field.value, bytes, end as i64))
            {
                return Ok(false);
            }
        }
        self.changed.truncate(start + end);
        Ok(true)
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    /// The bytes of the rows' values that are not numbers.
    pub(crate) fn value_bytes(&self) -> usize {
        (self.row_bytes() + self.base.header.heap_bytes as usize)
            .saturating_sub(self.packed * (self.offsets.len() - 1))
    }
}

impl Body for Refit<'_> {
    fn shape(&self) -> Shape {
        let mut fields = vec![Field::default(); self.fields.len()];
        for &(column, field) in &self.fields {
            fields[column] = field;
        }
        Shape {
            fields,
            length: self.base.header.length,
            heap_bytes: self.base.header.heap_bytes as usize,
        }
    }

    fn write_rows(&self, _: &[u32], sink: &mut Sink<'_>) -> std::io::Result<()> {
        for (run, changed) in &self.pieces {
            sink.append(&self.old[run.clone()])?;
            sink.append(&self.changed[changed.clone()])?;
        }
        sink.append(&self.old[self.run.clone()])
    }

    fn write_heap(&self, at: usize, sink: &mut Sink<'_>) -> std::io::Result<()> {
        let size = self.base.header.heap_bytes as usize;
        sink.put(at, &self.old[self.old.len() - size..])
    }
}

/// Sets a number in a row, and returns whether its bits can hold it.
#[inline(always)]
fn store(bits: &Bits, row: &mut [u8], number: i64) -> bool {
    if bits.mask != 0 {
        bits.write(row, number);
    }
    number.wrapping_sub(bits.bias) as u64 <= bits.mask
}

/// Looks for a row of the base that has this value in the heap, reading no row twice.
fn find_reference<'a>(
    base: &'a Base,
    column: usize,
    value: &[u8],
    (known, offset): &mut (ByValue<'a>, u32),
) -> Checked<Option<u32>> {
    let mut found = known.get(value).copied();
    while found.is_none() && *offset < base.end() {
        let (row, next) = base.step(*offset)?;
        let (field, bytes) = row.field(column);
        if let Cell::Bytes(stored) = field.cell(bytes)? {
            let reference = field.start.read(bytes)? as u32;
            known.insert(stored, reference);
            found = (stored == value).then_some(reference);
        }
        *offset = next;
    }
    Ok(found)
}

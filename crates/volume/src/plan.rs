//! Choosing the narrowest format for the rows of one base.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

use tablecast::format::fields::{Bits, ESCAPED, Field, NULL};
use tablecast::format::hash::mix;
use tablecast::model::{Cell, Column, ColumnType, Columns, Span, Values};
use xxhash_rust::xxh3::xxh3_64;

/// A column with a longer value goes to the heap, which keeps rows close together.
const LONGEST_INLINE: usize = 1024;
const SAMPLES: usize = 1024;

/// How some rows will be stored.
pub(crate) struct Plan<'a> {
    pub(crate) columns: Vec<ColumnPlan<'a>>,
    /// The inline columns, in the order of their bytes in a row.
    pub(crate) inline: Vec<usize>,
    /// The bytes of a row's packed numbers.
    pub(crate) packed: usize,
    pub(crate) length: Bits,
    pub(crate) row_bytes: usize,
    pub(crate) heap: Heap<'a>,
}

/// How one column will be stored. The slices and vectors have an item for each row, or none.
#[derive(Default)]
pub(crate) struct ColumnPlan<'a> {
    pub(crate) field: Field,
    pub(crate) flags: Vec<u8>,
    pub(crate) ints: &'a [i64],
    pub(crate) spans: &'a [Span],
    pub(crate) data: &'a [u8],
    /// Positions in the heap.
    pub(crate) entries: Vec<u32>,
    /// Of the integers, or of the inline values' lengths.
    bounds: Bounds,
    /// The part of the heap that `entries` count from, and their bounds.
    heap_start: usize,
    entry_bounds: Bounds,
}

impl ColumnPlan<'_> {
    /// The reference to an entry in a heap of `heap_size` bytes.
    #[inline]
    pub(crate) fn reference(&self, entry: u32, heap_size: usize) -> i64 {
        (heap_size - self.heap_start) as i64 - i64::from(entry)
    }
}

#[derive(Clone, Copy, Default)]
struct Bounds {
    least: i64,
    greatest: i64,
}

impl Bounds {
    fn of(values: impl Iterator<Item = i64>) -> Self {
        let (least, greatest) = values.fold((i64::MAX, i64::MIN), |(least, greatest), value| {
            (least.min(value), greatest.max(value))
        });
        if least > greatest { Self::default() } else { Self { least, greatest } }
    }
}

/// The values that are stored outside the rows, each with its position.
#[derive(Default)]
pub(crate) struct Heap<'a> {
    pub(crate) values: Vec<(usize, &'a [u8])>,
    pub(crate) size: usize,
}

/// Hashes a byte slice in one call.
#[derive(Default)]
pub(crate) struct SliceHasher(u64);

impl Hasher for SliceHasher {
    fn write_usize(&mut self, _length: usize) {}

    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64(bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(crate) type ByValue<'a> = HashMap<&'a [u8], u32, BuildHasherDefault<SliceHasher>>;

impl<'a> Plan<'a> {
    pub(crate) fn new(types: &[ColumnType], source: &'a Columns, rows: Range<usize>) -> Self {
        let mut heap = Heap::default();
        let plan = |(column, ty): (&'a Column, &ColumnType)| {
            ColumnPlan::new(column, *ty, rows.clone(), &mut heap)
        };
        let mut columns: Vec<_> = source.columns.iter().zip(types).map(plan).collect();
        heap.size = heap.size.next_multiple_of(8);

        // Values of one length go first, where their offsets are constants.
        let mut inline: Vec<_> = (0..columns.len())
            .filter(|&column| columns[column].field.storage == Field::INLINE)
            .collect();
        inline
            .sort_by_key(|&column| columns[column].bounds.least != columns[column].bounds.greatest);
        let (mut next, mut end) = (0, Bounds::default());
        for &column in &inline {
            let column = &mut columns[column];
            end = Bounds {
                least: end.least + column.bounds.least,
                greatest: end.greatest + column.bounds.greatest,
            };
            column.field.value = Bits::allocate(&mut next, end.least, end.greatest);
        }
        for column in &mut columns {
            column.field.flags = Bits::allocate(
                &mut next,
                0,
                column.flags.iter().copied().max().unwrap_or(0).into(),
            );
            if column.field.storage == Field::INT {
                column.field.value =
                    Bits::allocate(&mut next, column.bounds.least, column.bounds.greatest);
            }
            if !column.entries.is_empty() {
                let reference = |entry: i64| column.reference(entry as u32, heap.size);
                column.field.start = Bits::allocate(
                    &mut next,
                    reference(column.entry_bounds.greatest),
                    reference(column.entry_bounds.least),
                );
            }
        }

        // A row is known by its offset, so none may be empty.
        let packed = next.div_ceil(8).max(usize::from(end.least == 0));
        let mut length = Bits { bias: packed as i64, ..Bits::default() };
        let mut row_bytes = packed * rows.len();
        for &column in &inline {
            let column = &mut columns[column];
            column.field.value.bias += packed as i64;
            column.field.start = std::mem::replace(&mut length, column.field.value);
            row_bytes += column.spans.iter().map(|span| span.len as usize).sum::<usize>();
        }
        Self { columns, inline, packed, length, row_bytes, heap }
    }
}

impl<'a> ColumnPlan<'a> {
    fn new(column: &'a Column, ty: ColumnType, rows: Range<usize>, heap: &mut Heap<'a>) -> Self {
        let mut plan =
            Self { flags: flags(column, &rows), heap_start: heap.size, ..Self::default() };
        let escapes = plan.flags.contains(&(ESCAPED as u8));
        match &column.values {
            Values::Int(values) => {
                plan.ints = &values[rows.clone()];
                plan.field.storage = Field::INT;
                plan.bounds = match &plan.flags[..] {
                    [] => Bounds::of(plan.ints.iter().copied()),
                    flags => Bounds::of(
                        plan.ints
                            .iter()
                            .zip(flags)
                            .filter(|(_, flags)| **flags == 0)
                            .map(|(value, _)| *value),
                    ),
                };
            }
            Values::Bytes { spans, data } => {
                (plan.spans, plan.data) = (&spans[rows.clone()], data);
                plan.bounds = Bounds::of(plan.spans.iter().map(|span| span.len.into()));
                let apart = ty.array
                    || escapes
                    || plan.bounds.greatest as usize > LONGEST_INLINE
                    || plan.repeats();
                plan.field.storage = if apart { Field::HEAP } else { Field::INLINE };
            }
        }
        if escapes || plan.field.storage == Field::HEAP {
            plan.fill_heap(column, rows, if ty.array { 8 } else { 1 }, heap);
        }
        plan
    }

    /// Whether a sample says that storing each value once is worth a second cache miss. Values that
    /// turn up once in a sample stand for all those that it missed.
    fn repeats(&self) -> bool {
        let mut counts = ByValue::default();
        let (mut samples, mut bytes) = (0, 0);
        for span in self
            .spans
            .iter()
            .step_by(self.spans.len().div_ceil(SAMPLES).max(1))
            .filter(|span| span.len > 0)
        {
            *counts.entry(span.of(self.data)).or_default() += 1;
            (samples, bytes) = (samples + 1, bytes + span.len as usize);
        }
        let singles = counts.values().filter(|&&count| count == 1).count();
        singles < samples
            && (bytes >= 64 * samples || (bytes >= 2 * samples && singles <= samples / 10))
    }

    fn fill_heap(
        &mut self,
        column: &'a Column,
        rows: Range<usize>,
        alignment: usize,
        heap: &mut Heap<'a>,
    ) {
        let mut known = ByValue::default();
        let first = (heap.size + 4).next_multiple_of(alignment) - 4;
        self.heap_start = first;
        let mut last = 0;
        let mut entry_for = |value: &'a [u8]| {
            *known.entry(value).or_insert_with(|| {
                let position = (heap.size + 4).next_multiple_of(alignment) - 4;
                heap.values.push((position, value));
                heap.size = position + 4 + value.len();
                last = u32::try_from(position - first)
                    .expect("a shard's column is smaller than 4 GiB");
                last
            })
        };
        if column.escapes.is_empty() {
            // Equal values mostly come as one span, from a dictionary or from the old heap.
            let mut recent = [None; 256];
            let entry = |(row, span): (usize, &Span)| match &mut recent
                [(mix(span.start.into()) >> 56) as usize]
            {
                _ if self.flags.get(row).is_some_and(|flags| *flags != 0) => 0,
                Some((known, entry)) if known == span => *entry,
                slot => slot.insert((*span, entry_for(span.of(self.data)))).1,
            };
            self.entries = self.spans.iter().enumerate().map(entry).collect();
        } else {
            let entry = |row| match column.cell(row) {
                Cell::Bytes(value) | Cell::Text(value) => entry_for(value),
                Cell::Null | Cell::Int(_) => 0,
            };
            self.entries = rows.map(entry).collect();
        }
        self.entry_bounds = Bounds { least: 0, greatest: last.into() };
        heap.size = heap.size.max(first);
    }
}

/// Each row's flags, or nothing if all are zero.
fn flags(column: &Column, rows: &Range<usize>) -> Vec<u8> {
    let nulls = &column.nulls[rows.start.min(column.nulls.len())..rows.end.min(column.nulls.len())];
    let mut escapes =
        column.escapes.iter().map(|(row, _)| *row).filter(|row| rows.contains(row)).peekable();
    if !nulls.contains(&true) && escapes.peek().is_none() {
        return Vec::new();
    }
    let mut flags: Vec<_> = nulls.iter().map(|&null| u8::from(null) * NULL as u8).collect();
    flags.resize(rows.len(), 0);
    escapes.for_each(|row| flags[row - rows.start] = ESCAPED as u8);
    flags
}

//! From columns to the bytes of rows.

use tablecast::format::fields::Bits;

use crate::plan::{ColumnPlan, Plan};

/// Rows are made a block at a time, so that the block stays in the cache.
pub(crate) const BLOCK: usize = 256;
/// Short values are copied as this many bytes, which is quicker than by their exact length.
const STRIDE: usize = 32;

pub(crate) struct Packer<'p> {
    plan: &'p Plan<'p>,
    inline: Vec<&'p ColumnPlan<'p>>,
    /// Each word of the packed numbers, for each row of the block. Filling these a column at a time
    /// is vectorized.
    words: Vec<[u64; BLOCK]>,
    bytes: Vec<u8>,
}

impl<'p> Packer<'p> {
    pub(crate) fn new(plan: &'p Plan<'p>) -> Self {
        Self {
            plan,
            inline: plan.inline.iter().map(|&column| &plan.columns[column]).collect(),
            words: vec![[0; BLOCK]; plan.packed.div_ceil(8)],
            bytes: Vec::new(),
        }
    }

    /// The bytes of the rows from `first` on that `offsets` delimit.
    pub(crate) fn pack(&mut self, first: usize, offsets: &[u32]) -> &[u8] {
        let count = offsets.len() - 1;
        self.pack_numbers(first, count);
        let size = (offsets[count] - offsets[0]) as usize;
        if self.bytes.len() < size + STRIDE {
            self.bytes.resize(size + STRIDE, 0);
        }
        let (bytes, words, packed) = (&mut self.bytes[..], &self.words[..], self.plan.packed);
        let inline: Vec<_> =
            self.inline.iter().map(|column| (&column.spans[first..], column.data)).collect();
        // A dictionary's values lie far apart. Reading them first lets their cache misses overlap.
        for &(spans, data) in &inline {
            let byte = |at: u32| data.get(at as usize).copied().unwrap_or(0);
            let ends =
                spans[..count].iter().map(|span| byte(span.start) ^ byte(span.start + span.len));
            std::hint::black_box(ends.fold(0, |all, byte| all ^ byte));
        }
        // Each store may spill over what comes next, so they go from front to back.
        let mut end = 0;
        for row in 0..count.min(BLOCK) {
            for (word, at) in words.iter().zip((end..).step_by(8)) {
                bytes[at..at + 8].copy_from_slice(&word[row].to_le_bytes());
            }
            end += packed;
            for &(spans, data) in &inline {
                let (start, len) = (spans[row].start as usize, spans[row].len as usize);
                match data.get(start..start + STRIDE) {
                    Some(value) if len <= STRIDE => bytes[end..end + STRIDE].copy_from_slice(value),
                    _ => copy_exactly(&mut bytes[end..end + len], &data[start..start + len]),
                }
                end += len;
            }
        }
        &bytes[..size]
    }

    fn pack_numbers(&mut self, first: usize, count: usize) {
        fn part<T>(all: &[T], first: usize, count: usize) -> &[T] {
            all.get(first..first + count).unwrap_or_default()
        }
        let (plan, words) = (self.plan, &mut self.words[..]);
        words.as_flattened_mut().fill(0);
        let mut ends = [plan.packed as u32; BLOCK];
        for column in &self.inline {
            let spans = part(column.spans, first, count);
            ends.iter_mut().zip(spans).for_each(|(end, span)| *end += span.len);
            set(words, column.field.value, &ends[..count], i64::from);
        }
        for column in &plan.columns {
            set(words, column.field.flags, part(&column.flags, first, count), i64::from);
            set(words, column.field.value, part(column.ints, first, count), i64::from);
            set(words, column.field.start, part(&column.entries, first, count), |entry| {
                column.reference(entry, plan.heap.size)
            });
        }
    }
}

/// Apart, or the compiler would make one call to `memcpy` of this and the copy of a stride.
#[inline(never)]
fn copy_exactly(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// Does what [`Bits::write`] does, for each row.
fn set<T: Copy>(words: &mut [[u64; BLOCK]], bits: Bits, items: &[T], number: impl Fn(T) -> i64) {
    if bits.mask == 0 {
        return;
    }
    let at = bits.byte as usize * 8 + bits.shift as usize;
    let (word, shift) = (at / 64, at as u32 % 64);
    let values = items.iter().map(|&item| number(item).wrapping_sub(bits.bias) as u64 & bits.mask);
    words[word].iter_mut().zip(values.clone()).for_each(|(word, value)| *word |= value << shift);
    if bits.mask.leading_zeros() < shift {
        let high = words[word + 1].iter_mut().zip(values);
        high.for_each(|(word, value)| *word |= value >> (64 - shift));
    }
}

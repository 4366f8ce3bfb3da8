//! Chooses a column's encoding, by trying each on a sample.

use std::collections::HashMap;
use std::ops::Range;

use parquet::basic::Encoding::{self, *};
use parquet::basic::Type as Physical;
use tablecast::model::{Cell, Values};

use super::chunk::{Chunk, Source};
use crate::Error;

/// A sample is this part of the rows, but no fewer than the least.
const SAMPLE_DIVISOR: usize = 48;
const LEAST_SAMPLE_ROWS: usize = 1024;
/// An encoding must save this part of the size to beat one that decodes faster.
const LEAST_SAVING: f64 = 0.02;

/// From the fastest to decode to the slowest.
fn candidates(physical: Physical) -> &'static [Encoding] {
    match physical {
        Physical::BOOLEAN => &[PLAIN, RLE],
        Physical::INT32 | Physical::INT64 => &[
            DELTA_BINARY_PACKED,
            RLE_DICTIONARY,
            BYTE_STREAM_SPLIT,
            PLAIN,
        ],
        Physical::FLOAT | Physical::DOUBLE => &[RLE_DICTIONARY, BYTE_STREAM_SPLIT, PLAIN],
        Physical::BYTE_ARRAY => &[
            RLE_DICTIONARY,
            DELTA_LENGTH_BYTE_ARRAY,
            PLAIN,
            DELTA_BYTE_ARRAY,
        ],
        _ => &[RLE_DICTIONARY, PLAIN, DELTA_BYTE_ARRAY],
    }
}

/// A `shared` column takes a dictionary, as only that keeps its values shared when it is read.
pub(super) fn smallest(source: &Source<'_>, shared: bool) -> Result<Chunk, Error> {
    let all = 0..source.column.len();
    if shared {
        return source.encode(all, RLE_DICTIONARY);
    }
    let sample = sample(source);
    let scale = all.len() as f64 / sample.len().max(1) as f64;
    let mut best: Option<(f64, Encoding, Chunk)> = None;
    for &encoding in candidates(source.leaf.physical_type()) {
        let chunk = source.encode(sample.clone(), encoding)?;
        let size = match encoding {
            RLE_DICTIONARY if sample != all => {
                dictionary_size(source, sample.clone(), &chunk, scale)
            }
            _ => chunk.bytes.len() as f64 * scale,
        };
        if best
            .as_ref()
            .is_none_or(|(least, ..)| size < least * (1.0 - LEAST_SAVING))
        {
            best = Some((size, encoding, chunk));
        }
    }
    match best.expect("every type has a candidate") {
        (_, _, chunk) if sample == all => Ok(chunk),
        (_, encoding, _) => source.encode(all, encoding),
    }
}

/// Adjacent rows, because delta encodings gain from neighbours. They start at a value, in case the
/// column is mostly null.
fn sample(source: &Source<'_>) -> Range<usize> {
    let rows = source.column.len();
    let long_values =
        matches!(&source.column.values, Values::Bytes { data, .. } if data.len() > rows * 1024);
    let least = if long_values { 64 } else { LEAST_SAMPLE_ROWS };
    let length = (rows / SAMPLE_DIVISOR).max(least).min(rows);
    let start = (rows / 2..rows)
        .chain(0..rows / 2)
        .find(|&row| source.column.cell(row) != Cell::Null)
        .map_or(0, |row| row.min(rows - length));
    start..start + length
}

/// A dictionary does not grow in step with the rows, so its size in a sample misleads. The Chao1
/// estimator tells from the values seen once and twice how many have not been seen at all.
fn dictionary_size(source: &Source<'_>, sample: Range<usize>, chunk: &Chunk, scale: f64) -> f64 {
    let mut counts: HashMap<Cell<'_>, u32> = HashMap::with_capacity(sample.len());
    let sampled = sample.len() as f64;
    let mut count = |cell| *counts.entry(cell).or_default() += 1;
    for row in sample {
        match source.column.cell(row) {
            Cell::Bytes(array) if source.ty.array => {
                source.ty.kind.elements(array).for_each(&mut count)
            }
            cell => count(cell),
        }
    }
    let seen = counts.len().max(2) as f64;
    let seen_just = |times| counts.values().filter(|&&count| count == times).count() as f64;
    let (once, twice) = (seen_just(1), seen_just(2));
    let unseen = once * (once - 1.0).max(0.0) / (2.0 * (twice + 1.0));
    // In a column that is sorted or clustered, other rows have other values however these repeat.
    let others = (0..source.column.len()).step_by(source.column.len().div_ceil(256));
    let is_new = |row| !counts.contains_key(&source.column.cell(row));
    let clustered = !source.ty.array
        && others.clone().filter(|&row| is_new(row)).count() as f64 / others.count() as f64
            > once / sampled + 0.25;
    let distinct = match clustered {
        true => seen * scale,
        false => seen + unseen.min(once * (scale - 1.0)),
    };

    let dictionary = chunk.summary.metadata.data_page_offset() as f64;
    let indexes = chunk.bytes.len() as f64 - dictionary;
    dictionary * distinct / seen + indexes * scale * distinct.log2() / seen.log2()
}

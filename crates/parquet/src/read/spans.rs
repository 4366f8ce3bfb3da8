//! Reads a column of byte strings as a column of spans.
//!
//! The library gives each string a reference count, and for some encodings an allocation, which
//! costs more than decompressing it. So a page's strings go into one buffer here, and the library
//! gets a page of 64-bit spans in its place. It still decodes the levels and dictionary indexes.

use std::sync::{Arc, Mutex, PoisonError};

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int64Type;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescriptor, Type};
use tablecast::model::Span;

use super::lengths;

/// The buffer that the spans point into. The library owns the pages, so it has to be shared.
#[derive(Clone)]
pub(super) struct Data(Arc<Mutex<Vec<u8>>>);

impl Data {
    pub fn with<T>(&self, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(super) struct SpanPages {
    pages: Box<dyn PageReader>,
    /// The length of every string, if it is fixed.
    width: Option<u32>,
    data: Data,
}

impl SpanPages {
    /// A reader of values for [`unpack`]. `data` is an empty buffer to fill.
    pub fn reader(
        leaf: &ColumnDescriptor,
        pages: Box<dyn PageReader>,
        data: Vec<u8>,
    ) -> Result<(ColumnReaderImpl<Int64Type>, Data)> {
        let data = Data(Arc::new(Mutex::new(data)));
        let fixed = leaf.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY;
        let pages =
            Self { pages, width: fixed.then(|| leaf.type_length() as u32), data: data.clone() };
        let as_spans = ColumnDescriptor::new(
            Arc::new(Type::primitive_type_builder("span", Physical::INT64).build()?),
            leaf.max_def_level(),
            leaf.max_rep_level(),
            leaf.path().clone(),
        );
        Ok((ColumnReaderImpl::new(as_spans.into(), Box::new(pages)), data))
    }

    /// Moves `count` strings into the buffer, and appends their spans to `page`.
    fn convert(
        &self,
        encoding: Encoding,
        strings: &[u8],
        count: u32,
        page: &mut Vec<u8>,
    ) -> Result<()> {
        let count = count as usize;
        let start = page.len();
        page.resize(start + count * size_of::<i64>(), 0);
        let mut places = page[start..].as_chunks_mut().0.iter_mut();
        let emit = move |span| {
            if let Some(place) = places.next() {
                *place = pack(span).to_le_bytes();
            }
        };
        let converted = self.data.with(|data| match encoding {
            Encoding::PLAIN => plain(append(data, strings).ok()?, count, self.width, data, emit),
            Encoding::DELTA_LENGTH_BYTE_ARRAY => lengths_first(strings, count, data, emit),
            Encoding::DELTA_BYTE_ARRAY => shared_prefixes(strings, count, data, emit),
            _ => None,
        });
        converted.ok_or_else(bad_page)
    }
}

impl PageReader for SpanPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.pages.get_next_page()?;
        match &mut page {
            None | Some(Page::DataPageV2 { encoding: Encoding::RLE_DICTIONARY, .. }) => {}
            Some(Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, .. }) => {
                let mut spans = Vec::new();
                let emit = |span| spans.extend(pack(span).to_le_bytes());
                let read = self.data.with(|data| {
                    data.is_empty().then(|| *data = std::mem::take(buf).into())?;
                    plain(since(0, data).ok()?, *num_values as usize, self.width, data, emit)
                });
                *buf = read.map(|()| spans.into()).ok_or_else(bad_page)?;
            }
            Some(Page::DataPageV2 {
                buf,
                num_values,
                num_nulls,
                encoding,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            }) => {
                let levels = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                let (levels, strings) = buf.split_at_checked(levels).ok_or_else(bad_page)?;
                let count = num_values.checked_sub(*num_nulls).ok_or_else(bad_page)?;
                let mut converted = levels.to_vec();
                self.convert(*encoding, strings, count, &mut converted)?;
                (*buf, *encoding) = (converted.into(), Encoding::PLAIN);
            }
            Some(_) => return Err(bad_page()),
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for SpanPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn bad_page() -> ParquetError {
    ParquetError::General("a page of strings is malformed".to_owned())
}

fn pack(span: Span) -> i64 {
    i64::from(span.len) << 32 | i64::from(span.start)
}

pub(super) fn unpack(packed: i64) -> Span {
    Span { start: packed as u32, len: (packed >> 32) as u32 }
}

/// The span from `start` to the end of `data`.
#[inline]
pub(super) fn since(start: usize, data: &[u8]) -> Result<Span> {
    let end = u32::try_from(data.len()).map_err(|_| bad_page())?;
    let start = start as u32;
    Ok(Span { start, len: end - start })
}

pub(super) fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Result<Span> {
    data.extend_from_slice(bytes);
    since(data.len() - bytes.len(), data)
}

/// In the part `whole` of `data`, each string follows its length, unless all have one `width`.
fn plain(
    whole: Span,
    count: usize,
    width: Option<u32>,
    data: &[u8],
    mut emit: impl FnMut(Span),
) -> Option<()> {
    let mut strings = whole.of(data);
    for _ in 0..count {
        let len = match width {
            Some(width) => width,
            None => u32::from_le_bytes(strings.split_off(..4)?.try_into().ok()?),
        };
        let start = whole.start + (whole.len - strings.len() as u32);
        strings.split_off(..len as usize)?;
        emit(Span { start, len });
    }
    Some(())
}

/// All lengths, and then all strings.
fn lengths_first(
    mut strings: &[u8],
    count: usize,
    data: &mut Vec<u8>,
    mut emit: impl FnMut(Span),
) -> Option<()> {
    let lengths = lengths::take(&mut strings, count)?;
    let mut start = append(data, strings).ok()?.start;
    for len in lengths {
        emit(Span { start, len });
        start = start.checked_add(len)?;
    }
    (start as usize == data.len()).then_some(())
}

/// How much of the string before each string repeats, and then the rests, lengths first.
fn shared_prefixes(
    mut strings: &[u8],
    count: usize,
    data: &mut Vec<u8>,
    mut emit: impl FnMut(Span),
) -> Option<()> {
    /// Short parts are copied as this many bytes, which is quicker than by their exact length.
    const STRIDE: usize = 16;
    let prefixes = lengths::take(&mut strings, count)?;
    let suffixes = lengths::take(&mut strings, count)?;
    // Where each string goes. One that equals the last takes no room.
    let place = |last: Span, end: u32, (&prefix, &suffix): (&u32, &u32)| match (prefix, suffix)
        == (last.len, 0)
    {
        true => last,
        false => Span { start: end, len: prefix.saturating_add(suffix) },
    };
    let first = Span { start: since(0, data).ok()?.len, len: 0 };
    let (mut last, mut unread) = (first, strings.len());
    for parts in prefixes.iter().zip(&suffixes) {
        last.len.checked_sub(*parts.0)?;
        unread = unread.checked_sub(*parts.1 as usize)?;
        last = place(last, last.start.checked_add(last.len)?, parts);
    }
    let end = last.start.checked_add(last.len)? as usize;
    data.resize(end + STRIDE, 0);

    let (out, mut last) = (&mut data[..], first);
    for parts in prefixes.iter().zip(&suffixes) {
        let span = place(last, last.start + last.len, parts);
        let (from, to) = (last.start as usize, span.start as usize);
        let (prefix, suffix) = (*parts.0 as usize, *parts.1 as usize);
        match strings.first_chunk::<STRIDE>() {
            _ if span == last => {}
            Some(rest) if prefix.max(suffix) <= STRIDE => {
                out.copy_within(from..from + STRIDE, to);
                out[to + prefix..][..STRIDE].copy_from_slice(rest);
            }
            _ => {
                out[to + prefix..][..suffix].copy_from_slice(&strings[..suffix]);
                out.copy_within(from..from + prefix, to);
            }
        }
        (strings, last) = (&strings[suffix..], span);
        emit(span);
    }
    data.truncate(end);
    Some(())
}

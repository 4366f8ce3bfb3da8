//! One shard's rows, column by column: what passes between Parquet files and the volume.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::row::Malformed;
use super::{Cell, ColumnType};

/// One shard's rows, in key order.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// One for each column of the map, all of the same length.
    pub columns: Vec<Column>,
}

/// One column of a shard. A decoder starts from [`Column::new`] and fills the public fields.
#[derive(Clone, Debug)]
pub struct Column {
    /// A value for every row. That of a null or escaped row is a placeholder, such as 0 or an empty
    /// span.
    pub values: Values,
    /// Whether each row is null. Rows past its end are not, so it can stay empty.
    pub nulls: Vec<bool>,
    /// The escaped rows, ascending, each with PostgreSQL's text. An escape overrides `nulls`.
    pub escapes: Vec<(usize, Vec<u8>)>,
    /// Where `push` has put large values, by their hash.
    large: HashMap<u64, Span>,
    escaped_bytes: usize,
}

/// The values of a column, in canonical form.
#[derive(Clone, Debug)]
pub enum Values {
    /// For types where [`ColumnType::is_int`] holds.
    Int(Vec<i64>),
    /// For all others.
    Bytes {
        /// Where each row's value lies in `data`. Spans may repeat, leave gaps and come in any
        /// order, so a dictionary or a plain page serves as `data` unchanged.
        spans: Vec<Span>,
        /// The values' bytes.
        data: Vec<u8>,
    },
}

/// A range of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The number of bytes.
    pub len: u32,
}

impl Span {
    /// The bytes of `data` in this range.
    #[inline]
    pub fn of(self, data: &[u8]) -> &[u8] {
        &data[self.start as usize..self.start as usize + self.len as usize]
    }

    #[inline]
    fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = data.len() as u32;
        assert!(
            data.len() + bytes.len() <= u32::MAX as usize,
            "a shard's column is smaller than 4 GiB"
        );
        data.extend_from_slice(bytes);
        Self { start, len: bytes.len() as u32 }
    }
}

impl Column {
    /// From this length on, `push` stores equal values once.
    const LARGE: usize = 128;

    /// An empty column.
    pub fn new(ty: ColumnType) -> Self {
        let values = if ty.is_int() {
            Values::Int(Vec::new())
        } else {
            Values::Bytes { spans: Vec::new(), data: Vec::new() }
        };
        Self {
            values,
            nulls: Vec::new(),
            escapes: Vec::new(),
            large: HashMap::new(),
            escaped_bytes: 0,
        }
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Bytes { spans, .. } => spans.len(),
        }
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends a cell, or fails if it is an `Int` among `Bytes` or the reverse.
    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) -> Result<(), Malformed> {
        match (&mut self.values, cell) {
            (Values::Int(values), Cell::Int(value)) => values.push(value),
            (Values::Bytes { spans, data }, Cell::Bytes(bytes)) if bytes.len() < Self::LARGE => {
                spans.push(Span::append(data, bytes))
            }
            (Values::Bytes { spans, data }, Cell::Bytes(bytes)) => {
                let known = self.large.entry(xxh3_64(bytes)).or_default();
                if known.of(data) != bytes {
                    *known = Span::append(data, bytes);
                }
                spans.push(*known);
            }
            (_, Cell::Int(_) | Cell::Bytes(_)) => return Err(Malformed),
            (_, Cell::Null) => {
                self.nulls.resize(self.len(), false);
                self.nulls.push(true);
                self.push_placeholder();
            }
            (_, Cell::Text(text)) => {
                self.escapes.push((self.len(), text.to_vec()));
                self.push_placeholder();
                // Counted here, so that `bytes` need not walk the escapes.
                self.escaped_bytes += text.len() + size_of::<(usize, Vec<u8>)>();
            }
        }
        Ok(())
    }

    fn push_placeholder(&mut self) {
        match &mut self.values {
            Values::Int(values) => values.push(0),
            Values::Bytes { spans, .. } => spans.push(Span::default()),
        }
    }

    /// Whether any row is null or escaped.
    #[inline]
    pub fn has_exceptions(&self) -> bool {
        !self.escapes.is_empty() || self.nulls.contains(&true)
    }

    /// The cell of a row.
    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        if let Ok(found) = self.escapes.binary_search_by_key(&row, |escape| escape.0) {
            return Cell::Text(&self.escapes[found].1);
        }
        match &self.values {
            _ if self.nulls.get(row) == Some(&true) => Cell::Null,
            Values::Int(values) => Cell::Int(values[row]),
            Values::Bytes { spans, data } => Cell::Bytes(spans[row].of(data)),
        }
    }

    /// Removes the rows and keeps the memory.
    pub fn clear(&mut self) {
        match &mut self.values {
            Values::Int(values) => values.clear(),
            Values::Bytes { spans, data } => {
                spans.clear();
                data.clear();
            }
        }
        self.nulls.clear();
        self.escapes.clear();
        self.large.clear();
        self.escaped_bytes = 0;
    }

    #[inline]
    fn bytes(&self) -> usize {
        let data = match &self.values {
            Values::Int(_) => 0,
            Values::Bytes { data, .. } => data.len(),
        };
        self.len() * 8 + data + self.escaped_bytes
    }
}

impl Columns {
    /// The [`Columns::bytes`] at which a shard is full.
    pub const FULL_BYTES: usize = 24 << 20;
    /// The number of rows at which a shard is full.
    pub const FULL_ROWS: usize = 1 << 19;

    /// No rows, in columns of these types.
    pub fn new(types: &[ColumnType]) -> Self {
        Self { columns: types.iter().copied().map(Column::new).collect() }
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Column::len)
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory the rows take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(Column::bytes).sum()
    }

    /// Whether the next row belongs in a new shard.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= Self::FULL_ROWS || self.bytes() >= Self::FULL_BYTES
    }

    /// Appends a row. If the cells do not fit the columns it fails, and the columns must be cleared.
    #[inline]
    pub fn push_row<'a>(
        &mut self,
        cells: impl IntoIterator<Item = Cell<'a>>,
    ) -> Result<(), Malformed> {
        let mut cells = cells.into_iter();
        for column in &mut self.columns {
            column.push(cells.next().ok_or(Malformed)?)?;
        }
        cells.next().map_or(Ok(()), |_| Err(Malformed))
    }

    /// The cells of a row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = Cell<'_>> + Clone {
        self.columns.iter().map(move |column| column.cell(row))
    }

    /// Removes the rows and keeps the memory.
    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(Column::clear);
    }
}

/// Equal when the cells are, whatever the placeholders and spans.
impl PartialEq for Columns {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && (0..self.len()).all(|row| self.row(row).eq(other.row(row)))
    }
}

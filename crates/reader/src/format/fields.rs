//! Where a row keeps its cells. A base picks the narrowest format for its own rows; an overlay
//! uses the wide one, which holds any row.

use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::catalog::TableInfo;
use super::{Checked, Damaged, read};
use crate::Error;
use crate::model::{Cell, ColumnType, MapSchema};

/// The flags of a null cell. Those of an ordinary value are zero.
pub const NULL: i64 = 1;
/// The flags of a cell that holds PostgreSQL's text.
pub const ESCAPED: i64 = 2;

/// A number packed into a row. With a zero mask it is a constant, and takes no space.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Bits {
    /// Applied after the shift.
    pub mask: u64,
    /// Added after the mask.
    pub bias: i64,
    /// The offset in the row of the eight bytes to load.
    pub byte: u32,
    /// How far to shift them right.
    pub shift: u32,
}

impl Bits {
    /// Takes room at bit `*next` of a row for numbers from `least` to `greatest`.
    pub fn allocate(next: &mut usize, least: i64, greatest: i64) -> Self {
        let width = 64 - greatest.wrapping_sub(least).leading_zeros() as usize;
        if width == 0 {
            return Self { bias: least, ..Self::default() };
        }
        if *next % 8 + width > 64 {
            *next = next.next_multiple_of(8);
        }
        let bits = Self {
            mask: u64::MAX >> (64 - width),
            bias: least,
            byte: (*next / 8) as u32,
            shift: (*next % 8) as u32,
        };
        *next += width;
        bits
    }

    /// The number in `row`.
    #[inline(always)]
    pub fn read(&self, row: &[u8]) -> Checked<i64> {
        let word: u64 = read(row.get(self.byte as usize..self.byte as usize + 8).ok_or(Damaged)?)?;
        Ok(((word.wrapping_shr(self.shift) & self.mask) as i64).wrapping_add(self.bias))
    }

    /// Sets the number in a row where its bits are still zero.
    #[inline(always)]
    pub fn write(&self, row: &mut [u8], value: i64) {
        let word = row[self.byte as usize..].first_chunk_mut().expect("a row is followed by slack");
        let packed = (value.wrapping_sub(self.bias) as u64 & self.mask) << self.shift;
        *word = (u64::from_le_bytes(*word) | packed).to_le_bytes();
    }
}

/// Where one column's cell is.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Field {
    /// [`Field::INT`], [`Field::INLINE`] or [`Field::HEAP`].
    pub storage: u64,
    /// Zero, [`NULL`] or [`ESCAPED`].
    pub flags: Bits,
    /// The integer, or the offset at which inline bytes end.
    pub value: Bits,
    /// The offset at which inline bytes start, or else a reference into the heap: how far before the
    /// heap's end lie a `u32` length and then the bytes.
    pub start: Bits,
}

impl Field {
    /// An integer in the row. Its escaped text is in the heap.
    pub const INT: u64 = 0;
    /// Bytes in the row.
    pub const INLINE: u64 = 1;
    /// Bytes in the heap.
    pub const HEAP: u64 = 2;

    /// Whether the cell is neither null nor escaped.
    #[inline(always)]
    pub fn is_ordinary(&self, row: &[u8]) -> Checked<bool> {
        Ok(self.flags.mask == 0 || self.flags.read(row)? == 0)
    }

    /// The cell in a row, given the bytes from the row's start to the heap's end.
    #[inline(always)]
    pub fn cell<'a>(&self, row: &'a [u8]) -> Checked<Cell<'a>> {
        if self.flags.mask != 0 {
            match self.flags.read(row)? {
                0 => {}
                NULL => return Ok(Cell::Null),
                _ => return self.escaped(row).map(Cell::Text),
            }
        }
        match self.storage {
            Self::INT => self.value.read(row).map(Cell::Int),
            _ => self.bytes(row).map(Cell::Bytes),
        }
    }

    #[cold]
    fn escaped<'a>(&self, row: &'a [u8]) -> Checked<&'a [u8]> {
        self.bytes(row)
    }

    /// The bytes of a cell that is not null, and not an ordinary integer.
    #[inline(always)]
    pub fn bytes<'a>(&self, row: &'a [u8]) -> Checked<&'a [u8]> {
        let start = self.start.read(row)? as usize;
        if self.storage == Self::INLINE {
            return row.get(start..self.value.read(row)? as usize).ok_or(Damaged);
        }
        let entry = row.get(row.len().wrapping_sub(start)..).ok_or(Damaged)?;
        let (len, rest) = entry.split_first_chunk().ok_or(Damaged)?;
        rest.get(..u32::from_le_bytes(*len) as usize).ok_or(Damaged)
    }
}

/// How to read the rows of one base, or of a map's overlays.
#[derive(Debug)]
pub struct RowFormat {
    /// The table's id if these are the table's own rows, so that a column's handle is checked
    /// with one comparison; zero for an index's.
    pub id: u64,
    /// Each column's place and type.
    pub fields: Box<[(Field, ColumnType)]>,
    /// The row's length, without the heap.
    pub length: Bits,
    /// The table.
    pub table: Arc<TableInfo>,
    /// The map.
    pub map: Arc<MapSchema>,
}

impl RowFormat {
    /// A format with one field for each of the map's columns.
    pub fn new(
        table: Arc<TableInfo>,
        map: Arc<MapSchema>,
        fields: Vec<Field>,
        length: Bits,
    ) -> Self {
        let fields = fields.into_iter().zip(map.types.iter().copied()).collect();
        Self { id: if map.index.is_none() { table.id } else { 0 }, fields, length, table, map }
    }

    /// The wide format. Its `length` is only that of the packed numbers, where inline bytes start.
    pub fn wide(table: Arc<TableInfo>, map: Arc<MapSchema>) -> Self {
        let mut next = 0;
        let mut fields = vec![Field::default(); map.types.len()];
        for (field, ty) in fields.iter_mut().zip(&map.types) {
            field.flags = Bits::allocate(&mut next, 0, ESCAPED);
            field.storage = if ty.is_int() {
                Field::INT
            } else if ty.array {
                Field::HEAP
            } else {
                Field::INLINE
            };
        }
        next = next.next_multiple_of(8);
        for (field, ty) in fields.iter_mut().zip(&map.types) {
            let (least, greatest) = if ty.is_int() { ty.kind.int_bounds() } else { (0, 0) };
            field.value =
                Bits::allocate(&mut next, least, greatest.max(least + i64::from(u32::MAX)));
            field.start = Bits { mask: u32::MAX.into(), bias: 0, ..field.value };
        }
        let length = Bits { bias: next as i64 / 8, ..Bits::default() };
        let mut start = length;
        for field in fields.iter_mut().filter(|field| field.storage == Field::INLINE) {
            field.start = std::mem::replace(&mut start, field.value);
        }
        Self::new(table, map, fields, length)
    }

    /// The error for damage met in a row of this format.
    #[cold]
    pub fn damaged(&self) -> Error {
        Error::damaged(format_args!("the copy of {}", self.table.schema.name))
    }
}

//! Choosing a table's columns, and describing the schema.

use std::ffi::c_char;

use tablecast::model::Kind;
use tablecast::{Cell, Table, View};

use crate::arguments::{given, place, text, texts};
use crate::error::{
    Failure, Result, Status, TABLECAST_INVALID, TABLECAST_SCHEMA_CHANGED, TABLECAST_UNKNOWN_NAME,
    guarded,
};
use crate::output::Output;
use crate::value::{Payload, TABLECAST_NULL, Value};
use crate::view::{ViewHandle, opened};

/// As many as a query can return in PostgreSQL.
pub const TABLECAST_MAX_COLUMNS: usize = 1664;

/// A table, and the columns to read from it. It is plain data that needs no closing, and serves
/// every view with the same `schema`. Only the library writes to it.
#[repr(C)]
pub struct Selection {
    /// Tells this table from those of other schemas.
    pub id: u64,
    /// Its row in the result of tablecast_tables.
    pub position: u32,
    /// The number of columns selected.
    pub width: u32,
    /// Those columns.
    pub columns: [Column; TABLECAST_MAX_COLUMNS],
}

/// A selected column.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Column {
    /// Its position among all the table's columns.
    pub position: u16,
    /// As in its values.
    pub r#type: u8,
    /// As in its values.
    pub array: bool,
    /// As in its values.
    pub scale: u8,
}

impl Column {
    /// A null of its type.
    #[inline(always)]
    pub(crate) fn empty(&self) -> Value {
        let Self { r#type, array, scale, .. } = *self;
        Value {
            form: TABLECAST_NULL,
            r#type,
            array,
            scale,
            length: 0,
            r#as: Payload { integer: 0 },
        }
    }
}

impl Selection {
    /// The table in `view`, and the selected columns.
    #[inline(always)]
    pub(crate) fn find<'a>(&self, view: &'a View) -> Result<(Table<'a>, &[Column])> {
        let table = view.table_at(self.position as usize).filter(|table| table.id() == self.id);
        table.zip(self.columns.get(..self.width as usize)).ok_or_else(|| {
            Failure::new(
                TABLECAST_SCHEMA_CHANGED,
                "the table was not selected in a view with this schema; select it again",
            )
        })
    }
}

/// Selects `count` columns of the table whose `name` is written as in SQL. With a count of zero it
/// selects them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_select(
    view: Option<&ViewHandle>,
    name: *const c_char,
    columns: *const *const c_char,
    count: usize,
    table: *mut Selection,
) -> Status {
    guarded(|| {
        // SAFETY: the header's rule for pointers.
        let (name, names, out) = unsafe { (text(name)?, texts(columns, count)?, place(table)?) };
        let open = opened(view)?;
        let table = open.view.table(name)?;
        let known = &table.schema().columns;
        let width = if count == 0 { known.len() } else { count };
        if width.max(known.len()) > TABLECAST_MAX_COLUMNS {
            let problem = format!("at most {TABLECAST_MAX_COLUMNS} columns can be selected");
            return Err(Failure::new(TABLECAST_INVALID, problem));
        }
        let position_of = |name: &str| -> Result<usize> {
            known.iter().position(|column| column.name == name).ok_or_else(|| {
                // The reader's message lists the columns that there are.
                let unknown = table.column::<Cell<'_>>(name).err();
                unknown.map_or_else(|| Failure::new(TABLECAST_UNKNOWN_NAME, name), Failure::from)
            })
        };
        let mut columns = [Column::default(); TABLECAST_MAX_COLUMNS];
        for (at, column) in columns[..width].iter_mut().enumerate() {
            let position = names.get(at).map_or(Ok(at), |name| position_of(name))?;
            let Value { r#type, array, scale, .. } = Value::of_type(known[position].ty);
            *column = Column { position: position as u16, r#type, array, scale };
        }
        let (id, position) = (table.id(), table.position() as u32);
        out.write(Selection { id, position, width: width as u32, columns });
        Ok(())
    })
}

/// Gives a row for each table: its name, as in SQL and with its schema.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_tables(
    view: Option<&ViewHandle>,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let open = opened(view)?;
        let tables = &open.view.schema().tables;
        given(rows)?.fill(tables.len(), 1, |writer| {
            tables.iter().try_for_each(|table| writer.text(Some(table.name.to_string().as_bytes())))
        })
    })
}

/// Gives a row for each selected column: its name, its type's name, a null of its type, and its
/// position in the table's key or else null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_columns(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let open = opened(view)?;
        let (table, columns) = given(table)?.find(&open.view)?;
        given(rows)?.fill(columns.len(), 4, |writer| {
            for column in columns {
                let position = usize::from(column.position);
                let schema = &table.schema().columns[position];
                let in_key = table.schema().key.iter().position(|&part| part == position);
                writer.text(Some(schema.name.as_bytes()))?;
                writer.text(Some(schema.ty.to_string().as_bytes()))?;
                writer.cell(column.empty(), Cell::Null)?;
                let in_key = in_key.map_or(Cell::Null, |part| Cell::Int(part as i64));
                writer.cell(Value::of_type(Kind::Int4.into()), in_key)?;
            }
            Ok(())
        })
    })
}

/// Gives a row for each column of each index: the index's name, and the column's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_indexes(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let open = opened(view)?;
        let schema = given(table)?.find(&open.view)?.0.schema();
        let pairs = schema.indexes.iter().flat_map(|index| {
            index.columns.iter().map(|&column| [&index.name, &schema.columns[column].name])
        });
        given(rows)?.fill(pairs.clone().count(), 2, |writer| {
            pairs.clone().flatten().try_for_each(|name| writer.text(Some(name.as_bytes())))
        })
    })
}

/// Gives the number of the table's rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_row_count(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    count: *mut u64,
) -> Status {
    guarded(|| {
        let open = opened(view)?;
        // SAFETY: the header's rule for pointers.
        unsafe { place(count) }?.write(given(table)?.find(&open.view)?.0.row_count()?);
        Ok(())
    })
}

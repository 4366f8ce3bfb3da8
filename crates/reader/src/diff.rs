//! The rows that differ between two views.
//!
//! Each view yields, in key order, only the rows that may differ, and the two streams are merged.
//! Where both views have a shard's base, those are the rows that its overlay recorded in between.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::iter::Peekable;

use crate::format::overlay::INSERTED;
use crate::format::publication::Stamp;
use crate::format::shard::Shard;
use crate::format::{Checked, Damaged};
use crate::model::{Cell, TableName, TableSchema};
use crate::{Result, Row, Rows, Table, View};

/// One row that differs between two views. At least one of `old` and `new` is there.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    /// The row's table.
    pub table: &'a TableName,
    /// The row in the earlier view, unless it was inserted.
    pub old: Option<Row<'a>>,
    /// The row in the later view, unless it was deleted.
    pub new: Option<Row<'a>>,
}

impl<'a> Change<'a> {
    /// The cells of the row's key.
    pub fn key(&self) -> Result<Vec<Cell<'a>>> {
        self.new.or(self.old).map_or(Ok(Vec::new()), |row| row.key())
    }
}

/// Changes, table by table and in key order.
pub struct Changes<'a> {
    tables: std::vec::IntoIter<[Option<Table<'a>>; 2]>,
    current: Option<Merge<'a>>,
}

impl View {
    /// The rows that differ between `old` and this view. The views may be of different epochs,
    /// schemas or copies: tables are matched by name. If a table's columns differ, all its rows do;
    /// if its key does, all are deleted and then inserted.
    pub fn changes_since<'a>(&'a self, old: &'a View) -> Changes<'a> {
        let dropped = old.tables().filter(|table| self.table_named(table.name()).is_none());
        Changes::new(old, self, self.tables().chain(dropped).map(|table| table.name()))
    }

    /// [`View::changes_since`] for some tables only. One that both views lack has no changes.
    pub fn changes_in<'a>(&'a self, old: &'a View, tables: &[TableName]) -> Changes<'a> {
        Changes::new(old, self, tables.iter())
    }

    fn table_named(&self, name: &TableName) -> Option<Table<'_>> {
        self.table_at(self.layout().catalog.position(&name.to_string())?)
    }
}

impl<'a> Changes<'a> {
    fn new<'n>(old: &'a View, new: &'a View, names: impl Iterator<Item = &'n TableName>) -> Self {
        let tables: Vec<_> =
            names.map(|name| [old, new].map(|view| view.table_named(name))).collect();
        Self { tables: tables.into_iter(), current: None }
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.current.as_mut().and_then(|merge| merge.next().transpose()) {
                Some(Err(error)) => {
                    *self = Self { tables: Vec::new().into_iter(), current: None };
                    return Some(Err(error));
                }
                Some(change) => return Some(change),
                None => self.current = Merge::new(self.tables.next()?),
            }
        }
    }
}

type Candidates<'a> = Box<dyn Iterator<Item = Result<Row<'a>>> + Send + 'a>;

struct Merge<'a> {
    table: Table<'a>,
    old: Peekable<Candidates<'a>>,
    new: Peekable<Candidates<'a>>,
    same_key: bool,
    same_columns: bool,
}

impl<'a> Merge<'a> {
    fn new([old, new]: [Option<Table<'a>>; 2]) -> Option<Self> {
        let both = old.zip(new).map(|(old, new)| (old.schema(), new.schema()));
        let key = |table: &'a TableSchema| table.key.iter().map(|&column| &table.columns[column]);
        Some(Self {
            table: new.or(old)?,
            old: candidates(old, new).peekable(),
            new: candidates(new, old).peekable(),
            same_key: both.is_some_and(|(old, new)| key(old).eq(key(new))),
            same_columns: both.is_some_and(|(old, new)| old.columns == new.columns),
        })
    }

    fn next(&mut self) -> Result<Option<Change<'a>>> {
        loop {
            let order = match (self.old.peek(), self.new.peek()) {
                (None, None) => return Ok(None),
                (Some(Ok(old)), Some(Ok(new))) if self.same_key => {
                    compare_keys(self.table, *old, *new)
                        .map_err(|Damaged| self.table.map.info.damaged())?
                }
                (Some(_), None | Some(Ok(_))) => Ordering::Less,
                (_, Some(_)) => Ordering::Greater,
            };
            let old = self.old.next_if(|_| order.is_le()).transpose()?;
            let new = self.new.next_if(|_| order.is_ge()).transpose()?;
            match (old, new) {
                (Some(old), Some(new)) if self.same_columns && same_cells(old, new)? => {}
                _ => {
                    return Ok(Some(Change { table: self.table.name(), old, new }));
                }
            }
        }
    }
}

/// Compares the keys of two rows whose keys have the types of `table`'s.
fn compare_keys(table: Table<'_>, left: Row<'_>, right: Row<'_>) -> Checked<Ordering> {
    let positions = left.format.map.key.iter().zip(&right.format.map.key);
    for (column, (in_left, in_right)) in table.map.info.key.iter().zip(positions) {
        let order = column.ty.compare(left.read(*in_left)?, right.read(*in_right)?);
        if order.is_ne() {
            return Ok(order);
        }
    }
    Ok(Ordering::Equal)
}

fn same_cells(old: Row<'_>, new: Row<'_>) -> Result<bool> {
    for (old, new) in old.cells().zip(new.cells()) {
        if old? != new? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The rows of `own` that may differ from those of `other`, in key order.
fn candidates<'a>(own: Option<Table<'a>>, other: Option<Table<'a>>) -> Candidates<'a> {
    let Some(own) = own else {
        return Box::new(std::iter::empty());
    };
    // File ids and stamps mean something only within one mapping of one volume.
    let related = other.filter(|other| other.map.info.table().id == own.map.info.table().id);
    let twins: HashMap<_, _> = related
        .iter()
        .flat_map(|other| {
            other.map.shards.iter().map(|shard| (shard.base.header.id, (shard, other.stamp)))
        })
        .collect();
    Box::new(own.map.shards.iter().flat_map(move |shard| -> Candidates<'a> {
        match twins.get(&shard.base.header.id).map(|&twin| recorded(own, shard, twin)) {
            None => {
                Box::new(Rows::of_shards(&own.map.info, std::slice::from_ref(shard), own.stamp))
            }
            Some(Ok(rows)) if rows.is_empty() => Box::new(std::iter::empty()),
            Some(Ok(rows)) => Box::new(rows.into_iter().map(Ok)),
            Some(Err(Damaged)) => Box::new(std::iter::once(Err(own.map.info.damaged()))),
        }
    }))
}

/// The rows of `shard` whose keys got a record between its view and that of its twin.
fn recorded<'a>(
    table: Table<'a>,
    shard: &'a Shard,
    (twin, twin_stamp): (&'a Shard, Stamp),
) -> Checked<Vec<Row<'a>>> {
    let Some(overlay) = shard.overlay.as_ref().or(twin.overlay.as_ref()) else {
        return Ok(Vec::new());
    };
    let mut places =
        overlay.places_between(table.stamp.min(twin_stamp), table.stamp.max(twin_stamp))?;
    places.sort_unstable();
    places.dedup();
    let mut rows = Vec::new();
    for &place in &places {
        rows.extend(shard.at_place(place, table.stamp)?);
    }
    // The base's rows are now in order, but nodes lie in the order of their insertion.
    if places.last().is_some_and(|place| place & INSERTED != 0) {
        let sortable = |row: Row<'a>| {
            let mut key = Vec::new();
            for column in &table.map.info.key {
                column.ty.write_key(row.read(column.column)?, &mut key);
            }
            Ok((key, row))
        };
        let mut keyed = rows.into_iter().map(sortable).collect::<Checked<Vec<_>>>()?;
        keyed.sort_by(|left, right| left.0.cmp(&right.0));
        rows = keyed.into_iter().map(|(_, row)| row).collect();
    }
    Ok(rows)
}

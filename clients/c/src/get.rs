//! Rows by key. The usual shapes of key go to the reader as its own types, which are its quickest.

use std::ops::RangeInclusive;

use tablecast::{Key, Row, Table};

use crate::arguments::given;
use crate::error::{Failure, Result, Status, TABLECAST_BAD_KEY, guarded};
use crate::key;
use crate::output::Output;
use crate::schema::{Column, Selection};
use crate::value::{
    Given, Givens, TABLECAST_BYTEA, TABLECAST_INT2, TABLECAST_INT8, TABLECAST_TEXT, TABLECAST_UUID,
    Value,
};
use crate::view::{ViewHandle, opened};

const INTEGER: RangeInclusive<u8> = TABLECAST_INT2..=TABLECAST_INT8;
const TEXT: RangeInclusive<u8> = TABLECAST_TEXT..=TABLECAST_TEXT;
const BYTES: RangeInclusive<u8> = TABLECAST_UUID..=TABLECAST_BYTEA;

/// Gives the row whose key is these `parts` values, or no row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_get(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    key: *const Value,
    parts: usize,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let (rows, open) = (given(rows)?, opened(view)?);
        let (table, columns) = given(table)?.find(&open.view)?;
        // SAFETY: the header's rule for pointers.
        let key = unsafe { Givens::new(key, parts, rows.offsets) }?;
        let row = match key.values {
            [only] if only.is(INTEGER) => table.get(only.integer())?,
            _ => get_by_other_key(table, key)?,
        };
        rows.fill(row.iter().len(), columns.len(), |writer| match row {
            Some(_) => writer.row(row, columns),
            None => Ok(()),
        })
    })
}

#[inline(never)]
fn get_by_other_key<'a>(table: Table<'a>, key: Givens<'_>) -> Result<Option<Row<'a>>> {
    Ok(match key.values {
        [only] if only.is(TEXT) => table.get(key::text(key.first()?)?),
        [only] if only.is(BYTES) => table.get(key.first()?.bytes()?),
        [first, second] if first.is(INTEGER) && second.is(INTEGER) => {
            table.get((first.integer(), second.integer()))
        }
        _ => table.get(key::parts(key)?),
    }?)
}

/// Gives a row for each of `count` keys, which are `parts` values each. Where a key has no row, every
/// value's form is TABLECAST_ABSENT. On a large table it is several times faster than a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tablecast_get_many(
    view: Option<&ViewHandle>,
    table: Option<&Selection>,
    keys: *const Value,
    parts: usize,
    count: usize,
    rows: Option<&mut Output>,
) -> Status {
    guarded(|| {
        let (rows, open) = (given(rows)?, opened(view)?);
        let (table, columns) = given(table)?.find(&open.view)?;
        if parts == 0 && count > 0 {
            return Err(Failure::new(TABLECAST_BAD_KEY, "the keys have no parts"));
        }
        // SAFETY: the header's rule for pointers.
        let keys = unsafe { Givens::new(keys, parts * count, rows.offsets) }?;
        let all = |types: RangeInclusive<u8>| keys.values.iter().all(|part| part.is(types.clone()));
        let batch = Batch { table, columns, rows };
        match parts {
            0 | 1 if all(INTEGER) => batch.get(keys.values.iter().map(Value::integer).collect()),
            1 if all(TEXT) => batch.get(keys.iter().map(key::text).collect::<Result<_>>()?),
            1 if all(BYTES) => batch.get(keys.iter().map(Given::bytes).collect::<Result<_>>()?),
            2 if all(INTEGER) => {
                let pairs = keys.values.as_chunks().0.iter();
                batch
                    .get(pairs.map(|[first, second]| (first.integer(), second.integer())).collect())
            }
            _ => batch.get(key::parts(keys)?.chunks(parts).collect()),
        }
    })
}

struct Batch<'a> {
    table: Table<'a>,
    columns: &'a [Column],
    rows: &'a mut Output,
}

impl Batch<'_> {
    #[inline(never)]
    fn get<K: Key>(self, keys: Vec<K>) -> Result {
        self.rows.fill(keys.len(), self.columns.len(), |writer| {
            let mut failure = None;
            self.table.get_each(
                &keys,
                #[inline(always)]
                |row| {
                    if let Err(error) = writer.row(row, self.columns) {
                        failure = Some(error);
                    }
                },
            )?;
            failure.map_or(Ok(()), Err)
        })
    }
}

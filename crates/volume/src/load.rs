//! Building a new copy from a snapshot's shards.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use tablecast::Rows;
use tablecast::format::FileName;
use tablecast::format::catalog::{Catalog, MapInfo};
use tablecast::format::layout::Totals;
use tablecast::format::map::Map;
use tablecast::format::publication::Stamp;
use tablecast::model::{Column, ColumnType, Columns, Digest, Schema, Values};

use crate::files::{Files, OwnedFile};
use crate::state::{State, Stored};
use crate::{Error, Mismatch, Result, base};

/// Begins loads on one volume, from any thread.
#[derive(Clone, Debug)]
pub struct Loads(pub(crate) Arc<Files>);

impl Loads {
    /// As [`Volume::begin_load`](crate::Volume::begin_load).
    pub fn begin(&self, schema: &Schema) -> Result<Load> {
        Load::new(&self.0, schema)
    }
}

/// A copy under construction, beside the volume's own. Dropping it removes its files.
#[derive(Debug)]
pub struct Load {
    pub(crate) files: Arc<Files>,
    catalog: Arc<Catalog>,
    schema_file: Arc<OwnedFile>,
    shards: Mutex<BTreeMap<(usize, usize), Vec<Stored>>>,
}

impl Load {
    pub(crate) fn new(files: &Arc<Files>, schema: &Schema) -> Result<Self> {
        schema.validate().map_err(Error::Misuse)?;
        let (id, text) =
            (files.next_id(), serde_json::to_vec(schema).expect("a schema is plain data"));
        let (owned, mut file) = files.create(FileName::Schema(id), text.len(), text.len())?;
        file.write_all(&text).map_err(|error| owned.failure(error))?;
        let catalog = Arc::new(Catalog::parse(id, &text).ok_or(Error::Damaged)?);
        Ok(Self {
            files: files.clone(),
            catalog,
            schema_file: Arc::new(owned),
            shards: Mutex::default(),
        })
    }

    /// The schema being loaded.
    pub fn schema(&self) -> &Schema {
        &self.catalog.schema
    }

    /// Writes one shard of one of [`Schema::maps`], from any thread and in any order. A map's shards
    /// must hold ascending keys in the order of their numbers. Adding a number again replaces it.
    pub fn add_shard(&self, map: usize, number: usize, columns: &Columns) -> Result<()> {
        let info = self
            .catalog
            .maps
            .get(map)
            .ok_or_else(|| Error::Misuse(format!("the schema has no map {map}")))?;
        let types = &info.schema.types;
        if columns.columns.len() != types.len()
            || !columns
                .columns
                .iter()
                .zip(types)
                .all(|(column, ty)| fits(column, *ty, columns.len()))
        {
            return Err(Mismatch::BadCells.of(info));
        }
        if !ascends(info, columns) {
            return Err(Mismatch::Unordered.of(info));
        }
        let stored = if columns.is_empty() {
            Vec::new()
        } else {
            base::write(&self.files, info, columns, usize::MAX)?
        };
        self.shards.lock().unwrap_or_else(PoisonError::into_inner).insert((map, number), stored);
        Ok(())
    }

    pub(crate) fn finish(self, digests: &[Digest]) -> Result<State> {
        let mut state = State::new(self.catalog, self.schema_file)?;
        if digests.len() != state.totals.len() {
            return Err(Error::Misuse(format!(
                "{} digests were given for {} tables",
                digests.len(),
                state.totals.len()
            )));
        }
        for ((map, _), stored) in self.shards.into_inner().unwrap_or_else(PoisonError::into_inner) {
            for (shard, files) in stored {
                state.maps[map].shards.push(shard);
                state.files[map].push(files);
            }
        }
        for map in &mut state.maps {
            map.find_fences()?;
            check_seams(map)?;
            let rows = map.shards.iter().map(|shard| u64::from(shard.base.header.rows)).sum();
            let table = map.info.schema.table;
            match map.info.schema.index {
                None => state.totals[table] = Totals::new(rows, digests[table]),
                Some(_) if rows != state.totals[table].rows => {
                    return Err(Mismatch::IndexSize.of(&map.info));
                }
                Some(_) => {}
            }
        }
        Ok(state)
    }
}

fn fits(column: &Column, ty: ColumnType, rows: usize) -> bool {
    let shaped = column.len() == rows
        && column.escapes.is_sorted_by(|left, right| left.0 < right.0)
        && match &column.values {
            Values::Int(_) => ty.is_int(),
            Values::Bytes { spans, data } => {
                !ty.is_int()
                    && spans.iter().map(|span| span.start as usize + span.len as usize).max()
                        <= Some(data.len())
            }
        };
    let takes_any = if ty.is_int() {
        ty.kind.int_bounds() == (i64::MIN, i64::MAX)
    } else {
        ty.kind.width().is_none()
    };
    let (least, greatest) = ty.kind.int_bounds();
    let all_in_bounds = || matches!(&column.values, Values::Int(values) if values.iter().all(|value| (least..=greatest).contains(value)));
    shaped && (takes_any || all_in_bounds() || (0..rows).all(|row| ty.admits(column.cell(row))))
}

fn ascends(info: &MapInfo, columns: &Columns) -> bool {
    let key: Vec<_> = info.key.iter().map(|key| (key, &columns.columns[key.column])).collect();
    if let [(key, column)] = key[..]
        && key.plain
        && !column.has_exceptions()
    {
        return match &column.values {
            Values::Int(values) => values.is_sorted_by(|left, right| left < right),
            Values::Bytes { spans, data } => {
                spans.is_sorted_by(|left, right| left.of(data) < right.of(data))
            }
        };
    }
    (1..columns.len()).all(|row| {
        let mut orders =
            key.iter().map(|(key, column)| key.ty.compare(column.cell(row - 1), column.cell(row)));
        orders.find(|order| order.is_ne()).is_some_and(|order| order.is_lt())
    })
}

/// Checks that each shard ends before the next begins.
fn check_seams(map: &Map) -> Result<()> {
    for pair in map.shards.windows(2) {
        let last = Rows::of_shards(&map.info, &pair[..1], Stamp::WORKING)
            .next_back()
            .ok_or(Error::Damaged)??;
        if map.info.compare(pair[1].base.row(0)?, &map.info.key_of(last)?)?.is_le() {
            return Err(Mismatch::Unordered.of(&map.info));
        }
    }
    Ok(())
}

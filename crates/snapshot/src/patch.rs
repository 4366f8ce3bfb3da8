//! Merges sorted edits into the shards of one table or index, one shard at a time.

use anyhow::{Result, bail};
use tablecast::model::{Cell, Columns, MapSchema, Schema, row};
use tablecast_history::{History, Shard};
use tablecast_parquet::{Codec, MapEncoder, Sorter};
use tablecast_replica::Error;
use tokio::runtime::Handle;

use crate::upload::Store;

/// These follow an edit's key, so that a row is removed before its successor is added.
const REMOVE: u8 = 0;
const ADD: u8 = 1;

/// The rows that one map loses and gains.
pub(crate) struct Edits {
    map: MapSchema,
    sorter: Sorter,
    key: Vec<u8>,
}

impl Edits {
    /// What exceeds `budget` bytes is sorted in `TMPDIR`.
    pub fn new(map: MapSchema, budget: usize) -> Self {
        Self { map, sorter: Sorter::new(budget), key: Vec::new() }
    }

    /// Notes that one row of the table, or none, became another, or none. Each key comes once.
    pub fn push(&mut self, old: Option<&[Cell<'_>]>, new: Option<&[Cell<'_>]>) -> Result<()> {
        let map = &self.map;
        if (old.zip(new)).is_some_and(|(old, new)| map.project(old).eq(map.project(new))) {
            return Ok(());
        }
        for (cells, edit) in [(old, REMOVE), (new, ADD)] {
            let Some(cells) = cells else { continue };
            self.key.clear();
            map.write_key(cells, &mut self.key);
            self.key.push(edit);
            let row = (edit == ADD).then(|| row::encode(map.project(cells)));
            self.sorter.push(&self.key, &row.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Stores the shards that replace the edited ones among `shards`, and gives the others.
    pub fn apply(
        self,
        history: &History,
        schema: &Schema,
        number: usize,
        shards: &[Shard],
        store: Store<'_>,
    ) -> Result<Vec<Shard>> {
        let mut patch = Patch {
            history,
            schema,
            number,
            map: self.map,
            shards,
            next: 0,
            kept: Vec::new(),
            run: None,
            store,
        };
        self.sorter.finish(|key, row| match key.split_last() {
            Some((&ADD, key)) => patch.edit(key, Some(row)),
            _ => patch.edit(&key[..key.len() - 1], None),
        })?;
        patch.skip_to(shards.len())?;
        patch.end_run()?;
        Ok(patch.kept)
    }
}

struct Patch<'a, 'b> {
    history: &'a History,
    schema: &'a Schema,
    number: usize,
    map: MapSchema,
    shards: &'a [Shard],
    /// The first shard that is neither kept nor opened.
    next: usize,
    kept: Vec<Shard>,
    run: Option<Run>,
    store: Store<'b>,
}

/// Adjacent shards that are rewritten together, and so packed anew.
struct Run {
    encoder: MapEncoder,
    /// The old shard that is being read, and the first row of it that has not been.
    rows: Columns,
    at: usize,
}

impl Run {
    fn copy_to(&mut self, end: usize, store: Store<'_>) -> Result<()> {
        for at in std::mem::replace(&mut self.at, end)..end {
            (self.encoder.push(self.rows.row(at))?).map_or(Ok(()), &mut *store)?;
        }
        Ok(())
    }

    /// The first unread row whose key is not below `key`, and whether it is equal.
    fn seek(&self, map: &MapSchema, key: &[u8]) -> (usize, bool) {
        let mut found = Vec::with_capacity(key.len());
        for at in self.at..self.rows.len() {
            found.clear();
            for &column in &map.key {
                map.types[column].write_key(self.rows.columns[column].cell(at), &mut found);
            }
            if *found >= *key {
                return (at, found == key);
            }
        }
        (self.rows.len(), false)
    }
}

impl Patch<'_, '_> {
    /// Adds a row under a key that has none, or removes the key's row.
    fn edit(&mut self, key: &[u8], added: Option<&[u8]>) -> Result<()> {
        if let Some(target) = Shard::route(self.shards, key) {
            self.skip_to(target)?;
            if self.next == target {
                self.open_next()?;
            }
        }
        let run = self.run.get_or_insert_with(|| Run {
            encoder: MapEncoder::new(self.schema, self.number),
            rows: Columns::default(),
            at: 0,
        });
        let (at, exists) = run.seek(&self.map, key);
        run.copy_to(at, self.store)?;
        match (added, exists) {
            (None, true) => run.at += 1,
            (Some(row), false) => {
                let cells = row::cells(row).map_while(Result::ok);
                (run.encoder.push(cells)?).map_or(Ok(()), &mut *self.store)?;
            }
            _ => {
                let table = &self.schema.tables[self.map.table].name;
                let message = format!("an index of {table} in the last snapshot does not match it");
                bail!(Error::Inconsistent(message));
            }
        }
        Ok(())
    }

    /// Keeps the shards before `target`. But a run takes in a much smaller shard after it, or each
    /// insert into a full shard would leave one more scrap.
    fn skip_to(&mut self, target: usize) -> Result<()> {
        while self.next < target {
            let shard = &self.shards[self.next];
            if (self.run.as_ref()).is_some_and(|run| shard.rows * 2 < run.rows.len() as u64) {
                self.open_next()?;
            } else {
                self.end_run()?;
                self.kept.push(shard.clone());
                self.next += 1;
            }
        }
        Ok(())
    }

    fn open_next(&mut self) -> Result<()> {
        let shard = &self.shards[self.next];
        self.next += 1;
        let encoder = match self.take_encoder()? {
            Some(encoder) => encoder,
            None => MapEncoder::new(self.schema, self.number).starting_at(shard.fence.clone()),
        };
        let parquet = Handle::current().block_on(self.history.shard(shard))?;
        let rows = (Codec::new(self.schema, &self.map).decode(parquet))
            .map_err(|error| tablecast_history::Error::damaged(&shard.key, error))?;
        self.run = Some(Run { encoder, rows, at: 0 });
        Ok(())
    }

    /// The run's encoder, once it has the rest of the open shard.
    fn take_encoder(&mut self) -> Result<Option<MapEncoder>> {
        let Some(mut run) = self.run.take() else {
            return Ok(None);
        };
        run.copy_to(run.rows.len(), self.store)?;
        Ok(Some(run.encoder))
    }

    fn end_run(&mut self) -> Result<()> {
        match self.take_encoder()? {
            Some(encoder) => encoder.finish()?.into_iter().try_for_each(&mut *self.store),
            None => Ok(()),
        }
    }
}

//! The records that take the relay's copy to what one snapshot of the database holds.

use anyhow::{Context, Result};
use jiff::Timestamp;
use tablecast::{
    Cell, Row, Table,
    model::{MapSchema, row},
};
use tablecast_history::SegmentWriter;
use tablecast_parquet::Sorter;
use tablecast_postgres::{LineParser, Plan, Selection, SnapshotReader};
use tablecast_protocol::delta::{FrameWriter, Record};
use tablecast_replica::Replica;

use crate::capture::gate::Gate;

const SORT_BYTES: usize = 64 << 20;
const FRAME_BYTES: usize = 1 << 20;
/// Followers take a larger difference from the bucket.
const SERVED_FRAMES: usize = 32;

/// One transaction of records, applied to the copy as they come.
pub(super) struct Difference<'a> {
    replica: &'a mut Replica,
    gate: &'a mut Gate,
    /// Until the first change.
    begin: Option<Record<'static>>,
    frame: FrameWriter,
    pub segment: SegmentWriter,
    /// The frames before the last, unless they are too many.
    pub frames: Option<Vec<FrameWriter>>,
}

impl<'a> Difference<'a> {
    pub fn new(replica: &'a mut Replica, gate: &'a mut Gate, begin: Record<'static>) -> Self {
        let (frame, segment) = Default::default();
        Self { replica, gate, begin: Some(begin), frame, segment, frames: Some(Vec::new()) }
    }

    pub fn is_empty(&self) -> bool {
        self.begin.is_some()
    }

    /// Ends the transaction, and gives its last frame.
    pub fn commit(&mut self, position: u64) -> Result<FrameWriter> {
        if !self.is_empty() {
            self.push(Record::Commit { position })?;
        }
        self.segment.append(self.frame.records())?;
        self.gate.count(self.frame.records(), Timestamp::now());
        Ok(std::mem::take(&mut self.frame))
    }

    fn push(&mut self, record: Record<'_>) -> Result<()> {
        if self.frame.records().len() >= FRAME_BYTES {
            let full = std::mem::take(&mut self.frame);
            self.segment.append(full.records())?;
            self.gate.count(full.records(), Timestamp::now());
            self.frames.take_if(|frames| frames.len() == SERVED_FRAMES);
            if let Some(frames) = &mut self.frames {
                frames.push(full);
            }
        }
        for record in self.begin.take().into_iter().chain([record]) {
            self.frame.push(record);
            self.replica.apply(record)?;
        }
        Ok(())
    }

    /// Makes `new` the row under a key that has `old` in the copy.
    fn replace(
        &mut self,
        table: Table<'_>,
        old: Option<Row<'_>>,
        new: Option<&[u8]>,
    ) -> Result<()> {
        let table = table.position() as u32;
        match (old, new) {
            (None, None) => Ok(()),
            (None, Some(row)) => self.push(Record::Insert { table, row }),
            (Some(old), None) => self.push(Record::Delete { table, key: &row::encode(old.key()?) }),
            (Some(old), Some(row))
                if old.cells().map(Result::ok).eq(row::cells(row).map(Result::ok)) =>
            {
                Ok(())
            }
            (Some(_), Some(row)) => self.push(Record::Update { table, old_key: None, row }),
        }
    }

    /// Compares the rows with a version above `cursor`.
    pub async fn of_changes(
        &mut self,
        reader: &mut SnapshotReader<'_>,
        plan: &Plan,
        table: Table<'_>,
        cursor: i64,
    ) -> Result<()> {
        for (selection, belongs) in
            [(Selection::ChangedAfter(cursor), true), (Selection::RemovedAfter(cursor), false)]
        {
            read(reader, plan, table, selection, |row, cells| {
                let key: Vec<_> = table.schema().key.iter().map(|&column| cells[column]).collect();
                self.replace(table, table.get(&key[..])?, belongs.then_some(row))
            })
            .await?;
        }
        Ok(())
    }

    /// Compares every row, by merging the two in key order. `map` is the table's own.
    pub async fn of_table(
        &mut self,
        reader: &mut SnapshotReader<'_>,
        plan: &Plan,
        table: Table<'_>,
        map: &MapSchema,
    ) -> Result<()> {
        let key_of = |cells: &[Cell<'_>]| {
            let mut key = Vec::new();
            map.write_key(cells, &mut key);
            key
        };
        let mut sorter = Sorter::new(SORT_BYTES);
        read(reader, plan, table, Selection::All, |row, cells| {
            Ok(sorter.push(&key_of(cells), row)?)
        })
        .await?;
        let mut rows = table.scan().map(|row| {
            let row = row?;
            anyhow::Ok((key_of(&row.cells().collect::<Result<Vec<_>, _>>()?), row))
        });
        let mut old = rows.next().transpose()?;
        let mut merge = |new: Option<(&[u8], &[u8])>| {
            while let Some((_, gone)) =
                old.take_if(|(key, _)| new.is_none_or(|(new, _)| **key < *new))
            {
                self.replace(table, Some(gone), None)?;
                old = rows.next().transpose()?;
            }
            let same = old.take_if(|(key, _)| new.is_some_and(|(new, _)| **key == *new));
            if same.is_some() {
                old = rows.next().transpose()?;
            }
            self.replace(table, same.map(|(_, row)| row), new.map(|(_, row)| row))
        };
        sorter
            .finish(|key, row| merge(Some((key, row))))
            .with_context(|| format!("cannot compare {}", table.name()))?;
        merge(None)
    }
}

async fn read(
    reader: &mut SnapshotReader<'_>,
    plan: &Plan,
    table: Table<'_>,
    selection: Selection,
    mut visit: impl FnMut(&[u8], &[Cell<'_>]) -> Result<()>,
) -> Result<()> {
    let mut parser = LineParser::default();
    reader.start_table(table.position(), selection).await?;
    loop {
        let (lines, is_last) = reader.next_chunk().await?;
        for line in lines.iter() {
            let row = parser.parse(plan, table.position(), line)?;
            visit(row, &row::cells(row).collect::<Result<Vec<_>, _>>()?)?;
        }
        if is_last {
            return Ok(());
        }
    }
}

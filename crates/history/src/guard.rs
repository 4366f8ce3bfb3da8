//! Counts each table's rows from its changes, and finds the change that takes away too many.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use tablecast::model::{Epoch, TableName, Version};
use tablecast_protocol::{
    Hold,
    delta::{self, Record},
};
use tablecast_spec::Guards;

use crate::{History, Manifest, Result, error::unless_damaged};

/// A loss is measured from the most rows that a table had within this time.
const WINDOW: Duration = Duration::from_hours(1);

/// The rows of one epoch's tables, now and lately.
pub struct Guard {
    limits: Guards,
    /// The state that the counts describe.
    version: Version,
    /// Losses up to here hold nothing.
    accepted: Option<Version>,
    tables: Vec<Count>,
    /// The tables that the open transaction has touched.
    touched: Vec<usize>,
    /// Whether the counts hold the open transaction already.
    is_skipping: bool,
}

struct Count {
    name: TableName,
    rows: u64,
    /// As the open transaction has them.
    pending: Option<u64>,
    /// Counts that it had, and the minute until which it did. They fall as the minutes rise.
    peaks: VecDeque<(u64, i64)>,
}

fn minute(time: Timestamp) -> i64 {
    time.as_second() / 60
}

impl Count {
    fn remember(&mut self, rows: u64, time: Timestamp) {
        while self.peaks.pop_back_if(|(peak, _)| *peak <= rows).is_some() {}
        if self.peaks.back().is_none_or(|&(_, until)| until < minute(time)) {
            self.peaks.push_back((rows, minute(time)));
        }
    }

    /// Goes on to `rows`, and describes the loss if it is too great.
    fn change_to(&mut self, rows: u64, limits: Guards, now: Timestamp) -> Option<String> {
        let before = std::mem::replace(&mut self.rows, rows);
        if rows >= before {
            return None;
        }
        while self.peaks.pop_front_if(|(_, until)| *until < minute(now - WINDOW)).is_some() {}
        self.remember(before, now);
        let (peak, most) = (self.peaks[0].0, limits.max_deleted_percent);
        (u128::from(peak - rows) * 100 > u128::from(peak) * u128::from(most)).then(|| {
            // Or every later delete would cost a write to the bucket.
            self.peaks.clear();
            format!(
                "{} went from {peak} rows to {rows}, and guards.maxDeletedPercent is {most}",
                self.name
            )
        })
    }
}

impl Guard {
    fn new(limits: Guards, manifest: &Manifest, accepted: Option<Version>) -> Self {
        let count = |(name, rows): (&TableName, u64)| Count {
            name: name.clone(),
            rows,
            pending: None,
            peaks: VecDeque::new(),
        };
        let tables = manifest.rows().map(count).collect();
        let version = manifest.version;
        Self { limits, version, accepted, tables, touched: Vec::new(), is_skipping: false }
    }

    /// Forgets the losses so far, if a person has accepted more than before.
    pub fn accept(&mut self, accepted: Option<Version>) {
        if std::mem::replace(&mut self.accepted, accepted) != accepted {
            self.tables.iter_mut().for_each(|table| table.peaks.clear());
        }
    }

    /// Counts a frame's records, and gives the first transaction among them that must be held.
    pub fn count_all(&mut self, frame: &[u8], now: Timestamp) -> Option<Hold> {
        let records = delta::records(frame).map_while(Result::ok);
        let holds = records.filter_map(|record| self.count(record, now));
        holds.reduce(|first, last| Hold { cause: last.cause, ..first })
    }

    /// Counts a record. A transaction that begins again is counted once.
    fn count(&mut self, record: Record<'_>, now: Timestamp) -> Option<Hold> {
        match record {
            Record::Begin { commit_start, .. } => {
                self.touched.drain(..).for_each(|table| self.tables[table].pending = None);
                self.is_skipping = commit_start < self.version.position;
            }
            _ if self.is_skipping => {}
            Record::Insert { table, .. } => self.change(table, |rows| rows + 1),
            Record::Delete { table, .. } => self.change(table, |rows| rows.saturating_sub(1)),
            Record::Truncate { table } => self.change(table, |_| 0),
            Record::Commit { position } => {
                return self.commit(Version { position, ..self.version }, now);
            }
            _ => {}
        }
        None
    }

    fn change(&mut self, table: u32, change: impl FnOnce(u64) -> u64) {
        let Some(count) = self.tables.get_mut(table as usize) else { return };
        if count.pending.replace(change(count.pending.unwrap_or(count.rows))).is_none() {
            self.touched.push(table as usize);
        }
    }

    fn commit(&mut self, cause: Version, now: Timestamp) -> Option<Hold> {
        let mut loss = None;
        for table in self.touched.drain(..) {
            let count = &mut self.tables[table];
            let rows = count.pending.take().unwrap_or(count.rows);
            if self.accepted >= Some(cause) {
                count.rows = rows;
            } else {
                loss = loss.or(count.change_to(rows, self.limits, now));
            }
        }
        let version = std::mem::replace(&mut self.version, cause);
        loss.map(|message| Hold { version, cause, message })
    }

    /// Notes that the tables of a snapshot, of any epoch, had its rows until `time`.
    fn remember(&mut self, manifest: &Manifest, time: Timestamp) {
        let rows: HashMap<_, _> = manifest.rows().collect();
        for count in &mut self.tables {
            rows.get(&count.name).inspect(|&&rows| count.remember(rows, time));
        }
    }

    /// Takes the step to the first snapshot of a later epoch as one more transaction.
    fn rebuild(&mut self, manifest: &Manifest) -> Option<Hold> {
        for (name, rows) in manifest.rows() {
            if let Some(table) = self.tables.iter().position(|count| count.name == *name) {
                self.change(table as u32, |_| rows);
            }
        }
        self.commit(manifest.version, manifest.finished)
    }
}

impl History {
    /// A guard that has counted all that the bucket has of an epoch, if that has a snapshot. It holds
    /// the pods if an earlier one should have.
    pub async fn guard(&self, epoch: Epoch, limits: Guards) -> Result<Option<Guard>> {
        for name in self.manifests(epoch).await? {
            if let Some(manifest) = unless_damaged(self.manifest(&name).await)? {
                let (guard, holds) = self.count_from(&manifest, limits).await?;
                for hold in &holds {
                    self.hold(hold).await?;
                }
                return Ok(Some(guard));
            }
        }
        Ok(None)
    }

    /// Holds the pods if this snapshot, which is not stored yet, opens an epoch that has lost too many
    /// rows, by then or since. No relay counts an epoch before it has a snapshot.
    pub async fn guard_rebuild(&self, manifest: &Manifest, limits: Guards) -> Result<()> {
        let served = self.newest_manifests().await?.first().map(|name| name.version.epoch);
        let Some(served) = served.filter(|&served| served < manifest.version.epoch) else {
            return Ok(());
        };
        let Some(mut old) = self.guard(served, limits).await? else { return Ok(()) };
        let version = old.version;
        let (_, later) = self.count_from(manifest, limits).await?;
        for Hold { cause, message, .. } in old.rebuild(manifest).into_iter().chain(later) {
            self.hold(&Hold { version, cause, message: format!("in a rebuild, {message}") })
                .await?;
        }
        Ok(())
    }

    /// Counts the deltas after a snapshot, and gives what they should have held.
    async fn count_from(&self, base: &Manifest, limits: Guards) -> Result<(Guard, Vec<Hold>)> {
        let mut guard = Guard::new(limits, base, self.pins().await?.accepted);
        for (manifest, until) in self.recent_before(base, guard.accepted).await?.iter().rev() {
            guard.remember(manifest, *until);
        }
        let (Version { epoch, position }, mut holds) = (base.version, Vec::new());
        let counting = async {
            let chain = self.chain(epoch, position).await?;
            for segment in chain.iter().filter(|segment| segment.has_commit_after(position)) {
                let time = Timestamp::from_microsecond(segment.as_of).unwrap_or_default();
                let mut frames = self.read_segment(epoch, segment).await?;
                while let Some(frame) = frames.next().await? {
                    holds.extend(guard.count_all(&frame, time));
                }
            }
            Ok(())
        };
        // Damage ends this epoch soon, and must not stop the relay that will open the next.
        unless_damaged(counting.await)?;
        Ok((guard, holds))
    }

    /// The snapshots before `base` that were the newest at some time within the window, each with the
    /// time until which it was. Newest first.
    async fn recent_before(
        &self,
        base: &Manifest,
        accepted: Option<Version>,
    ) -> Result<Vec<(Manifest, Timestamp)>> {
        let (mut recent, mut until) = (Vec::new(), base.finished);
        for epoch in self.epochs().await?.into_iter().filter(|&e| e <= base.version.epoch) {
            for name in self.manifests(epoch).await?.iter().filter(|n| n.version < base.version) {
                if until < Timestamp::now() - WINDOW || Some(name.version) < accepted {
                    return Ok(recent);
                }
                let manifest = unless_damaged(self.manifest(name).await)?;
                recent.extend(manifest.zip(Some(std::mem::replace(&mut until, name.finished))));
            }
        }
        Ok(recent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rows: u64) -> Count {
        Count { name: "t".parse().unwrap(), rows, pending: None, peaks: VecDeque::new() }
    }

    fn is_held(table: &mut Count, rows: u64, minute: i64) -> bool {
        let now = Timestamp::from_second(86_400 + minute * 60).unwrap();
        table.change_to(rows, Guards { max_deleted_percent: 20 }, now).is_some()
    }

    #[test]
    fn losses_add_up_within_an_hour_and_not_beyond() {
        let mut quick = table(100);
        assert!(!is_held(&mut quick, 90, 0) && !is_held(&mut quick, 80, 30));
        assert!(is_held(&mut quick, 79, 59));

        let mut slow = table(100);
        assert!(!is_held(&mut slow, 85, 0) && !is_held(&mut slow, 70, 62));
        assert!(is_held(&mut slow, 67, 63));
    }

    #[test]
    fn a_table_that_stood_still_for_days_is_measured_from_its_size() {
        let mut still = table(10);
        assert!(!is_held(&mut still, 1000, 0));
        assert!(is_held(&mut still, 500, 5000));
    }
}

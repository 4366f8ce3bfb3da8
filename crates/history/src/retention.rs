//! Deletes what no version of the retention period needs.
//!
//! A manifest goes at once, so that nobody else starts from it. Any other object is first listed in
//! `trash.json`, and goes in a later round if it is still unneeded. That round waits an hour, for the
//! pods that are loading, and for every Job that began before the list was made.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tablecast::model::{Epoch, Version};
use tablecast_protocol::SnapshotKind;

use crate::{
    History, ManifestName, Note, PARALLEL_REQUESTS, Pins, Result, Segment, epoch,
    error::unless_damaged,
};

/// A Job must give up by then, because clean-up soon takes it for dead.
pub const LONGEST_JOB: Duration = Duration::from_hours(12);
/// It also covers the difference between any two machines' clocks.
const GRACE: Duration = Duration::from_hours(1);
/// A relay resumes the newest three, and may open one more.
const WATCHED_EPOCHS: usize = 4;
const TRASH: &str = "trash.json";
const JOBS: &str = "jobs/";

/// What was unneeded at some time. Any such list is safe, so writers may overwrite each other's.
#[derive(Default, Serialize, Deserialize)]
struct Trash {
    since: Timestamp,
    keys: HashSet<String>,
}

/// Keeps all that a Job reads or writes from being deleted, until it is given back or too old.
#[must_use]
pub struct JobLease(String);

/// An epoch, as clean-up sees it.
struct Stock {
    epoch: Epoch,
    /// Newest first.
    manifests: Vec<ManifestName>,
    is_watched: bool,
    /// Whether a relay may still add to it.
    is_open: bool,
}

impl History {
    /// Announces a Job, which must not have read anything yet.
    pub async fn begin_job(&self, now: Timestamp) -> Result<JobLease> {
        let key = format!("{JOBS}{}-{:08x}", now.as_second(), fastrand::u32(..));
        self.bucket.put(&key, Bytes::new()).await?;
        Ok(JobLease(key))
    }

    /// Says that a Job has stored its manifest, or never will.
    pub async fn end_job(&self, lease: JobLease) -> Result<()> {
        Ok(self.bucket.delete(&lease.0).await?)
    }

    /// Does a round of clean-up, unless it is too soon for one. Gives the number of objects deleted.
    pub async fn clean_up(&self, retention: Duration, now: Timestamp) -> Result<usize> {
        let trash: Trash =
            unless_damaged(self.get_json(TRASH).await)?.flatten().unwrap_or_default();
        // Before the manifests are listed, since a Job stores its own before it ends.
        let busy_since = self.oldest_job(now).await?.unwrap_or(now).min(now);
        if trash.since > busy_since - GRACE {
            return Ok(0);
        }
        let mut stocks = self.take_stock().await?;
        let pins = self.pins().await?;
        let expired = self.expire(&mut stocks, now - retention, &pins).await?;
        if !self.withdraw(&expired, &pins).await? {
            return Ok(0);
        }

        let mut unneeded = Vec::new();
        for stock in &stocks {
            unneeded.extend(self.unneeded(stock).await?);
        }
        let (ripe, fresh): (Vec<_>, _) =
            (unneeded.into_iter()).partition(|key| trash.keys.contains(key));
        let trash = Trash { since: now.max(Timestamp::now()), keys: HashSet::from_iter(fresh) };
        self.delete_all(&ripe).await?;
        self.put_json(TRASH, &trash).await?;
        Ok(expired.len() + ripe.len())
    }

    /// When the oldest Job began that may still run. The leases of the others are deleted.
    async fn oldest_job(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let began = |key: &str| {
            let (second, _) = key.strip_prefix(JOBS)?.split_once('-')?;
            Timestamp::from_second(second.parse().ok()?).ok()
        };
        let mut running = Vec::new();
        for lease in self.bucket.list(JOBS, None).await? {
            match began(&lease.key) {
                Some(time) if time < now - LONGEST_JOB - GRACE => {
                    self.bucket.delete(&lease.key).await?
                }
                time => running.extend(time),
            }
        }
        Ok(running.into_iter().min())
    }

    /// Every epoch, newest first.
    async fn take_stock(&self) -> Result<Vec<Stock>> {
        let mut stocks = Vec::new();
        for epoch in self.epochs().await? {
            let is_watched = stocks.len() < WATCHED_EPOCHS;
            stocks.push(Stock {
                epoch,
                is_watched,
                is_open: is_watched && self.note(epoch, Note::End).await?.is_none(),
                manifests: self.manifests(epoch).await?,
            });
        }
        Ok(stocks)
    }

    /// Takes out, and gives the keys of, the manifests before the newest usable one that was there at
    /// `horizon`. The newest full one stays, because the schedule goes by its time, and so does the
    /// base of each pin.
    async fn expire(
        &self,
        stocks: &mut [Stock],
        horizon: Timestamp,
        pins: &Pins,
    ) -> Result<Vec<String>> {
        let pinned = pins.pin.iter().map(|pin| pin.version);
        let mut baseless: Vec<_> =
            pinned.chain(pins.hold.iter().map(|hold| hold.version)).collect();
        let (mut has_base, mut has_full) = (false, false);
        let mut expired = Vec::new();
        for stock in stocks {
            for name in std::mem::take(&mut stock.manifests) {
                let is_full = name.kind == SnapshotKind::Full;
                let leads_to = |pin: &Version| pin.epoch == stock.epoch && *pin >= name.version;
                let is_pinned = baseless.iter().any(leads_to);
                if is_pinned && self.is_usable(&name).await? {
                    baseless.retain(|pin| !leads_to(pin));
                }
                if has_base && (has_full || !is_full) && !is_pinned {
                    expired.push(name.key);
                    continue;
                }
                has_full |= is_full;
                has_base = has_base || (name.finished <= horizon && self.is_usable(&name).await?);
                stock.manifests.push(name);
            }
        }
        Ok(expired)
    }

    /// Deletes manifests, and tells whether they stay deleted: a pin that came meanwhile may need one.
    async fn withdraw(&self, manifests: &[String], pins: &Pins) -> Result<bool> {
        for key in manifests {
            let Some(content) = self.bucket.get(key).await? else { continue };
            self.bucket.delete(key).await?;
            if self.pins().await.ok().as_ref() != Some(pins) {
                return Ok(self.bucket.put(key, content).await.map(|()| false)?);
            }
        }
        Ok(true)
    }

    async fn is_usable(&self, name: &ManifestName) -> Result<bool> {
        let checked = async { self.check_present(&self.manifest(name).await?).await };
        Ok(unless_damaged(checked.await)?.is_some())
    }

    /// The keys in an epoch that neither its manifests nor the relay need. Strays are left alone.
    async fn unneeded(&self, stock: &Stock) -> Result<Vec<String>> {
        let prefix = epoch::key(stock.epoch, "");
        let objects = self.bucket.list(&prefix, None).await?;
        let used = self.used_shards(&stock.manifests).await?;
        let segments = objects.iter().filter_map(|found| Segment::parse(&found.key));
        let end = segments.map(|segment| segment.through).max().unwrap_or(0);
        let needed_from = match stock.manifests.last() {
            // The relay resumes from the last segment.
            Some(oldest) => Some(oldest.version.position.min(end)),
            None => stock.is_open.then_some(0),
        };
        let is_unneeded = |key: &String| match key[prefix.len()..].split_once('/') {
            Some(("shards", name)) if name.ends_with(".parquet") => {
                used.as_ref().is_some_and(|used| !used.contains(key))
            }
            Some(("deltas", _)) => Segment::parse(key)
                .is_some_and(|segment| needed_from.is_none_or(|from| segment.through < from)),
            _ => needed_from.is_none() && !stock.is_watched && epoch::is_record(stock.epoch, key),
        };
        let keys = objects.into_iter().map(|object| object.key);
        Ok(keys.filter(is_unneeded).collect())
    }

    /// `None` if a manifest cannot be read, and so may name any shard.
    async fn used_shards(&self, names: &[ManifestName]) -> Result<Option<HashSet<String>>> {
        let mut used = HashSet::new();
        for name in names {
            let Some(manifest) = unless_damaged(self.manifest(name).await)? else {
                return Ok(None);
            };
            used.extend(manifest.shards().map(|shard| shard.key.clone()));
        }
        Ok(Some(used))
    }

    async fn delete_all(&self, keys: &[String]) -> Result<()> {
        let deletes: Vec<_> = keys.iter().map(|key| self.bucket.delete(key)).collect();
        let deleted = stream::iter(deletes).buffer_unordered(PARALLEL_REQUESTS);
        Ok(deleted.try_collect().await?)
    }
}

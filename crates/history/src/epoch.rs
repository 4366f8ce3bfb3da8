//! An epoch is one unbroken history under one schema. Only the capturing relay opens one.

use serde::{Deserialize, Serialize};
use tablecast::model::Epoch;
use tablecast_postgres::Plan;
use tablecast_protocol::Problem;

use crate::{History, Result};

/// What an epoch reads, from which server, and from where on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EpochRecord {
    /// The epoch.
    pub epoch: Epoch,
    /// Why it was opened.
    pub cause: Problem,
    /// How many epochs up to this one were opened because of drift.
    pub drifts: u32,
    /// The hash of all in the resource that shapes the copy.
    pub spec_hash: String,
    /// The server's system identifier.
    pub system_id: String,
    /// The server's timeline at `start`.
    pub timeline: u32,
    /// Its deltas hold every transaction that commits from here on.
    pub start: u64,
    /// The tables, and the catalog's fingerprint.
    pub plan: Plan,
}

/// Something said of an epoch after it was opened.
#[derive(Clone, Copy, Debug)]
pub enum Note {
    /// It should be replaced, and may go on until then.
    Rebuild,
    /// Nothing more is added to it.
    End,
    /// A Job asks a polling relay to compare every row with the database.
    Compare,
    /// The relay has done so, for the request that this repeats.
    Compared,
}

pub(crate) fn key(epoch: Epoch, rest: &str) -> String {
    format!("epochs/{epoch}/{rest}")
}

/// Whether this is the key of an epoch's record, or of a note on it.
pub(crate) fn is_record(epoch: Epoch, found: &str) -> bool {
    [
        key(epoch, "epoch.json"),
        Note::Rebuild.key(epoch),
        Note::End.key(epoch),
        Note::Compare.key(epoch),
        Note::Compared.key(epoch),
    ]
    .iter()
    .any(|record| record == found)
}

impl Note {
    fn key(self, epoch: Epoch) -> String {
        let name = match self {
            Self::Rebuild => "rebuild.json",
            Self::End => "end.json",
            Self::Compare => "compare.json",
            Self::Compared => "compared.json",
        };
        key(epoch, name)
    }
}

impl EpochRecord {
    /// A name for an epoch after `newest`. It follows the clock where it can, so that versions keep
    /// rising for running pods even if the bucket was emptied.
    pub fn next_epoch(newest: Option<Epoch>) -> Epoch {
        let clock = u32::try_from(jiff::Timestamp::now().as_second()).unwrap_or_default();
        let above = newest.map_or(0, |newest| newest.number.saturating_add(1));
        Epoch { number: clock.max(above), nonce: fastrand::u32(..) }
    }
}

impl History {
    /// The epochs, newest first.
    pub async fn epochs(&self) -> Result<Vec<Epoch>> {
        let names = self.bucket.list_directories("epochs/").await?;
        Ok(names.iter().rev().filter_map(|name| name.parse().ok()).collect())
    }

    /// Stores a new epoch's record.
    pub async fn open_epoch(&self, record: &EpochRecord) -> Result<()> {
        self.put_json(&key(record.epoch, "epoch.json"), record).await
    }

    /// An epoch's record.
    pub async fn epoch(&self, epoch: Epoch) -> Result<EpochRecord> {
        let key = key(epoch, "epoch.json");
        self.get_json(&key).await?.ok_or_else(|| crate::Error::damaged(&key, "it is gone"))
    }

    /// Says something of an epoch, and why.
    pub async fn add_note(&self, epoch: Epoch, note: Note, cause: &Problem) -> Result<()> {
        self.put_json(&note.key(epoch), cause).await
    }

    /// The cause given with a note, if the epoch has it.
    pub async fn note(&self, epoch: Epoch, note: Note) -> Result<Option<Problem>> {
        self.get_json(&note.key(epoch)).await
    }
}

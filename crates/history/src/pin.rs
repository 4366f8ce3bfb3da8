//! The version at which the whole fleet stands still. It is in the bucket so that a pod that starts
//! with no relay cannot walk past it.

use serde::{Deserialize, Serialize};
use tablecast::model::Version;
use tablecast_protocol::Hold;

use crate::{Error, History, Result};

/// People write one object and guards the other, so that neither can undo the other's write.
const PIN: &str = "pin.json";
const GUARD: &str = "guard.json";

/// What keeps pods from the newest version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pins {
    /// A person's choice.
    pub pin: Option<Pin>,
    /// A guard's.
    pub hold: Option<Hold>,
    /// A person has accepted every loss of rows up to here.
    pub accepted: Option<Version>,
}

/// A version that a person chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// The version.
    pub version: Version,
    /// Whether `pinnedVersion` set it, so that it goes when that field does.
    pub is_declared: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct GuardRecord {
    hold: Option<Hold>,
    accepted: Option<Version>,
}

impl Pins {
    /// The version that every pod must serve, if any. A person overrules a guard.
    pub fn version(&self) -> Option<Version> {
        self.pin.map(|pin| pin.version).or(self.hold.as_ref().map(|hold| hold.version))
    }
}

impl History {
    /// Reads the pins. A hold is stored before what it holds back, so read them after a listing.
    pub async fn pins(&self) -> Result<Pins> {
        let (pin, GuardRecord { hold, accepted }) =
            futures::try_join!(self.get_json(PIN), self.guard_record())?;
        Ok(Pins { pin, hold, accepted })
    }

    async fn guard_record(&self) -> Result<GuardRecord> {
        Ok(self.get_json(GUARD).await?.unwrap_or_default())
    }

    /// Sets a person's pin, unless the bucket cannot rebuild that version, or takes it away.
    pub async fn set_pin(&self, pin: Option<Pin>) -> Result<()> {
        let Some(pin) = pin else {
            return Ok(self.bucket.delete(PIN).await?);
        };
        self.check_version(pin.version).await?;
        self.put_json(PIN, &pin).await?;
        // A round of clean-up may have ended between the two.
        self.check_version(pin.version).await
    }

    /// Holds the pods, unless they are held already or the loss was accepted.
    pub async fn hold(&self, hold: &Hold) -> Result<()> {
        let record = self.guard_record().await?;
        if record.hold.is_some() || record.accepted >= Some(hold.cause) {
            return Ok(());
        }
        self.put_json(GUARD, &GuardRecord { hold: Some(hold.clone()), ..record }).await
    }

    /// Lifts a hold, and accepts all that the bucket has by now.
    pub async fn release_hold(&self) -> Result<()> {
        let hold = match self.guard_record().await {
            Ok(GuardRecord { hold: None, .. }) => return Ok(()),
            Err(Error::Damaged { .. }) => None,
            record => record?.hold,
        };
        let accepted = self.newest_version().await?.max(hold.map(|hold| hold.cause));
        self.put_json(GUARD, &GuardRecord { hold: None, accepted }).await
    }
}

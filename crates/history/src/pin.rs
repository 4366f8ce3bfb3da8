//! The version at which the whole fleet stands still. It is in the bucket so that a pod that starts
//! with no relay cannot walk past it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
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
    /// The newest version when pods were last let go. What lies before it was kept from readers.
    pub resumed: Option<Version>,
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
#[serde(deny_unknown_fields)]
struct PinRecord {
    pin: Option<Pin>,
    resumed: Option<Version>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GuardRecord {
    hold: Option<Hold>,
    accepted: Option<Version>,
    resumed: Option<Version>,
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
        let (PinRecord { pin, resumed }, guard) =
            futures::try_join!(self.record(PIN), self.record::<GuardRecord>(GUARD))?;
        let resumed = resumed.max(guard.resumed);
        Ok(Pins { pin, hold: guard.hold, accepted: guard.accepted, resumed })
    }

    async fn record<T: Default + DeserializeOwned>(&self, key: &str) -> Result<T> {
        match self.get_json(key).await {
            Err(Error::Damaged { cause, .. }) => {
                Err(Error::damaged(key, format!("{cause}; `tablecast unpin -f` replaces it")))
            }
            record => Ok(record?.unwrap_or_default()),
        }
    }

    /// Sets a person's pin, unless the bucket cannot rebuild that version, or takes it away.
    pub async fn set_pin(&self, pin: Option<Pin>) -> Result<()> {
        let Some(Pin { version, .. }) = pin else {
            if matches!(self.record(PIN).await, Ok(PinRecord { pin: None, .. })) {
                return Ok(());
            }
            let resumed = self.newest_version().await?;
            return self.put_json(PIN, &PinRecord { pin, resumed }).await;
        };
        self.check_version(version).await?;
        self.put_json(PIN, &PinRecord { pin, resumed: None }).await?;
        // A round of clean-up may have ended between the two.
        self.check_version(version).await
    }

    /// Holds the pods, unless the loss was accepted. If they are held already they stay where they
    /// are, and lifting that hold accepts this loss too.
    pub async fn hold(&self, hold: &Hold) -> Result<()> {
        let record: GuardRecord = self.record(GUARD).await?;
        if record.accepted.max(record.hold.as_ref().map(|first| first.cause)) >= Some(hold.cause) {
            return Ok(());
        }
        let hold = Hold { cause: hold.cause, ..record.hold.unwrap_or_else(|| hold.clone()) };
        self.put_json(GUARD, &GuardRecord { hold: Some(hold), ..record }).await
    }

    /// Lifts a hold, and accepts all that the bucket has by now.
    pub async fn release_hold(&self) -> Result<()> {
        let hold = match self.record(GUARD).await {
            Ok(GuardRecord { hold: None, .. }) => return Ok(()),
            Err(Error::Damaged { .. }) => None,
            record => record?.hold,
        };
        let resumed = self.newest_version().await?;
        let accepted = resumed.max(hold.map(|hold| hold.cause));
        self.put_json(GUARD, &GuardRecord { hold: None, accepted, resumed }).await
    }
}

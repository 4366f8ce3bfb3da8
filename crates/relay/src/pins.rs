//! The relay's copy of the bucket's pins. Pods go by the bucket, and only learn here when to look.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, ensure};
use tablecast_history::{Error, History, Owner, Pin, Pins, Result};
use tablecast_spec::{Bucket, ReplicatedDataset};
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

use crate::{
    FirstFailure,
    state::{Concern, State},
};

/// Commands and Jobs write the pins, and may have no way to a relay.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct PinBoard {
    /// Locked for a whole reading, so that an older one cannot replace a newer.
    history: Mutex<Option<History>>,
    bucket: Bucket,
    pins: watch::Sender<Pins>,
}

impl PinBoard {
    pub fn new(bucket: Bucket) -> Self {
        Self { history: Mutex::default(), bucket, pins: watch::Sender::default() }
    }

    pub fn current(&self) -> watch::Ref<'_, Pins> {
        self.pins.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Pins> {
        self.pins.subscribe()
    }

    pub async fn refresh(&self) -> Result<()> {
        self.refresh_after(async |_| Ok(())).await
    }

    /// Changes the bucket, and shows the result.
    pub async fn refresh_after(&self, edit: impl AsyncFnOnce(History) -> Result<()>) -> Result<()> {
        let mut opened = self.history.lock().await;
        let history = match &*opened {
            Some(history) => history,
            None => opened.insert(History::open(&self.bucket).await?),
        };
        edit(history.clone()).await?;
        let pins = history.pins().await?;
        let before = self.current().version();
        match pins.version() {
            same if same == before => {}
            Some(version) => tracing::warn!(%version, "pods are pinned"),
            None => tracing::info!("pods follow the database again"),
        }
        self.pins.send_if_modified(|old| std::mem::replace(old, pins.clone()) != pins);
        Ok(())
    }

    pub async fn keep_current(&self) -> Infallible {
        loop {
            // Capture meets the same errors, and reports them.
            if let Err(error) = self.refresh().await {
                tracing::debug!("cannot read the pins: {error}");
            }
            sleep(LOOK_INTERVAL).await;
        }
    }
}

/// Makes the bucket agree with the file's `pinnedVersion`, whether or not the relay can capture. A
/// command's pin outlasts a file with none.
pub(crate) async fn declare(
    dataset: &ReplicatedDataset,
    state: &State,
    first_failure: FirstFailure,
) -> anyhow::Result<()> {
    let version = dataset.spec.pinned_version.as_deref().map(str::parse).transpose();
    let pin =
        version.context("spec.pinnedVersion")?.map(|version| Pin { version, is_declared: true });
    loop {
        let owner = Owner::of(dataset, None);
        let declared = state.pins.refresh_after(async move |history| {
            let stored = history.pins().await?.pin;
            if pin != stored && (pin.is_some() || stored.is_some_and(|pin| pin.is_declared)) {
                history.check_owner(&owner).await?;
                history.set_pin(pin).await?;
            }
            Ok(())
        });
        let Err(error) = declared.await else { break };
        // Capture meets any other error too, and reports it.
        if let Error::NoSuchVersion(_) = error {
            ensure!(first_failure == FirstFailure::Retry, "spec.pinnedVersion: {error}");
            state.report(Concern::Pin, Some((&error).into()));
        }
        sleep(LOOK_INTERVAL).await;
    }
    state.report(Concern::Pin, None);
    Ok(())
}

//! Capture without logical decoding. The relay keeps a copy of each open epoch, compares the database
//! with it, and stores each difference before it serves it, since no log would send it again.

mod cursor;
mod difference;
mod poller;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use tablecast_postgres::PollHolder;
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use super::{Context, epochs::Epochs, gate::Gate, inspector, shelf::Shelf};
use poller::Poller;

const RENEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(context: &Context<'_>, holder: PollHolder, epochs: Epochs) -> Result<()> {
    let mut shelf = Shelf::new(context, &epochs);
    shelf.refresh().await?;
    let (holder, look) = (Arc::new(Mutex::new(holder)), Arc::new(Notify::new()));
    let pollers =
        epochs.open.iter().map(|open| Poller::new(context, open, holder.clone(), look.clone()));
    let pollers: Vec<_> = pollers.collect();
    let gates: Vec<_> =
        epochs.open.iter().map(|open| Gate::new(context, open.record.epoch)).collect();
    let _capturing =
        context.begin_capturing(&epochs, pollers.iter().map(|poller| poller.feed.clone()));
    let renew = async {
        loop {
            holder.lock().await.position().await?;
            sleep(RENEW_INTERVAL).await;
        }
    };
    tokio::select! {
        ended = try_join_all(pollers.into_iter().zip(gates).map(|(poller, gate)| poller.run(gate))) => ended.map(drop),
        lost = renew => lost,
        () = shelf.watch(&look) => Ok(()),
        () = inspector::watch(context, epochs.held_back.is_some()) => Ok(()),
    }
}

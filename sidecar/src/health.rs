//! What the sidecar says of itself, in its log and to the relay.

use std::{
    convert::Infallible,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use tablecast_protocol::{Backoff, PodReport, Problem};
use tablecast_replica::Position;
use tokio::{sync::Notify, time::timeout};

use crate::RelayLink;

const REPORT_INTERVAL: Duration = Duration::from_secs(4);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// Keeps a report within what the relay accepts.
const LONGEST_MESSAGE: usize = 1000;

/// The two things that can fail apart from each other.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Loading,
    Following,
}

pub(crate) struct Health {
    name: String,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    published: Option<Position>,
    problems: [Option<Problem>; 2],
    repairs: u32,
}

impl Health {
    pub fn new(name: String, published: Option<Position>) -> Self {
        Self {
            name,
            state: Mutex::new(State { published, ..State::default() }),
            news: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of this lock panics")
    }

    pub fn set_published(&self, published: Option<Position>) {
        let epoch = |position: Option<Position>| position.map(|position| position.version.epoch);
        let before = std::mem::replace(&mut self.state().published, published);
        if let Some(position) = published.filter(|_| epoch(before) != epoch(published)) {
            tracing::info!(version = %position.version, "serving");
            self.news.notify_one();
        }
    }

    /// Sets or clears a problem. One that lasts is logged once.
    pub fn set_problem(&self, activity: Activity, mut problem: Option<Problem>) {
        if let Some(Problem { message, .. }) = &mut problem {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        }
        let known = &mut self.state().problems[activity as usize];
        if *known != problem {
            problem
                .iter()
                .for_each(|problem| tracing::warn!(reason = problem.reason, "{}", problem.message));
            *known = problem;
            self.news.notify_one();
        }
    }

    pub fn count_repair(&self, why: &str) {
        tracing::error!("the copy is wrong, and will be loaded again: {why}");
        self.state().repairs += 1;
    }

    fn report(&self) -> PodReport {
        let state = self.state();
        PodReport {
            name: self.name.clone(),
            version: state.published.map(|position| position.version.to_string()),
            age_seconds: state.published.map(|position| position.age().as_secs()),
            problem: state.problems.iter().flatten().next().cloned(),
            repairs: state.repairs,
        }
    }

    pub async fn report_to(&self, link: &RelayLink) -> Infallible {
        let mut backoff = Backoff::new(Duration::from_millis(100), REPORT_INTERVAL);
        loop {
            // The follower meets the same errors, and logs them.
            let Err(_) = self.report_until_failure(link, &mut backoff).await;
            backoff.wait().await;
        }
    }

    async fn report_until_failure(
        &self,
        link: &RelayLink,
        backoff: &mut Backoff,
    ) -> Result<Infallible> {
        let client = link.client()?;
        loop {
            client.report(&self.report()).await?;
            backoff.reset();
            let _ = timeout(REPORT_INTERVAL, self.news.notified()).await;
        }
    }

    /// Best effort: otherwise the pod shows as stale until the relay forgets it.
    pub async fn leave(&self, link: &RelayLink) {
        let Ok(client) = link.client() else { return };
        let leaving = async {
            // A relay that stands by turns us away, and the next attempt may reach the other.
            while client.leave(&self.name).await.is_err() {
                tokio::time::sleep(LEAVE_TIMEOUT / 20).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, leaving).await;
    }
}

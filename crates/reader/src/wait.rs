//! Waiting for the copy to reach a state, on a thread or in a task.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::dataset::Shared;
use crate::format::publication::Word;
use crate::{Dataset, Error, ErrorKind, Lsn, Result, Version, View, system};

/// How late a task's wait may time out.
const TICK: Duration = Duration::from_millis(10);

impl Dataset {
    /// Waits for a view of `version` or a later one. Pass a version from pod to pod, and a client
    /// never goes back in time.
    pub fn wait_for_version(&self, version: Version, timeout: Duration) -> Result<View> {
        self.wait(timeout, || self.view_from(version))?
            .ok_or_else(|| self.timed_out(version, timeout))
    }

    /// Waits for a view that has every commit up to `lsn`. To read your own write, commit it, and
    /// then get the token with `SELECT pg_logical_emit_message(true, 'tablecast', '')`.
    pub fn wait_for_lsn(&self, lsn: impl Into<Lsn>, timeout: Duration) -> Result<View> {
        let lsn = lsn.into();
        self.wait(timeout, || self.view_through(lsn))?.ok_or_else(|| self.timed_out(lsn, timeout))
    }

    /// [`Dataset::wait_for_version`] for any async runtime.
    pub async fn wait_for_version_async(
        &self,
        version: Version,
        timeout: Duration,
    ) -> Result<View> {
        self.wait_async(timeout, || self.view_from(version))
            .await?
            .ok_or_else(|| self.timed_out(version, timeout))
    }

    /// [`Dataset::wait_for_lsn`] for any async runtime.
    pub async fn wait_for_lsn_async(&self, lsn: impl Into<Lsn>, timeout: Duration) -> Result<View> {
        let lsn = lsn.into();
        self.wait_async(timeout, || self.view_through(lsn))
            .await?
            .ok_or_else(|| self.timed_out(lsn, timeout))
    }

    /// A count that moves with each publication and heartbeat, once it is not `seen` or time is up.
    /// With it, a client in another language has one thread sleep for all its tasks.
    #[doc(hidden)]
    pub fn wait_for_signal(&self, seen: u32, timeout: Duration) -> u32 {
        let moved = || Ok(Some(self.0.control.signal().observe()).filter(|&count| count != seen));
        self.wait(timeout, moved).ok().flatten().unwrap_or(seen)
    }

    pub(crate) fn view_if_ready(&self) -> Result<Option<View>> {
        match self.view() {
            Err(error) if error.kind() == ErrorKind::NotReady => Ok(None),
            view => view.map(Some),
        }
    }

    fn view_from(&self, version: Version) -> Result<Option<View>> {
        Ok(self.view_if_ready()?.filter(|view| view.version() >= version))
    }

    fn view_through(&self, lsn: Lsn) -> Result<Option<View>> {
        if self.through() >= lsn { self.view_if_ready() } else { Ok(None) }
    }

    fn timed_out(&self, goal: impl std::fmt::Display, timeout: Duration) -> Error {
        let message = format!(
            "the copy in {} did not reach {goal} within {timeout:?}; its age is {:.1?}",
            self.directory().display(),
            self.age()
        );
        Error::new(ErrorKind::Timeout, message)
    }

    /// Tries `attempt` after each publication and heartbeat, until it succeeds or time is up.
    pub(crate) fn wait<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (start, signal) = (Instant::now(), self.0.control.signal());
        loop {
            let seen = signal.observe();
            match (attempt()?, timeout.checked_sub(start.elapsed())) {
                (None, Some(left)) => system::wait_while(signal, seen, left),
                (outcome, _) => return Ok(outcome),
            }
        }
    }

    /// [`Dataset::wait`] in a task. One thread sleeps on behalf of all the dataset's tasks.
    pub(crate) async fn wait_async<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        let deadline = Instant::now().checked_add(timeout);
        let ticket = Ticket { dataset: self, number: NEXT_TICKET.fetch_add(1, Ordering::Relaxed) };
        std::future::poll_fn(|context| {
            let seen = self.0.control.signal().observe();
            match attempt()? {
                None if deadline.is_none_or(|deadline| Instant::now() < deadline) => {
                    ticket.sleep(Sleeper { waker: context.waker().clone(), seen, deadline })?;
                    Poll::Pending
                }
                outcome => Poll::Ready(Ok(outcome)),
            }
        })
        .await
    }

    /// Wakes tasks whose time has come, until none has waited for a second.
    fn wake_sleepers(&self) {
        let signal = self.0.control.signal();
        let (waiters, mut last_needed) = (self.0.waiters.load_full(), Instant::now());
        loop {
            let mut state = waiters.lock();
            let (seen, now) = (signal.observe(), Instant::now());
            if !state.sleepers.is_empty() {
                last_needed = now;
            } else if now - last_needed > Duration::from_secs(1) {
                state.thread_runs = false;
                return;
            }
            let is_due = |sleeper: &Sleeper| {
                sleeper.seen != seen || sleeper.deadline.is_some_and(|deadline| deadline <= now)
            };
            let due: Vec<_> = state.sleepers.extract_if(|_, sleeper| is_due(sleeper)).collect();
            drop(state);
            due.into_iter().for_each(|(_, sleeper)| sleeper.waker.wake());
            system::wait_while(signal, seen, TICK);
        }
    }
}

impl Shared {
    /// For the child of a `fork`, which has no waking thread, and may have inherited a held lock.
    /// The parent's wakers are not the child's to drop.
    pub(crate) fn forget_waiters(&self) {
        std::mem::forget(self.waiters.swap(Arc::default()));
    }
}

/// The tasks that wait on one dataset.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    sleepers: HashMap<u64, Sleeper>,
    thread_runs: bool,
}

struct Sleeper {
    waker: Waker,
    seen: u32,
    deadline: Option<Instant>,
}

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A task's place among the sleepers, given up when its future is dropped.
struct Ticket<'a> {
    dataset: &'a Dataset,
    number: u64,
}

impl Ticket<'_> {
    fn sleep(&self, sleeper: Sleeper) -> Result<()> {
        let waiters = self.dataset.0.waiters.load();
        let mut state = waiters.lock();
        if !state.thread_runs {
            let dataset = self.dataset.clone();
            let thread = std::thread::Builder::new()
                .name("tablecast-wait".to_owned())
                .spawn(move || dataset.wake_sleepers());
            thread.map_err(|error| {
                Error::new(ErrorKind::Io, format!("cannot start a thread to wait on: {error}"))
            })?;
            state.thread_runs = true;
        }
        // The thread looks under this lock, so it cannot have passed over a signal that is unseen here.
        if self.dataset.0.control.signal().observe() == sleeper.seen {
            state.sleepers.insert(self.number, sleeper);
        } else {
            drop(state);
            sleeper.waker.wake();
        }
        Ok(())
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let waiters = self.dataset.0.waiters.load();
        let sleeper = waiters.lock().sleepers.remove(&self.number);
        drop(sleeper);
    }
}

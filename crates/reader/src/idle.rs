//! Makes a process that has stopped reading let go of replaced files, which would otherwise take
//! up the volume for ever.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::dataset::Shared;
use crate::system;

const INTERVAL: Duration = Duration::from_secs(1);

static DATASETS: ArcSwapOption<Vec<Weak<Shared>>> = ArcSwapOption::const_empty();
static TIMER_RUNS: AtomicBool = AtomicBool::new(false);

pub(crate) fn register(dataset: &Arc<Shared>) {
    let before = DATASETS.rcu(|datasets| {
        let open = datasets
            .iter()
            .flat_map(|datasets| datasets.iter())
            .filter(|dataset| dataset.strong_count() > 0);
        Some(Arc::new(open.cloned().chain([Arc::downgrade(dataset)]).collect()))
    });
    if before.is_none() {
        system::after_fork(in_child);
    }
}

/// Starts the process's one timer thread, unless it runs. If that fails, the next call tries again.
pub(crate) fn ensure_timer() {
    if !TIMER_RUNS.swap(true, Ordering::AcqRel) {
        let timer = std::thread::Builder::new().name("tablecast-idle".to_owned()).spawn(|| {
            loop {
                std::thread::sleep(INTERVAL);
                for_each_dataset(Shared::catch_up);
            }
        });
        TIMER_RUNS.store(timer.is_ok(), Ordering::Release);
    }
}

/// A child has no timer, so it starts with nothing mapped. Its first view starts a timer of its own.
extern "C" fn in_child() {
    TIMER_RUNS.store(false, Ordering::Release);
    for_each_dataset(Shared::release);
    for_each_dataset(Shared::forget_waiters);
}

fn for_each_dataset(action: fn(&Shared)) {
    let datasets = DATASETS.load_full().unwrap_or_default();
    datasets.iter().filter_map(Weak::upgrade).for_each(|dataset| action(&dataset));
}

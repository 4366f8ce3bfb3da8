//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

/// Waits until `condition` holds, and panics with `what` if it does not in time.
#[track_caller]
pub fn wait_until(what: &str, deadline: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(what, deadline, || condition().then_some(()));
}

/// Waits until `attempt` gives a value, and panics with `what` if it does not in time.
#[track_caller]
pub fn wait_for<T>(what: &str, deadline: Duration, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(deadline, attempt) {
        Some(value) => value,
        None => panic!("gave up after {deadline:?} of waiting for: {what}"),
    }
}

pub(crate) fn poll<T>(deadline: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > deadline;
        let value = attempt();
        if value.is_some() || late {
            return value;
        }
        // Attempts often start a program, so a long wait must leave the CPU to what it waits for.
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_secs(1)));
    }
}

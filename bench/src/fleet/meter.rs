//! The processor time of other processes, on Linux.

use std::time::Instant;

use anyhow::{Result, ensure};

/// Started when it is made.
pub struct Meter {
    pids: Vec<u32>,
    used: f64,
    started: Instant,
}

impl Meter {
    pub fn of(pids: impl IntoIterator<Item = u32>) -> Result<Self> {
        let pids: Vec<_> = pids.into_iter().collect();
        Ok(Self { used: seconds_used(&pids)?, pids, started: Instant::now() })
    }

    /// The mean share of a core that each has used since, kernel included.
    pub fn percent(&self) -> Result<f64> {
        let each = (seconds_used(&self.pids)? - self.used) / self.pids.len() as f64;
        Ok(100.0 * each / self.started.elapsed().as_secs_f64())
    }
}

/// `/proc` counts in hundredths of a second, which is all that an idle sidecar uses in minutes.
fn seconds_used(pids: &[u32]) -> Result<f64> {
    let of = |&pid: &u32| {
        // What `clock_getcpuclockid` gives, which not every system's libc has.
        let clock = (!pid << 3 | 2) as libc::clockid_t;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes to `time`.
        let status = unsafe { libc::clock_gettime(clock, &mut time) };
        ensure!(status == 0, "the process {pid} has ended");
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    };
    pids.iter().map(of).sum()
}

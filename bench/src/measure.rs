//! Timing rivals fairly on a machine that is never quite quiet.

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};

/// What a race counts.
#[derive(Clone, Copy)]
pub enum Clock {
    /// Elapsed time.
    Wall,
    /// The time that the calling thread runs, in the kernel too. Other programs disturb it less.
    Thread,
}

impl Clock {
    /// The clock's reading.
    pub fn nanoseconds(self) -> i64 {
        let now = clock_gettime(match self {
            Self::Wall => ClockId::Monotonic,
            Self::Thread => ClockId::ThreadCPUTime,
        });
        now.tv_sec * 1_000_000_000 + now.tv_nsec
    }
}

/// Does one round's work, given the round's number, and returns a checksum of what it read.
pub type Contender<'a> = &'a mut dyn FnMut(usize) -> Result<i64>;

/// Each contender's median nanoseconds per operation. They take turns, round by round, after one
/// round to warm up, and must all read the same.
pub fn race<const N: usize>(
    clock: Clock,
    rounds: usize,
    operations: usize,
    mut contenders: [Contender<'_>; N],
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..=rounds {
        let mut agreed = None;
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let start = clock.nanoseconds();
            let checksum = contender(round)?;
            times.extend(
                (round > 0).then(|| (clock.nanoseconds() - start) as f64 / operations as f64),
            );
            ensure!(
                *agreed.get_or_insert(checksum) == checksum,
                "the contenders read different values"
            );
        }
    }
    Ok(times.map(|mut times| quantile(&mut times, 0.5)))
}

/// The value that this fraction of the samples do not exceed.
pub fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    let rank = ((samples.len() - 1) as f64 * fraction).round() as usize;
    *samples.select_nth_unstable_by(rank, f64::total_cmp).1
}

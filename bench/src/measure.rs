//! Timing rivals fairly on a machine that is never quite quiet.

use std::time::Instant;

use anyhow::{Result, ensure};

/// Does one round's work, given the round's number, and returns a checksum of what it read.
pub type Contender<'a> = &'a mut dyn FnMut(usize) -> Result<i64>;

/// Each contender's median nanoseconds per operation. They take turns, round by round, after one
/// round to warm up, and must all read the same.
pub fn race<const N: usize>(
    rounds: usize,
    operations: usize,
    mut contenders: [Contender<'_>; N],
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..=rounds {
        let mut agreed = None;
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            let checksum = contender(round)?;
            times
                .extend((round > 0).then(|| start.elapsed().as_nanos() as f64 / operations as f64));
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

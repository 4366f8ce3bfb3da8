//! Pauses between attempts.

use std::time::Duration;

/// Pauses that double up to a limit. Each is shortened at random, so that a fleet does not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    growth: f64,
}

impl Backoff {
    /// Starts at `first`, and never passes `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first, growth: 2.0 }
    }

    /// Makes each pause this many times the last, in place of twice.
    pub const fn growing_by(self, growth: f64) -> Self {
        Self { growth, ..self }
    }

    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.next = self.longest.min(self.next.mul_f64(self.growth));
        pause
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    /// Starts over.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

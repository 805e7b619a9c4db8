//! What the tests of all crates share.

use std::cell::Cell;
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};

use crate::wait::Clock;

/// The configuration of every property test: the same cases on each run, and no files left behind.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() }
}

/// Time passes only while something sleeps on it.
pub struct FakeClock(Cell<Instant>);

impl Default for FakeClock {
    fn default() -> Self {
        FakeClock(Cell::new(Instant::now()))
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Instant {
        self.0.get()
    }

    fn sleep(&self, time: Duration) {
        self.0.set(self.0.get() + time);
    }
}

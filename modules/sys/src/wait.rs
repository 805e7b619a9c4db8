//! The one wait loop: a probe, a clock and a deadline.

use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// A pause is the time waited so far divided by this, so it adds little to a wait of any length.
const PAUSES_PER_WAIT: u32 = 10;
/// Short enough that nobody notices it, long enough to cost the balancer nothing.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(80);

pub trait Clock {
    fn now(&self) -> Instant;
    fn sleep(&self, time: Duration);
}

#[derive(Clone, Copy)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

/// A budget of time that starts when it is made. Several waits may share it.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    clock: &'a dyn Clock,
    start: Instant,
    budget: Duration,
}

impl<'a> Deadline<'a> {
    pub fn after(budget: Duration) -> Self {
        Self::on(&SystemClock, budget)
    }

    pub fn on(clock: &'a dyn Clock, budget: Duration) -> Self {
        Deadline { start: clock.now(), clock, budget }
    }

    pub fn clock(&self) -> &'a dyn Clock {
        self.clock
    }

    pub fn budget(&self) -> Duration {
        self.budget
    }

    pub fn elapsed(&self) -> Duration {
        self.clock.now() - self.start
    }

    pub fn remaining(&self) -> Duration {
        self.budget.saturating_sub(self.elapsed())
    }

    /// Probes until the probe says true, and returns whether it did.
    ///
    /// It times out only on a probe begun at or after the deadline, so there is always at least
    /// one. A probe's error ends the wait: it is never taken for an answer.
    pub fn until<E>(&self, probe: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
        self.until_paced(|| LONGEST_PAUSE, probe)
    }

    /// The same, where `longest_pause` says after each probe how soon the next is worth its cost.
    pub fn until_paced<E>(
        &self,
        longest_pause: impl Fn() -> Duration,
        mut probe: impl FnMut() -> Result<bool, E>,
    ) -> Result<bool, E> {
        let first = self.elapsed();
        loop {
            let began = self.elapsed();
            if probe()? {
                return Ok(true);
            }
            if began >= self.budget {
                return Ok(false);
            }
            // A slow probe means a busy peer: leave it at least half of the time.
            let cost = self.elapsed() - began;
            let pause = ((began - first) / PAUSES_PER_WAIT).min(longest_pause()).max(SHORTEST_PAUSE);
            self.clock.sleep(pause.max(cost).min(self.remaining()));
        }
    }
}

/// A duration as results show it: seconds, to the millisecond.
pub fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeClock;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn returns_soon_after_the_probe_turns_true() {
        for (needed, latest) in [(1, 5), (160, 176), (330, 363), (7000, 7080)] {
            let clock = FakeClock::default();
            let deadline = Deadline::on(&clock, 125 * SECOND);
            assert_eq!(deadline.until(|| Ok::<_, ()>(deadline.elapsed().as_millis() >= needed)), Ok(true));
            assert!(deadline.elapsed().as_millis() <= latest, "{needed}");
        }
    }

    #[test]
    fn times_out_at_the_deadline_and_not_before() {
        let clock = FakeClock::default();
        let deadline = Deadline::on(&clock, 3 * SECOND);
        assert_eq!(deadline.until(|| Ok::<_, ()>(false)), Ok(false));
        assert_eq!(deadline.elapsed(), 3 * SECOND);
    }

    #[test]
    fn probes_at_the_deadline_even_with_no_budget() {
        for budget in [Duration::ZERO, SECOND] {
            let clock = FakeClock::default();
            let deadline = Deadline::on(&clock, budget);
            assert_eq!(deadline.until(|| Ok::<_, ()>(deadline.elapsed() == budget)), Ok(true));
        }
    }

    #[test]
    fn a_failed_probe_is_an_error() {
        assert_eq!(Deadline::after(SECOND).until(|| Err("broken")), Err("broken"));
    }

    #[test]
    fn a_slow_probe_gets_half_of_the_time() {
        let clock = FakeClock::default();
        let mut probes = 0;
        let outcome = Deadline::on(&clock, 10 * SECOND).until(|| {
            probes += 1;
            clock.sleep(SECOND);
            Ok::<_, ()>(false)
        });
        assert_eq!((outcome, probes), (Ok(false), 6));
    }
}

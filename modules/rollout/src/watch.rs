//! Counting how the requests of servers fare. The controller adds up all balancers, and judges.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::Serialize;
use sluice_sys::wait::Deadline;

use crate::member::Member;
use crate::probe;
use crate::record::Key;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// On a large balancer, reading the counters may take this part of the time at most.
const PAUSES_PER_READING: u32 = 10;
/// So many new failures are worth a report, if they are more than the tolerated share.
const NOTEWORTHY_FAILURES: u64 = 3;

/// The totals of a host's server, or of all the other servers of its pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Count {
    /// `None` for the others.
    pub host: Option<String>,
    pub pool: String,
    pub server: String,
    /// Totals can be compared only while this stays the same. A reload changes it.
    pub epoch: String,
    /// How many of its servers can get new clients.
    pub serving: u64,
    /// It served here before it was taken out, and so must go on serving.
    pub due: bool,
    /// Requests, or connections where the balancer does not see requests. Each retry is one more.
    pub attempts: u64,
    pub answers: u64,
    /// Answers of 1xx: an upgrade, or else a word before the real one.
    pub interim: u64,
    /// Answers with a status of 5xx, or that were cut short.
    pub bad_answers: u64,
    /// Refusals, timeouts, resets and retries. One attempt can count more than once.
    pub faults: u64,
    /// Sessions in progress.
    pub open: u64,
    /// How long an answer has lately taken; of several servers, the longest.
    pub latency_ms: u64,
    /// How often its checks have marked it down.
    pub downs: u64,
}

impl Count {
    pub(crate) fn of(member: &Member) -> Self {
        Count {
            host: Some(member.host.clone()),
            pool: member.key.pool.clone(),
            server: member.key.server.clone(),
            serving: member.serving.into(),
            ..Count::default()
        }
    }

    /// Whether the controller should hear of it now. `tolerated` is a share of the attempts.
    fn is_news(&self, first: &Count, tolerated: f64) -> bool {
        let failures = (self.bad_answers + self.faults).saturating_sub(first.bad_answers + first.faults);
        let attempts = self.attempts.saturating_sub(first.attempts);
        let is_failing = failures >= NOTEWORTHY_FAILURES && failures as f64 > tolerated * attempts as f64;
        self.epoch != first.epoch
            || (self.host.is_some()
                && (is_failing || (self.serving, self.downs) != (first.serving, first.downs)))
    }
}

/// Counts until the deadline, or until there is news. Gives the first sample, and the last two:
/// a reload between those ends the totals of the earlier.
pub(crate) fn sample(
    read: &dyn Fn() -> Result<Vec<Count>>,
    members: &[&Member],
    tolerated: f64,
    deadline: &Deadline,
) -> Result<Vec<Vec<Count>>> {
    let (mut samples, mut probes) = (Vec::<Vec<Count>>::new(), Probes::default());
    loop {
        let began = deadline.elapsed();
        let mut counts = read()?;
        let pause = SHORTEST_PAUSE.max((deadline.elapsed() - began) * PAUSES_PER_READING);
        if counts.is_empty() {
            samples.extend(samples.is_empty().then(|| probes.counts(members)));
            probes.run(members);
            counts = probes.counts(members);
        }
        let has_news = samples.first().is_some_and(|first| {
            first.len() != counts.len()
                || counts.iter().zip(first).any(|(now, first)| now.is_news(first, tolerated))
        });
        if samples.len() == 3 {
            samples.remove(1);
        }
        samples.push(counts);
        if has_news || deadline.remaining().is_zero() {
            return Ok(samples);
        }
        deadline.clock().sleep(pause.min(deadline.remaining()));
    }
}

/// In place of counters: how many probes each server has had, and has passed.
struct Probes {
    epoch: String,
    totals: HashMap<Key, (u64, u64)>,
}

impl Default for Probes {
    fn default() -> Self {
        Probes {
            epoch: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            totals: HashMap::new(),
        }
    }
}

impl Probes {
    fn run(&mut self, members: &[&Member]) {
        let (keys, probes): (Vec<_>, Vec<_>) =
            members.iter().filter_map(|member| Some((&member.key, member.probe.as_ref()?))).unzip();
        for (key, outcome) in keys.into_iter().zip(probe::run_all(&probes)) {
            let (attempts, answers) = self.totals.entry(key.clone()).or_default();
            (*attempts, *answers) = (*attempts + 1, *answers + u64::from(outcome.is_ok()));
        }
    }

    fn counts(&self, members: &[&Member]) -> Vec<Count> {
        let count = |member: &&Member| {
            let (attempts, answers) = self.totals.get(&member.key).copied().unwrap_or_default();
            Count {
                epoch: self.epoch.clone(),
                attempts,
                answers,
                faults: attempts - answers,
                ..Count::of(member)
            }
        };
        members.iter().map(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_is_a_reload_a_change_of_health_or_failures_past_the_tolerated_share() {
        let first =
            Count { host: Some("web1".into()), serving: 1, attempts: 50, faults: 9, ..Count::default() };
        for (now, expected) in [
            (Count { attempts: 900, ..first.clone() }, false),
            (Count { attempts: 52, faults: 11, ..first.clone() }, false),
            (Count { attempts: 56, faults: 11, bad_answers: 1, ..first.clone() }, true),
            (Count { attempts: 900, bad_answers: 40, ..first.clone() }, false),
            (Count { host: None, attempts: 60, bad_answers: 10, ..first.clone() }, false),
            (Count { serving: 0, ..first.clone() }, true),
            (Count { downs: 1, ..first.clone() }, true),
            (Count { epoch: "next".into(), ..first.clone() }, true),
        ] {
            assert_eq!(now.is_news(&first, 0.05), expected, "{now:?}");
        }
    }
}

//! What a step does to each server, from what is observed and what is recorded. Pure.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use crate::Member;
use crate::record::{Entry, Key, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// Only sees that the servers can be taken out.
    Check,
    /// Records them, and stops new traffic.
    Stop,
    /// Also waits for their connections.
    Drain,
    /// Takes them out without waiting.
    Hold,
    /// Reverses what one run did.
    Undo,
    /// Lets the balancer begin to check the recorded servers.
    Start,
    /// Also waits until they are healthy, and forgets them.
    Restore,
}

impl Step {
    pub fn takes_out(self) -> bool {
        matches!(self, Step::Check | Step::Stop | Step::Drain | Step::Hold)
    }
}

pub struct Situation<'a> {
    pub step: Step,
    pub run: &'a str,
    /// Hosts that are not to go back.
    pub unhealthy: &'a [String],
    /// The setting of a server that is out.
    pub out: Setting,
    pub entries: &'a [Entry],
}

pub struct Decision {
    /// The members that the step acts on, each with the setting that it is to end in.
    pub moves: Vec<(Member, Setting)>,
    /// The record, as it must stand before the first change.
    pub entries: Vec<Entry>,
    /// Those that are out, and that no rollout took out.
    pub disabled: Vec<Key>,
}

pub fn decide(situation: &Situation, members: Vec<Member>) -> Decision {
    let &Situation { step, run, unhealthy, out, entries } = situation;
    if step.takes_out() {
        let entries = if step == Step::Check { entries.into() } else { recorded(situation, &members) };
        return Decision {
            moves: members.into_iter().map(|member| (member, out)).collect(),
            entries,
            disabled: Vec::new(),
        };
    }
    let by_key: HashMap<_, _> = entries.iter().map(|entry| (&entry.key, entry)).collect();
    let (mut moves, mut disabled) = (Vec::new(), Vec::new());
    for member in members.into_iter().filter(|member| !unhealthy.contains(&member.host)) {
        match by_key.get(&member.key) {
            // What an earlier rollout left out may be broken.
            Some(entry) if step == Step::Undo && entry.run != run => {}
            Some(entry) => moves.push((member, entry.was)),
            None if step == Step::Restore && member.setting == out => disabled.push(member.key),
            None => {}
        }
    }
    Decision { moves, entries: entries.into(), disabled }
}

/// The record once these members are out.
fn recorded(&Situation { run, out, entries, .. }: &Situation, members: &[Member]) -> Vec<Entry> {
    let mut entries: BTreeMap<_, _> = entries.iter().map(|entry| (&entry.key, entry.clone())).collect();
    for Member { key, setting, .. } in members {
        // A server in service outdates its entry: somebody has put it back.
        let in_service = *setting != out && *setting != Setting::Drain;
        if in_service || (*setting != out && !entries.contains_key(key)) {
            entries.insert(
                key,
                Entry { key: key.clone(), was: *setting, run: run.into(), last_run: run.into() },
            );
        } else if let Some(entry) = entries.get_mut(key) {
            entry.last_run = run.into();
        }
    }
    entries.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::Setting::{Drain, Maint, Ready, Weight};
    use super::*;

    /// One server, with the entry that the run `by` made. The deciding run is `now`.
    fn decided(
        step: Step,
        setting: Setting,
        entry: Option<(Setting, &str)>,
        unhealthy: &[String],
    ) -> Decision {
        let key = Key { balancer: "lb".into(), pool: "www".into(), server: "web1".into() };
        let entry =
            entry.map(|(was, by)| Entry { key: key.clone(), was, run: by.into(), last_run: by.into() });
        let out = if matches!(setting, Weight(_)) { Weight(0) } else { Maint };
        let situation = Situation { step, run: "now", unhealthy, out, entries: entry.as_slice() };
        decide(&situation, vec![Member { host: "web1".into(), key, setting, serving: false, probe: None }])
    }

    #[test]
    fn taking_out_records_how_a_server_was_before_any_rollout() {
        for (setting, entry, expected) in [
            (Ready, None, Some((Ready, "now"))),
            (Drain, None, Some((Drain, "now"))),
            (Maint, None, None),
            (Weight(7), None, Some((Weight(7), "now"))),
            (Weight(0), None, None),
            (Drain, Some((Ready, "killed")), Some((Ready, "killed"))),
            (Maint, Some((Ready, "killed")), Some((Ready, "killed"))),
            (Weight(0), Some((Weight(7), "killed")), Some((Weight(7), "killed"))),
            (Ready, Some((Drain, "killed")), Some((Ready, "now"))),
            (Weight(3), Some((Weight(7), "killed")), Some((Weight(3), "now"))),
        ] {
            for step in [Step::Stop, Step::Drain, Step::Hold] {
                let Decision { moves, entries, .. } = decided(step, setting, entry, &[]);
                assert_eq!(
                    entries.first().map(|entry| (entry.was, entry.run.as_str())),
                    expected,
                    "{setting} {entry:?}"
                );
                assert!(entries.iter().all(|entry| entry.last_run == "now"));
                assert!(matches!(moves[..], [(_, Maint | Weight(0))]));
            }
            let unchanged = decided(Step::Check, setting, entry, &[]).entries;
            assert_eq!(unchanged.first().map(|entry| (entry.was, entry.last_run.as_str())), entry);
        }
    }

    #[test]
    fn only_what_is_recorded_goes_back() {
        for (step, setting, entry, expected, warned) in [
            (Step::Restore, Maint, Some((Ready, "killed")), Some(Ready), false),
            (Step::Restore, Maint, Some((Drain, "now")), Some(Drain), false),
            (Step::Restore, Weight(0), Some((Weight(7), "now")), Some(Weight(7)), false),
            (Step::Restore, Ready, Some((Ready, "now")), Some(Ready), false),
            (Step::Restore, Maint, None, None, true),
            (Step::Restore, Ready, None, None, false),
            (Step::Start, Maint, Some((Ready, "killed")), Some(Ready), false),
            (Step::Start, Maint, None, None, false),
            (Step::Undo, Drain, Some((Ready, "now")), Some(Ready), false),
            (Step::Undo, Maint, Some((Ready, "killed")), None, false),
        ] {
            let Decision { moves, disabled, .. } = decided(step, setting, entry, &[]);
            assert_eq!(
                (moves.first().map(|(_, to)| *to), disabled.len() == 1),
                (expected, warned),
                "{step:?} {entry:?}"
            );
            assert!(decided(step, setting, entry, &["web1".into()]).moves.is_empty());
        }
    }
}

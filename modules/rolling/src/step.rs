//! The module: decides from the record what each step does to each server.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_wait::Deadline;

use crate::balancer::{Balancer, Seat};
use crate::params::{Kind, Params, Step};
use crate::record::{self, Entry, Key, Record, Setting};
use crate::{haproxy, ipvs, probe, spec};

/// Why each host is not healthy.
type Unhealthy = BTreeMap<String, String>;

pub struct RollingStep {
    params: Params,
    balancer: Box<dyn Balancer>,
    folder: PathBuf,
    /// Held from the observation until traffic has stopped, and never during a wait.
    record: Record,
    /// The seats that this step acts on, each with the setting that it is to end in.
    moves: Vec<(Seat, Setting)>,
}

impl Module for RollingStep {
    const SPEC: &'static Spec = &spec::SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        let folder = params.balancer.record_dir.clone().map_or_else(record::default_folder, Ok)?;
        ensure!(!params.servers.is_empty(), "option servers is an empty list");
        let record = Record::open(&folder)?;
        let (balancer, seats) = match params.balancer.kind {
            Kind::Haproxy => haproxy::observe(&params)?,
            Kind::Ipvs => ipvs::observe(&params)?,
        };
        let moves = match params.step {
            Step::Check | Step::Stop | Step::Drain | Step::Hold => {
                balancer.guard(&Vec::from_iter(&seats), params.min_available)?;
                seats.into_iter().map(|seat| (seat, balancer.out())).collect()
            }
            Step::Undo | Step::Start | Step::Restore => {
                returning(seats, &record.entries, &params, balancer.out(), report)
            }
        };
        Ok(RollingStep { params, balancer, folder, record, moves })
    }

    fn changes(&self) -> Vec<Change> {
        let moving = self
            .moves
            .iter()
            .filter(|(seat, after)| self.params.step != Step::Check && seat.setting != *after);
        let change = |(seat, after): &(Seat, Setting)| Change {
            subject: seat.key.to_string(),
            before: Some(seat.setting.to_string()),
            after: Some(after.to_string()),
        };
        moving.map(change).collect()
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        match self.params.step {
            Step::Check => Ok(()),
            Step::Stop | Step::Drain | Step::Hold => self.take_out(report),
            Step::Undo | Step::Start | Step::Restore => self.put_back(report),
        }
    }
}

impl RollingStep {
    fn take_out(self, report: &mut Report) -> Result<()> {
        let RollingStep { params, balancer, mut record, moves, .. } = self;
        let deadline = Deadline::after(Duration::from_secs(params.timeout));
        let seats: Vec<&Seat> = moves.iter().map(|(seat, _)| seat).collect();
        // The record comes first: a run that is killed in between leaves an entry too many, which is harmless.
        let entries = recorded(&record.entries, &seats, balancer.out(), &params.run);
        if entries != record.entries {
            record.replace(entries)?;
            report.mark_changed();
        }
        if params.step == Step::Hold {
            return balancer.disable(&seats, report);
        }
        balancer.stop(&seats, params.min_available, report)?;
        drop(record);
        match params.step {
            Step::Drain => balancer.drain(&seats, &deadline, params.shutdown_sessions, report),
            _ => Ok(()),
        }
    }

    fn put_back(self, report: &mut Report) -> Result<()> {
        let RollingStep { params, balancer, folder, record, moves } = self;
        let claim = Claim::new(folder, record, moves.iter().map(|(seat, _)| &seat.key));
        let deadline = Deadline::after(Duration::from_secs(params.timeout));
        let in_place = moves.iter().filter(|(seat, was)| seat.setting == *was);
        let in_place: HashSet<Key> = in_place.map(|(seat, _)| seat.key.clone()).collect();
        let mut enable = |seats: &[&Seat]| {
            let _record = claim.reopen()?;
            let moving = seats.iter().copied().filter(|seat| !in_place.contains(&seat.key));
            balancer.enable(&Vec::from_iter(moving), report)
        };
        let seats: Vec<Seat> = moves.into_iter().map(|(seat, setting)| Seat { setting, ..seat }).collect();
        // An undoing finds the servers as they were, and has nothing to probe for.
        let (probed, checked): (Vec<&Seat>, Vec<&Seat>) =
            seats.iter().partition(|seat| seat.probe.is_some() && params.step != Step::Undo);
        enable(&checked)?;
        let mut unhealthy = Unhealthy::new();
        match params.step {
            Step::Start => return Ok(()),
            Step::Restore => {
                unhealthy.extend(balancer.await_checks(&checked, &deadline)?);
                let waiting = probed.into_iter().filter(|seat| !unhealthy.contains_key(&seat.host)).collect();
                unhealthy.extend(enable_once_probed(waiting, &deadline, enable)?);
            }
            _ => {}
        }
        let all_unhealthy: Vec<&String> = params.unhealthy.iter().flatten().chain(unhealthy.keys()).collect();
        report.set("unhealthy", all_unhealthy);

        let back: HashSet<_> =
            seats.iter().filter(|seat| !unhealthy.contains_key(&seat.host)).map(|seat| &seat.key).collect();
        let mut record = claim.reopen()?;
        record
            .replace(record.entries.iter().filter(|entry| !back.contains(&entry.key)).cloned().collect())?;
        report.set("others_are_back", true);
        let causes: Vec<String> = unhealthy.iter().map(|(host, cause)| format!("{host} ({cause})")).collect();
        ensure!(
            causes.is_empty(),
            "not healthy after {} s, and so kept out: {}",
            params.timeout,
            causes.join(", ")
        );
        Ok(())
    }
}

/// The entries that a putting back began with.
///
/// The module outlives a playbook that is killed, and must not enable a server that the rerun is working on.
struct Claim {
    folder: PathBuf,
    entries: Vec<Entry>,
}

impl Claim {
    fn new<'a>(folder: PathBuf, record: Record, keys: impl Iterator<Item = &'a Key>) -> Self {
        let keys: HashSet<&Key> = keys.collect();
        Claim {
            folder,
            entries: record.entries.iter().filter(|entry| keys.contains(&entry.key)).cloned().collect(),
        }
    }

    fn reopen(&self) -> Result<Record> {
        let record = Record::open(&self.folder)?;
        let now: HashMap<_, _> = record.entries.iter().map(|entry| (&entry.key, entry)).collect();
        // An entry that is gone was restored by another putting back, which is no conflict.
        match self.entries.iter().find(|entry| now.get(&entry.key).is_some_and(|now| now != entry)) {
            Some(entry) => bail!("another rollout has taken {} out meanwhile", entry.key),
            None => Ok(record),
        }
    }
}

/// The record once these seats are out.
fn recorded(entries: &[Entry], seats: &[&Seat], out: Setting, run: &str) -> Vec<Entry> {
    let mut entries: BTreeMap<_, _> = entries.iter().map(|entry| (&entry.key, entry.clone())).collect();
    for Seat { key, setting, .. } in seats {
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

/// The seats that a step puts back, each with the setting that it had.
fn returning(
    seats: Vec<Seat>,
    entries: &[Entry],
    params: &Params,
    out: Setting,
    report: &mut Report,
) -> Vec<(Seat, Setting)> {
    let entries: HashMap<_, _> = entries.iter().map(|entry| (&entry.key, entry)).collect();
    let mut moves = Vec::new();
    for seat in seats {
        match entries.get(&seat.key) {
            _ if params.unhealthy.iter().flatten().any(|host| *host == seat.host) => {}
            // What an earlier rollout left out may be broken.
            Some(entry) if params.step == Step::Undo && entry.run != params.run => {}
            Some(entry) => moves.push((seat, entry.was)),
            None if params.step == Step::Restore && seat.setting == out => {
                report.warn(format!("{} stays disabled: no rollout took it out", seat.key));
            }
            None => {}
        }
    }
    moves
}

/// Enables each host as soon as all its probes pass.
fn enable_once_probed(
    mut waiting: Vec<&Seat>,
    deadline: &Deadline,
    mut enable: impl FnMut(&[&Seat]) -> Result<()>,
) -> Result<Unhealthy> {
    let mut unhealthy = Unhealthy::new();
    deadline.until(|| -> Result<bool> {
        let probes: Vec<_> = waiting.iter().flat_map(|seat| &seat.probe).collect();
        let outcomes = waiting.iter().zip(probe::run_all(&probes));
        unhealthy = outcomes
            .filter_map(|(seat, outcome)| Some((seat.host.clone(), format!("{:#}", outcome.err()?))))
            .collect();
        let passed: Vec<&Seat> = waiting.extract_if(.., |seat| !unhealthy.contains_key(&seat.host)).collect();
        enable(&passed)?;
        Ok(waiting.is_empty())
    })?;
    Ok(unhealthy)
}

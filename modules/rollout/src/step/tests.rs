//! The order of a step's calls, on a balancer that only notes them and a clock that only pretends.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use sluice_sys::testing::FakeClock;

use super::*;
use crate::balancer::{DrainPolicy, Traffic};
use crate::decide::Claimant;
use crate::member::Host;
use crate::record;

const TIMEOUT: u64 = 120;

/// A host is named by the seconds that it takes to empty, and to become healthy.
struct Noting {
    setting: Cell<Setting>,
    folder: PathBuf,
    calls: Rc<RefCell<Vec<String>>>,
}

impl Noting {
    /// Notes a call, with the number of entries on disk at the time, and whether the record was locked.
    fn note(&self, call: String) {
        let entries = std::fs::read(self.folder.join("rolling.json"))
            .map_or(0, |bytes| record::parse(&bytes).unwrap().len());
        let is_locked = std::fs::File::open(&self.folder).unwrap().try_lock().is_err();
        self.calls.borrow_mut().push(format!("{call}/{entries}{}", if is_locked { " locked" } else { "" }));
    }

    fn late<'a>(&self, call: &str, members: Vec<&'a Member>, deadline: &Deadline) -> Result<Vec<&'a Member>> {
        self.note(call.into());
        let is_late = |member: &&Member| deadline.elapsed().as_secs() < member.host.parse().unwrap();
        deadline.until(|| anyhow::Ok(!members.iter().any(is_late)))?;
        Ok(members.into_iter().filter(is_late).collect())
    }
}

impl Balancer for Noting {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let key = |host: &Host| Key { balancer: "lb".into(), pool: "www".into(), server: host.name.clone() };
        let member = |host: &Host| Member {
            serving: self.setting.get() == Setting::Ready,
            ..host.member(key(host), self.setting.get())
        };
        Ok(hosts.iter().map(member).collect())
    }

    fn sessions(&self, _: &[&Member]) -> Result<Vec<Option<u64>>> {
        unreachable!("no step here asks")
    }

    fn check(&self, _: &[&Member], _: MinAvailable, _: &mut Journal) -> Result<()> {
        Ok(())
    }

    fn set(&self, members: &[(&Member, Traffic)], _: MinAvailable, _: &mut Journal) -> Result<()> {
        match members.first() {
            Some((_, Traffic::Restored { setting, .. })) => {
                self.setting.set(*setting);
                self.note(format!("Restored({setting:?})"));
            }
            Some((_, traffic)) => self.note(format!("{traffic:?}")),
            None => {}
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        _: DrainPolicy,
        _: &mut Journal,
    ) -> Result<Vec<String>> {
        let busy = self.late("empty", members.into(), deadline)?;
        if busy.is_empty() {
            self.setting.set(Setting::Maint);
        }
        Ok(busy.iter().map(|member| member.host.clone()).collect())
    }

    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(Key, String)>> {
        let sick = self.late("healthy", members.iter().map(|(member, _)| *member).collect(), deadline)?;
        Ok(sick.iter().map(|member| (member.key.clone(), "sick".into())).collect())
    }
}

/// The calls, the end, and the whole seconds that it took.
fn run(step: Step, hosts: &[u64], folder: &Path) -> (String, End, u64) {
    let host = |name: &u64| Host { name: name.to_string(), ..Host::default() };
    let desired = Desired {
        step,
        hosts: hosts.iter().map(host).collect(),
        run: "run".into(),
        timeout: Duration::from_secs(TIMEOUT),
        claimant: Claimant::default(),
        releases: false,
        drain_policy: DrainPolicy::default(),
        floor: MinAvailable::NONE,
        share: None,
        watched_pools: Vec::new(),
        probes: 0,
        remembered: Vec::new(),
        lists_servers: false,
        record_folder: folder.into(),
    };
    let (calls, clock, mut journal) = (Rc::default(), FakeClock::default(), Journal::default());
    let setting = Cell::new(if step.puts_back() { Setting::Maint } else { Setting::Ready });
    let balancer = Box::new(Noting { setting, folder: folder.into(), calls: Rc::clone(&calls) });
    let began = clock.now();
    let end = Plan::new(desired, balancer, &mut journal).unwrap().apply(&clock, &mut journal).unwrap();
    (calls.take().join(", "), end, (clock.now() - began).as_secs())
}

#[test]
fn changes_are_recorded_first_and_made_under_the_lock_and_waits_are_not() {
    let back =
        |sick: &[&str]| End::BackExcept(sick.iter().map(|host| (host.to_string(), "sick".into())).collect());
    for (step, hosts, calls, end, seconds, recorded) in [
        (Step::Check, [1, 9], "", End::Reached, 0, 0),
        (Step::Stop, [1, 9], "Stopped/2 locked", End::Reached, 0, 2),
        (Step::Eject, [1, 9], "Out/2 locked", End::Reached, 0, 2),
        (Step::Drain, [1, 9], "Stopped/2 locked, empty/2", End::Reached, 9, 2),
        (Step::Drain, [1, 121], "Stopped/2 locked, empty/2", End::NotDrained(vec!["121".into()]), TIMEOUT, 2),
        (Step::Undo, [1, 121], "Restored(Ready)/2 locked", back(&[]), 0, 0),
        (Step::Start, [1, 9], "Restored(Ready)/2 locked", End::Reached, 0, 2),
        (Step::Restore, [1, 120], "Restored(Ready)/2 locked, healthy/2", back(&[]), TIMEOUT, 0),
        (Step::Restore, [1, 121], "Restored(Ready)/2 locked, healthy/2", back(&["121"]), TIMEOUT, 1),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("record");
        if step.puts_back() {
            run(Step::Stop, &hosts, &folder);
        }
        assert_eq!(run(step, &hosts, &folder), (calls.into(), end, seconds), "{step:?}");
        assert_eq!(Record::open(&folder).unwrap().entries.len(), recorded, "{step:?}");
        assert_eq!(folder.exists(), step != Step::Check);
    }
}

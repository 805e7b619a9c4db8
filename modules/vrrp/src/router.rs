//! The VRRP instances of every keepalived in this network namespace, and their hold.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_keepalived::process::{Child, Job};
use sluice_keepalived::track_file::is_same;
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use crate::dump::{self, Instance, State};

/// Each dump adds a line to keepalived's log, so polling is no faster than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// Empty if no keepalived runs VRRP.
#[derive(Default)]
pub struct Router {
    pub instances: Vec<Instance>,
    /// The files that keepalived writes anew as it starts, which would end a hold.
    overwritten: BTreeSet<PathBuf>,
}

/// No one track file puts all the instances in FAULT.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoHold {
    /// The instances that need a track file in common.
    #[error("no track file can hold {} out", listed(.0, Clone::clone))]
    Missing(Vec<String>),
    #[error("{} could each hold it out", listed(.0, |path| path.display().to_string()))]
    Several(Vec<PathBuf>),
    #[error("keepalived would end a hold in {0} as it starts")]
    Overwritten(PathBuf),
}

impl Router {
    pub fn observe() -> Result<Self> {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "only root can ask keepalived; set ansible_become for this host"
        );
        let mut router = Router::default();
        for child in Child::find_all(Job::Vrrp)? {
            let instances = child.dump().and_then(|text| dump::parse(&text));
            let mut instances = instances.context("cannot ask keepalived")?;
            let declared = child.declared_files().unwrap_or_default();
            for hold in instances.iter_mut().flat_map(|instance| &mut instance.holds) {
                hold.path = child.reach(&hold.path);
                let is_overwritten = declared.iter().any(|file| file.name == hold.name && file.overwritten);
                router.overwritten.extend(is_overwritten.then(|| hold.path.clone()));
            }
            router.instances.extend(instances);
        }
        Ok(router)
    }

    /// Observes until `enough` says so, or the deadline. It notes which backups receive adverts meanwhile.
    pub fn watch(deadline: &Deadline, enough: impl Fn(&Self) -> bool) -> Result<Self> {
        let mut router = Self::observe()?;
        while !enough(&router) && !deadline.remaining().is_zero() {
            let intervals = router.instances.iter().map(|instance| instance.advert_interval);
            let pause = Duration::from_secs_f64(intervals.fold(1.0, f64::min).max(0.0) / 4.0);
            deadline.clock().sleep(pause.max(SHORTEST_PAUSE).min(deadline.remaining()));
            let earlier = std::mem::replace(&mut router, Self::observe()?);
            for (now, then) in router.instances.iter_mut().zip(&earlier.instances) {
                let still_receives =
                    then.hears_adverts && now.state == State::Backup && !now.wants_to_be_master;
                now.hears_adverts = now.name == then.name && (still_receives || now.has_received_since(then));
            }
        }
        Ok(router)
    }

    /// Observes once each backup has received an advert, or has had time to.
    pub fn settled() -> Result<Self> {
        let is_known = |it: &Instance| it.hears_adverts || matches!(it.state, State::Master | State::Fault);
        Self::watch(&Deadline::after(Self::observe()?.down_timer()), |it| it.instances.iter().all(is_known))
    }

    /// The longest that any instance waits without adverts before it takes over.
    pub fn down_timer(&self) -> Duration {
        self.instances.iter().map(|instance| instance.down_timer).max().unwrap_or_default()
    }

    pub fn in_state(&self, state: State) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(move |instance| instance.state == state)
    }

    /// Whether no instance has an address, or can get one.
    pub fn is_out(&self) -> bool {
        self.in_state(State::Master).chain(self.in_state(State::Backup)).next().is_none()
    }

    /// The addresses that this machine has now.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.in_state(State::Master).flat_map(|instance| instance.addresses.iter().copied()).collect()
    }

    /// The file that puts every instance in FAULT: the `chosen` one, or the only one.
    pub fn hold(&self, chosen: Option<&Path>) -> Result<PathBuf, NoHold> {
        let paths = self.instances.iter().flat_map(|instance| &instance.holds).map(|hold| &hold.path);
        let mut paths =
            paths.filter(|path| chosen.is_none_or(|it| is_same(it, path))).collect::<BTreeSet<_>>();
        paths.retain(|path| self.instances.iter().all(|it| it.holds.iter().any(|hold| hold.path == **path)));
        match Vec::from_iter(paths.into_iter().cloned()).as_slice() {
            [] => Err(NoHold::Missing(self.instances.iter().map(|it| it.name.clone()).collect())),
            [only] if self.overwritten.contains(only) => Err(NoHold::Overwritten(only.clone())),
            [only] => Ok(only.clone()),
            several => Err(NoHold::Several(several.into())),
        }
    }

    /// Fails if `name` resolves to a virtual address, which would move to another machine.
    pub fn require_apart(&self, name: &str) -> Result<()> {
        let known = sluice_sys::resolve::one(name).unwrap_or_default();
        let moves = self.instances.iter().flat_map(|it| &it.addresses).any(|address| known.contains(address));
        ensure!(
            !moves,
            "{name} is a virtual address, which will move to another machine. Use this machine's own address"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dump::Hold;

    #[test]
    fn the_hold_is_the_one_file_that_every_instance_has() {
        let missing = || Err(NoHold::Missing(vec!["0".into(), "1".into()]));
        for (files, chosen, expected) in [
            (["a", "a"], None, Ok("a".into())),
            (["a b", "b"], None, Ok("b".into())),
            (["a", "b"], None, missing()),
            (["a", ""], None, missing()),
            (["a b", "a b"], None, Err(NoHold::Several(vec!["a".into(), "b".into()]))),
            (["a b", "a b"], Some("b"), Ok("b".into())),
            (["a", "a"], Some("b"), missing()),
            (["reset", "reset"], None, Err(NoHold::Overwritten("reset".into()))),
        ] {
            let instances = files.iter().enumerate().map(|(number, names)| Instance {
                name: number.to_string(),
                holds: names.split_whitespace().map(|it| Hold { name: it.into(), path: it.into() }).collect(),
                ..Instance::default()
            });
            let router = Router { instances: instances.collect(), overwritten: ["reset".into()].into() };
            assert_eq!(router.hold(chosen.map(Path::new)), expected, "{files:?}");
        }
    }
}

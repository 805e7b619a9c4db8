//! What serves the clients of a virtual address on this machine: HAProxy, IPVS, or whatever a probe finds.

use std::collections::BTreeMap;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sluice_haproxy::ops::reload::{self, Instance, Outcome};
use sluice_haproxy::reply::Kind as Row;
use sluice_haproxy::{Access, Refusal, Session};
use sluice_ipvs::Ipvs;
use sluice_sys::text::listed;

use crate::probe::Probe;

const RELOAD_PATIENCE: Duration = Duration::from_secs(20);

pub struct Service {
    pub haproxy: Access,
    /// False with `probe: false`: the service is then assumed to work.
    pub is_checked: bool,
    pub probe: Option<Probe>,
    /// What serves on the machine that this one stands in for.
    pub expected: Vec<Pool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolKind {
    Frontend,
    Backend,
    Ipvs,
    /// Where HAProxy listens.
    Port,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pool(PoolKind, String);

const KINDS: [(PoolKind, &str); 4] = [
    (PoolKind::Frontend, "frontend "),
    (PoolKind::Backend, "backend "),
    (PoolKind::Ipvs, "service "),
    (PoolKind::Port, "port "),
];

impl TryFrom<String> for Pool {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let found = KINDS.iter().find_map(|(kind, word)| Some(Pool(*kind, text.strip_prefix(word)?.into())));
        found.ok_or("it must begin with frontend, backend, service or port")
    }
}

impl From<Pool> for String {
    fn from(Pool(kind, name): Pool) -> Self {
        KINDS.iter().filter(|known| known.0 == kind).map(|known| known.1).chain([&*name]).collect()
    }
}

/// Whether each pool can take a client.
type Pools = BTreeMap<Pool, bool>;

impl Service {
    /// The pools that serve, and why that is not enough.
    pub fn judge(&self) -> (Vec<Pool>, Option<String>) {
        if !self.is_checked {
            return (Vec::new(), None);
        }
        let pools = match self.pools() {
            Ok(pools) => pools,
            Err(error) => return (Vec::new(), Some(format!("{error:#}"))),
        };
        let failure =
            self.probe.as_ref().and_then(|probe| probe.run().err()).map(|error| format!("{error:#}"));
        let why = failure.or_else(|| shortfall(&self.expected, &pools, self.probe.is_some()));
        (pools.into_iter().filter_map(|(pool, serves)| serves.then_some(pool)).collect(), why)
    }

    /// `None` where there is no sign of an HAProxy.
    fn session(&self) -> Result<Option<Session>> {
        match Session::open_as_given(self.haproxy.clone()) {
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::NoSocket(_))) => Ok(None),
            found => found.map(Some),
        }
    }

    fn pools(&self) -> Result<Pools> {
        let mut pools = Pools::new();
        let session = self.session()?;
        let snapshots = session.as_ref().map(Session::snapshots).transpose()?.unwrap_or_default();
        for (session, (place, snapshot)) in session.iter().cycle().zip(snapshots.into_iter().enumerate()) {
            let listeners = session
                .worker(place, &snapshot.info)?
                .running
                .as_ref()
                .map(|it| it.listeners())
                .unwrap_or_default();
            for address in listeners.iter().filter(|address| !address.ip().is_loopback()) {
                pools.insert(Pool(PoolKind::Port, address.port().to_string()), true);
            }
            for row in snapshot.proxies.iter().filter(|row| row.kind == Row::Frontend) {
                let listens = matches!(row.status.as_str(), "OPEN" | "FULL");
                pools.insert(Pool(PoolKind::Frontend, row.id.backend.to_string()), listens);
            }
            for server in &snapshot.servers {
                // An HAProxy that has just started takes every server to be up.
                let is_proven = server.stat.check.status.is_empty() || server.stat.check_passed();
                let pool = Pool(PoolKind::Backend, server.id().backend.to_string());
                *pools.entry(pool).or_default() |= server.is_usable() && is_proven;
            }
        }
        if let Some(mut ipvs) = Ipvs::if_loaded()? {
            for key in ipvs.services()?.iter().map(|service| service.entry.key) {
                let serves = ipvs.servers(key)?.values().any(|server| server.entry.weight > 0);
                pools.insert(Pool(PoolKind::Ipvs, key.to_string()), serves);
            }
        }
        Ok(pools)
    }

    /// As the module haproxy_reload does. Nothing, without an HAProxy.
    pub(super) fn reload(&self, notices: &mut Vec<reload::Notice>) -> Result<()> {
        if self.session()?.is_none() {
            return Ok(());
        }
        let instance = Instance::find(self.haproxy.clone(), RELOAD_PATIENCE)?;
        reload::validate(instance.worker.running.as_ref(), None, RELOAD_PATIENCE)?;
        let plan = reload::Plan::new(instance)?;
        if let Some((running, binds)) = plan.instance.worker.running.as_ref().zip(plan.binds()) {
            let taken = sluice_ports::binds::obstacles(&binds, running)?.unwrap_or_default();
            anyhow::ensure!(taken.is_empty(), "HAProxy could not listen: {}", listed(taken, |text| text));
        }
        plan.apply(RELOAD_PATIENCE, &mut Outcome::default(), notices)
    }
}

/// A frontend or a backend that this machine lacks may have been renamed. Ports and services are what clients ask for.
fn shortfall(expected: &[Pool], found: &Pools, is_probed: bool) -> Option<String> {
    let has = |kind| found.iter().any(|(pool, serves)| *serves && pool.0 == kind);
    let is_missed = |kind| match kind {
        PoolKind::Frontend | PoolKind::Backend => !has(kind),
        PoolKind::Ipvs => true,
        // The ports of an HAProxy in a container cannot be seen, so a port counts only if others are visible.
        PoolKind::Port => has(kind),
    };
    let failing = expected.iter().filter(|pool| found.get(pool).map_or(is_missed(pool.0), |serves| !serves));
    let failing = Vec::from_iter(failing.cloned());
    if !failing.is_empty() {
        return Some(format!("nothing serves in its {}", listed(failing, String::from)));
    }
    match (is_probed || has(PoolKind::Backend) || has(PoolKind::Ipvs), found.is_empty()) {
        (true, _) => None,
        (false, false) => Some("it has no server that serves".into()),
        (false, true) => {
            Some("it runs neither HAProxy nor IPVS; for another service, give a probe_port".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_must_serve_wherever_the_other_does() {
        let pool = |text: &str| Pool::try_from(text.trim_start_matches('-').to_owned()).unwrap();
        for (expected, found, is_probed, why) in [
            ("backend a", "backend a,-backend b", false, None),
            ("backend a,backend b", "backend a,-backend b", false, Some("in its backend b")),
            ("backend old", "backend new", false, None),
            (
                "backend a,service tcp 192.0.2.1:80",
                "backend a",
                false,
                Some("in its service tcp 192.0.2.1:80"),
            ),
            ("frontend a,backend a", "-frontend a,backend a", true, Some("in its frontend a")),
            ("frontend a,port 80", "frontend b,port 80,backend b", false, None),
            ("frontend a,port 80", "frontend b,port 81,backend b", false, Some("in its port 80")),
            ("service a,service b", "service a", false, Some("in its service b")),
            ("", "frontend a,-backend a", false, Some("no server")),
            ("", "", false, Some("neither")),
            ("", "", true, None),
        ] {
            let wanted = Vec::from_iter(expected.split_terminator(',').map(pool));
            let pools =
                found.split_terminator(',').map(|text| (pool(text), !text.starts_with('-'))).collect();
            let given = shortfall(&wanted, &pools, is_probed);
            assert_eq!(given.is_some(), why.is_some(), "{expected} against {found}");
            assert!(given.unwrap_or_default().contains(why.unwrap_or("")), "{expected} against {found}");
        }
    }
}

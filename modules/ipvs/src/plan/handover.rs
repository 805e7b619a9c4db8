//! What a plan must leave to keepalived, and which holds it takes or releases. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sluice_keepalived::track_file::Holders;

use super::server::DesiredServer;
use super::step::Step;
use crate::address::ServiceKey;
use crate::keepalived::{Keepalived, Standing};
use crate::kernel::Servers;
use crate::table::{Live, Server};
use crate::{Notice, Place, Refusal, named};

#[derive(Debug, Default)]
pub struct Handover {
    /// The track files that change, each with its holders before and after.
    pub files: BTreeMap<PathBuf, (Holders, Holders)>,
    /// Servers that end under a hold.
    pub held: BTreeSet<SocketAddr>,
    /// Servers that only keepalived may give a weight.
    pub awaited: Vec<SocketAddr>,
    /// Servers that were not named, and that a shared track file takes out.
    pub also_held: BTreeSet<Place>,
    /// For each of keepalived's servers that was named, its [intended](Keepalived::intended_weight) weight.
    pub intended: BTreeMap<SocketAddr, u32>,
}

/// The table, plus the servers that keepalived has configured but removed from it, at weight 0.
pub fn with_removed(table: &Servers, key: ServiceKey, keepalived: &Keepalived) -> Servers {
    let mut all = table.clone();
    for (address, real) in keepalived.services.get(&key).into_iter().flat_map(|service| &service.servers) {
        let entry = Server { method: real.method, weight: 0, ..Server::new(*address) };
        all.entry(*address).or_insert(Live {
            entry,
            connections: Default::default(),
            counters: Default::default(),
        });
    }
    all
}

pub(super) struct Planner<'a> {
    pub key: ServiceKey,
    pub keepalived: &'a Keepalived,
    pub table: &'a Servers,
    /// Whether the task waits for keepalived to give a weight.
    pub waits: bool,
    pub handover: Handover,
    pub notices: Vec<Notice>,
}

impl Planner<'_> {
    /// Corrects a step that was planned on the table [`with_removed`] servers.
    pub fn adapt(
        &mut self,
        wanted: &DesiredServer,
        address: SocketAddr,
        step: &mut Step<Server>,
    ) -> Result<()> {
        let (keepalived, place) = (self.keepalived, (self.key, address));
        step.before = self.table.get(&address).map(|server| server.entry);
        let weight = step.before.map_or(0, |server| server.weight);
        let Some(standing) = keepalived.standing(place, weight) else {
            self.notices.extend(wanted.track_file.is_some().then_some(Notice::NotKeepaliveds(place)));
            return Ok(());
        };
        // A server that is held only because it shares a track file with another is not meant to stay out.
        let held_by_sharing = keepalived.real(place).filter(|real| {
            matches!(standing, Standing::Held(..))
                && keepalived
                    .holding(real)
                    .all(|(_, by)| matches!(by, Holders::Hosts(_)) && !by.name(place.1.ip(), &named(&place)))
        });
        let intended = held_by_sharing.and_then(|real| real.weight);
        self.handover.intended.insert(address, intended.unwrap_or(keepalived.intended_weight(place, weight)));
        let hold = keepalived.hold_for(place, wanted.track_file.as_deref());
        if let Some(file) = wanted.track_file.as_ref().filter(|_| hold.is_none()) {
            return Err(Refusal::NotItsHold { place, file: file.clone() }.into());
        }
        let is_down = matches!(standing, Standing::Held(..) | Standing::Down);
        match wanted.weight.filter(|_| step.after.is_some()) {
            Some(0) => {
                step.after = step.after.filter(|_| step.before.is_some());
                self.take_out(place, standing, hold);
            }
            Some(_) if is_down => {
                self.release(place)?;
                self.handover.awaited.push(address);
                step.after = if self.waits { step.after } else { step.before };
            }
            None if step.before.is_none() && step.after.is_some() => {
                let given = keepalived.real(place).map_or(0, |real| real.given);
                step.after = step.after.filter(|_| !is_down).map(|server| Server { weight: given, ..server });
                self.notices.extend(is_down.then_some(Notice::LeftToKeepalived(place)));
            }
            _ if step.before.is_some() && step.after.is_none() => {
                self.notices.push(Notice::KeepalivedWillAdd(place));
            }
            weight => {
                let is_its_own = |after: Server| {
                    keepalived.real(place).is_some_and(|real| {
                        real.weight.is_none() || (weight == Some(real.given) && after.method == real.method)
                    })
                };
                let departs = step.changes() && !step.after.is_some_and(is_its_own);
                self.notices.extend(departs.then_some(Notice::KeepalivedMayUndo(place)));
            }
        }
        Ok(())
    }

    fn take_out(&mut self, place: Place, standing: Standing, hold: Option<&Path>) {
        let file = match (standing, hold) {
            (Standing::Weightless, _) => return,
            (Standing::Held(_, holders), hold)
                if hold.is_none()
                    || holders.name(place.1.ip(), &named(&place))
                    || matches!(holders, Holders::Operator(_)) =>
            {
                self.handover.held.insert(place.1);
                return;
            }
            (_, None) => return self.notices.push(Notice::NoHold(place)),
            (_, Some(file)) => file,
        };
        self.handover.held.insert(place.1);
        let is_unsure =
            self.keepalived.real(place).is_some_and(|real| real.weight.is_none() && real.given == 0);
        if standing == Standing::Overridden || (is_unsure && standing == Standing::Down) {
            self.notices.push(Notice::NowHeld { place, file: file.into() });
        }
        match self.holders(file) {
            Holders::Hosts(hosts) => _ = hosts.entry(place.1.ip()).or_default().insert(named(&place)),
            // A number that only lowers the weight is another program's.
            Holders::Operator(_) => {
                self.handover.held.remove(&place.1);
                self.notices.push(Notice::NoHold(place));
            }
        }
    }

    fn release(&mut self, place: Place) -> Result<()> {
        let keepalived = self.keepalived;
        for (file, _) in keepalived.real(place).into_iter().flat_map(|real| keepalived.holding(real)) {
            let waits = self.waits;
            match self.holders(file) {
                Holders::Hosts(hosts) => _ = hosts.remove(&place.1.ip()),
                Holders::Operator(_) => ensure!(!waits, Refusal::OperatorsHold { place, file: file.into() }),
            }
        }
        Ok(())
    }

    fn holders(&mut self, file: &Path) -> &mut Holders {
        let now = &self.keepalived.files[file].holders;
        &mut self.handover.files.entry(file.into()).or_insert((now.clone(), now.clone())).1
    }

    /// Finds the other servers that the changed files affect, and checks the quorum of their services.
    pub fn finish(mut self) -> Result<(Handover, Vec<Notice>)> {
        let (keepalived, key, handover) = (self.keepalived, self.key, &mut self.handover);
        handover.files.retain(|_, (before, after)| before != after);
        let mut going = BTreeSet::new();
        for (file, (before, after)) in &handover.files {
            let users = || keepalived.users(file).map(|(place, _)| place);
            let holds = after.value() != 0;
            let is_asked = |(service, address): &Place| {
                *service == key
                    && if holds {
                        handover.held.contains(address)
                    } else {
                        handover.awaited.contains(address)
                    }
            };
            if holds == (before.value() != 0) {
                continue;
            }
            let others = Vec::from_iter(users().filter(|place| !is_asked(place)));
            if holds {
                going.extend(users());
                handover.also_held.extend(&others);
            }
            if !others.is_empty() {
                self.notices.push(Notice::SharedHold { file: file.clone(), holds, others });
            }
        }
        for service in going.iter().map(|(service, _)| *service).collect::<BTreeSet<_>>() {
            let all = &keepalived.services[&service];
            let staying = all.servers.iter().filter(|(address, _)| !going.contains(&(service, **address)));
            let left: u64 = staying.map(|(_, real)| u64::from(real.given)).sum();
            // When keepalived switches to the sorry server, it deletes every server without
            // `inhibit_on_failure`, held ones too, which cuts their sessions.
            let cuts = all.servers.iter().any(|(address, real)| {
                !real.inhibits
                    && (going.contains(&(service, *address)) || keepalived.holding(real).next().is_some())
            });
            let is_serving = all.servers.values().any(|real| real.given > 0);
            ensure!(
                left >= all.quorum || (left == 0 && !(cuts && is_serving)),
                "{service} would be left with a weight of {left}, under keepalived's quorum of {}, and its sorry \
                 server would replace the pool. Bring other servers back first, or lower the quorum",
                all.quorum
            );
        }
        Ok((self.handover, self.notices))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sluice_keepalived::track_file::TrackFile;

    use super::*;
    use crate::keepalived::{Real, Track, Virtual};
    use crate::plan::{Desired, Plan};
    use crate::table::{Method, Service};

    /// One server, configured with weight 5. `file` is its hold's content, if it has one. Gives the weight
    /// afterwards, the file's new holders, whether keepalived is awaited, and the notices' names.
    fn planned(table: Option<u32>, given: u32, file: Option<&str>, weight: Option<u32>) -> String {
        let (key, address) = (ServiceKey::Tcp(([192, 0, 2, 1], 80).into()), ([10, 0, 0, 1], 80).into());
        let tracks = Vec::from_iter(file.map(|_| Track { file: "/hold".into(), lowers: None }));
        let real =
            Real { method: Method::Nat, weight: Some(5), given, inhibits: true, tracks, checks: Vec::new() };
        let text = file.unwrap_or("").replace("@1", &format!("@1, as {}", named(&(key, address))));
        let holders = Holders::parse(text.replace('@', "\nheld by sluice.lb for 10.0.0.").as_bytes());
        let keepalived = Keepalived {
            services: [(key, Virtual { servers: [(address, real)].into(), quorum: 0 })].into(),
            files: [("/hold".into(), TrackFile { path: "/hold".into(), holders })].into(),
            unread: None,
        };
        let mut servers = with_removed(&Servers::new(), key, &keepalived);
        servers.retain(|_, server| table.inspect(|weight| server.entry.weight = *weight).is_some());
        let wanted = vec![DesiredServer { weight, ..DesiredServer::at(address.into()) }];
        let desired = Desired { weight_timeout: Some(Duration::ZERO), ..Desired::servers(key, wanted) };
        let Ok(plan) = Plan::new(&desired, Some(Service::new(key)), &servers, &keepalived) else {
            return "refused".into();
        };
        let mut words = vec![
            plan.servers[0]
                .1
                .after
                .map_or("absent".into(), |after| format!("{} {}", after.method, after.weight)),
        ];
        words.extend(plan.handover.files.values().map(|(_, after)| after.to_string()));
        words.extend(plan.handover.awaited.iter().map(|_| "awaited".into()));
        let notices = plan.notices.iter().filter(|notice| !matches!(notice, Notice::LastServer(_)));
        words.extend(
            notices
                .map(|notice| format!("{notice:?}").chars().take_while(char::is_ascii_alphabetic).collect()),
        );
        words.join(", ")
    }

    #[test]
    fn a_plan_defers_to_keepalived() {
        for (table, given, file, weight, expected) in [
            (Some(5), 5, Some(""), Some(0), "nat 0, for 10.0.0.1"),
            (Some(0), 0, Some(""), Some(0), "nat 0, for 10.0.0.1"),
            (Some(0), 5, Some(""), Some(0), "nat 0, for 10.0.0.1, NowHeld"),
            (Some(0), 0, Some("1@1"), Some(0), "nat 0"),
            (Some(0), 0, Some("1@2"), Some(0), "nat 0, for 10.0.0.1; 10.0.0.2"),
            (Some(0), 0, Some("1"), Some(0), "nat 0"),
            (Some(5), 5, None, Some(0), "nat 0, NoHold"),
            (None, 0, None, Some(0), "absent, NoHold"),
            (Some(0), 0, Some("1@1"), Some(5), "nat 5, for nobody, awaited"),
            (Some(0), 0, Some("1@1@2"), Some(5), "nat 5, for 10.0.0.2, awaited"),
            (Some(0), 0, Some("1"), Some(5), "refused"),
            (None, 0, None, Some(5), "nat 5, awaited"),
            (None, 0, None, None, "absent, LeftToKeepalived"),
            (None, 5, None, None, "nat 5"),
            (Some(0), 5, None, Some(5), "nat 5"),
            (Some(5), 5, None, Some(7), "nat 7, KeepalivedMayUndo"),
        ] {
            assert_eq!(
                planned(table, given, file, weight),
                expected,
                "{table:?} {given} {file:?} {weight:?}"
            );
        }
    }
}

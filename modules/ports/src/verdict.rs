//! Judges claims by a survey. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{fmt, ptr};

use serde::Serialize;
use sluice_sys::process::Process;

use crate::address::{Binding, Protocol};
use crate::claim::Claim;
use crate::entry::Entry;
use crate::forwarding::{Allowed, Diversion, Gap, Kind};
use crate::haproxy::Haproxy;
use crate::sockets::{Socket, State};
use crate::survey::Survey;

/// In rising precedence: a port with several findings gets the last of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Free,
    Haproxy,
    Allowed,
    Unchecked,
    Conflict,
}

pub struct Verdict {
    pub status: Status,
    pub conflicts: Vec<Conflict>,
    /// Empty if there is a conflict, which settles the matter.
    pub doubts: BTreeSet<Doubt>,
}

/// Why a port cannot be called free.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Forwarding(Kind, String),
    /// The entry is named as a proxy, but the owner of its socket cannot be seen.
    Owner,
    /// The probe could not be sent, for this reason.
    Probe(&'static str),
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Doubt::Forwarding(_, why) => out.write_str(why),
            Doubt::Owner => out.write_str("cannot see whether the process that uses it is HAProxy"),
            Doubt::Probe(why) => write!(out, "cannot send a probe: {why}"),
        }
    }
}

pub struct Conflict {
    pub address: SocketAddr,
    pub cause: Cause,
}

pub enum Cause {
    InUse(Socket, Owner),
    Answers,
    Diverted(Diversion),
    /// Another entry, as errors point at it.
    Duplicate(String),
}

pub enum Owner {
    Known(Process),
    NeedsRoot,
    NoProcess,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (socket, owner) = match self {
            Cause::InUse(socket, owner) => (socket, owner),
            Cause::Answers => {
                return out.write_str("answers, but from no local socket: another host, or a NAT rule");
            }
            Cause::Diverted(diversion) => return write!(out, "is taken by {}", diversion.by),
            Cause::Duplicate(other) => return write!(out, "is also claimed by {other}"),
        };
        match owner {
            Owner::Known(process) => write!(out, "is held by {} (pid {})", process.name, process.pid),
            Owner::NeedsRoot => write!(out, "is held by uid {}, whose process needs root to see", socket.uid),
            Owner::NoProcess => {
                out.write_str("is held by the kernel, or by a process outside this container")
            }
        }?;
        match socket.state {
            State::Listening => write!(out, ", listening on {}", socket.binding.address),
            State::Bound => write!(out, ", bound to {}", socket.binding.address),
            State::Connected(peer) => write!(out, ", for a connection to {peer}"),
        }
    }
}

pub struct Judge<'a> {
    pub survey: &'a Survey,
    pub haproxy: &'a Haproxy,
    pub allowed_processes: &'a [String],
    pub allowed_forwarding: Allowed,
}

impl Judge<'_> {
    /// One verdict for each claim.
    pub fn verdicts(&self, claims: &[Claim]) -> Vec<Verdict> {
        let by_port = ClaimIndex::among(claims);
        let forwarding = &self.survey.forwarding;
        claims
            .iter()
            .enumerate()
            .map(|(index, claim)| {
                self.verdict(claim, &by_port, forwarding.of(index), forwarding.gaps_of(index))
            })
            .collect()
    }

    fn verdict(
        &self,
        claim: &Claim,
        by_port: &ClaimIndex,
        diversions: &[Diversion],
        gaps: &[Gap],
    ) -> Verdict {
        let served = self.haproxy.serves(claim.entry);
        let mut status = if served { Status::Haproxy } else { Status::Free };
        let mut doubts = BTreeSet::new();
        let mut conflicts = Vec::from_iter(by_port.duplicate(claim));
        // A server's workers may each have a socket, and a wildcard blocks each address of a name.
        let mut listed = BTreeSet::new();
        for binding @ &Binding { address, .. } in &claim.bindings {
            let (mut is_in_use, mut is_allowed) = (false, false);
            for socket in self.survey.table.blocking(binding) {
                is_in_use = true;
                let owners = self.survey.owners.of(socket.inode);
                if let Some(expected) = self.expected(owners) {
                    status = status.max(expected);
                    is_allowed |= expected == Status::Allowed;
                } else if served && owners.is_empty() && self.survey.haproxy_masters.is_empty() {
                    doubts.insert(Doubt::Owner);
                } else if listed.insert(owners.first().map_or(0, |process| process.master)) {
                    conflicts.push(Conflict { address, cause: Cause::InUse(*socket, self.owner(owners)) });
                }
            }
            // Forwarding is expected in two cases: an allowed process such as Docker binds a port that it
            // publishes by NAT, or an HAProxy proxy has no socket here and is reached through the forwarding.
            let is_expected = |kind| (is_allowed && kind == Kind::Nat) || (served && !is_in_use);
            for gap in gaps.iter().filter(|gap| gap.claimed == address && !is_expected(gap.kind)) {
                if self.allowed_forwarding.covers(gap.kind) {
                    status = status.max(Status::Allowed);
                } else {
                    doubts.insert(Doubt::Forwarding(gap.kind, gap.why.clone()));
                }
            }
            let mut is_diverted = false;
            for diversion in diversions.iter().filter(|diversion| diversion.claimed == address) {
                is_diverted = true;
                if diversion.leads_back || is_expected(diversion.kind) {
                    continue;
                }
                if self.allowed_forwarding.covers(diversion.kind) {
                    status = status.max(Status::Allowed);
                } else {
                    conflicts.push(Conflict { address, cause: Cause::Diverted(diversion.clone()) });
                }
            }
            if !is_diverted && claim.protocol == Protocol::Tcp {
                if self.survey.probed.answered.contains(&address) {
                    conflicts.push(Conflict { address, cause: Cause::Answers });
                }
                doubts
                    .extend(self.survey.probed.unsent.get(&address).map(|cause| Doubt::Probe(cause.desc())));
            }
        }
        if !conflicts.is_empty() {
            status = Status::Conflict;
            doubts.clear();
        } else if !doubts.is_empty() {
            status = Status::Unchecked;
        }
        Verdict { status, conflicts, doubts }
    }

    fn expected(&self, owners: &[Process]) -> Option<Status> {
        let allowed = |process: &Process| self.allowed_processes.iter().any(|name| process.is_called(name));
        if owners.iter().any(|process| self.survey.haproxy_masters.contains(&process.master)) {
            Some(Status::Haproxy)
        } else {
            owners.iter().any(allowed).then_some(Status::Allowed)
        }
    }

    fn owner(&self, owners: &[Process]) -> Owner {
        // The one to stop is the master rather than a worker, and the service rather than init.
        match owners.iter().min_by_key(|process| (process.pid == 1, process.pid != process.master)) {
            Some(process) => Owner::Known(process.clone()),
            None if self.survey.as_root => Owner::NoProcess,
            None => Owner::NeedsRoot,
        }
    }
}

/// Who claims what, indexed so that thousands of addresses on one port are not compared in pairs.
struct ClaimIndex<'a>(BTreeMap<(Protocol, u16), ByAddress<'a>>);
type ByAddress<'a> = BTreeMap<IpAddr, Vec<(&'a Binding, &'a Entry)>>;

impl<'a> ClaimIndex<'a> {
    fn among(claims: &'a [Claim]) -> Self {
        let mut ports: BTreeMap<_, ByAddress> = BTreeMap::new();
        for claim in claims {
            for binding in &claim.bindings {
                let port = ports.entry(binding.key()).or_default();
                port.entry(binding.address.ip()).or_default().push((binding, claim.entry));
            }
        }
        ClaimIndex(ports)
    }

    /// Another entry that overlaps a claim.
    fn duplicate(&self, claim: &Claim) -> Option<Conflict> {
        claim.bindings.iter().find_map(|own| {
            let (port, ip) = (&self.0[&own.key()], own.address.ip());
            let near = [ip, Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
            let far = ip.is_unspecified().then(|| port.values()).into_iter().flatten();
            let mut others = near.iter().filter_map(|ip| port.get(ip)).chain(far).flatten();
            let (_, other_entry) =
                others.find(|(other, entry)| !ptr::eq(*entry, claim.entry) && other.collides_with(own))?;
            Some(Conflict { address: own.address, cause: Cause::Duplicate(other_entry.place.clone()) })
        })
    }
}

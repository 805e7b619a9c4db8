//! The IPVS services and NAT rules that divert each claim's clients.

use std::net::SocketAddr;

use crate::address::Binding;
use crate::claim::Claim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Ipvs,
    Nat,
}

/// The kinds of forwarding that the user allows on a port.
#[derive(Clone, Copy, Default)]
pub struct Allowed {
    pub ipvs: bool,
    pub nat: bool,
}

impl Allowed {
    pub fn covers(self, kind: Kind) -> bool {
        if kind == Kind::Ipvs { self.ipvs } else { self.nat }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diversion {
    /// The claim's address, which may be a wildcard.
    pub claimed: SocketAddr,
    pub kind: Kind,
    /// The service or the rule, in words.
    pub by: String,
    /// Whether its clients end up at the claimed address after all.
    pub leads_back: bool,
}

/// Why it is not known whether something takes an address's clients.
#[derive(Clone)]
pub struct Gap {
    pub claimed: SocketAddr,
    pub kind: Kind,
    pub why: String,
}

#[derive(Default)]
pub struct Forwarding {
    /// Both have a list for each claim.
    diversions: Vec<Vec<Diversion>>,
    gaps: Vec<Vec<Gap>>,
}

impl Forwarding {
    pub(super) fn new(claims: usize) -> Self {
        Forwarding { diversions: vec![Vec::new(); claims], gaps: vec![Vec::new(); claims] }
    }

    /// By the claim's place in the list.
    pub fn of(&self, claim: usize) -> &[Diversion] {
        self.diversions.get(claim).map_or(&[], Vec::as_slice)
    }

    pub fn gaps_of(&self, claim: usize) -> &[Gap] {
        self.gaps.get(claim).map_or(&[], Vec::as_slice)
    }

    /// Keeps the first of each kind for an address.
    pub(super) fn add_gap(&mut self, claim: usize, new: Gap) {
        let known = &mut self.gaps[claim];
        if !known.iter().any(|old| (old.claimed, old.kind) == (new.claimed, new.kind)) {
            known.push(new);
        }
    }

    /// Gives the same gap to every binding that it affects.
    pub(super) fn add_gaps(
        &mut self,
        claims: &[Claim],
        kind: Kind,
        why: &str,
        affects: impl Fn(&Binding) -> bool,
    ) {
        for (index, claim) in claims.iter().enumerate() {
            for binding in claim.bindings.iter().filter(|binding| affects(binding)) {
                self.add_gap(index, Gap { claimed: binding.address, kind, why: why.into() });
            }
        }
    }

    /// Keeps one of each kind for an address: the first that takes clients away, if any does.
    pub(super) fn add(&mut self, claim: usize, new: Diversion) {
        let known = &mut self.diversions[claim];
        match known.iter_mut().find(|old| (old.claimed, old.kind) == (new.claimed, new.kind)) {
            Some(old) if old.leads_back => *old = new,
            Some(_) => {}
            None => known.push(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Entry, Target};
    use crate::haproxy::Haproxy;
    use crate::survey::Survey;
    use crate::verdict::{Judge, Status};

    #[test]
    fn a_diversion_explains_an_answer_and_conflicts_unless_it_is_allowed_or_leads_back() {
        let claimed = "192.0.2.1:80".parse().unwrap();
        let target =
            Target { host: "192.0.2.1".parse().unwrap(), ports: 80..=80, protocol: "tcp".parse().unwrap() };
        let entries = [Entry { place: String::new(), name: None, target: Some(target) }];
        let claims = crate::claim::expand(&entries).unwrap();
        // Each diversion's kind and whether it leads back; then the status and the number of conflicts.
        for (found, expected) in [
            (&[(Kind::Ipvs, false)][..], (Status::Conflict, 1)),
            (&[(Kind::Ipvs, true)], (Status::Free, 0)),
            (&[(Kind::Ipvs, true), (Kind::Ipvs, false), (Kind::Ipvs, false)], (Status::Conflict, 1)),
            (&[(Kind::Nat, false)], (Status::Allowed, 0)),
            (&[(Kind::Nat, false), (Kind::Ipvs, false)], (Status::Conflict, 1)),
        ] {
            let mut survey = Survey::default();
            survey.probed.answered.insert(claimed);
            survey.forwarding.diversions.push(Vec::new());
            for &(kind, leads_back) in found {
                survey.forwarding.add(0, Diversion { claimed, kind, by: String::new(), leads_back });
            }
            let (haproxy, allowed_forwarding) = (&Haproxy::default(), Allowed { ipvs: false, nat: true });
            let verdicts = Judge { survey: &survey, haproxy, allowed_processes: &[], allowed_forwarding }
                .verdicts(&claims);
            assert_eq!((verdicts[0].status, verdicts[0].conflicts.len()), expected, "{found:?}");
        }
    }
}

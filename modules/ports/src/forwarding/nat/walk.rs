//! Follows a new connection through a table's chains, along every way that some client could take.

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Result, ensure};
use sluice_sys::wait::Deadline;

use super::memory::{Match, Memory};
use super::rule::{self, Action, Rule, Set, Step};
use crate::address::Protocol;

/// nftables allows 16.
const MAX_DEPTH: usize = 64;
const MAX_HITS: usize = 100_000;

/// Chains and sets are fetched on demand, since a connection reaches few of a cluster's rules.
pub trait Source {
    fn chain(&mut self, name: &str) -> Result<Vec<Rule>>;
    fn set(&mut self, name: &str) -> Result<Set>;
}

/// A NAT rule that the connection reaches.
#[derive(Debug, PartialEq)]
pub struct Hit {
    pub chain: String,
    /// `None` if it differs from client to client.
    pub to: Option<SocketAddr>,
    /// If so, `to` has the old address, which is right only if that is its interface's primary one.
    pub is_redirect: bool,
    /// False if a condition on the way could not be read.
    pub is_certain: bool,
}

pub struct Walker<'a> {
    source: &'a mut dyn Source,
    deadline: &'a Deadline<'a>,
    chains: Vec<(String, Rc<Vec<Rule>>)>,
    sets: Vec<(String, Rc<Set>)>,
}

struct Trip {
    to: SocketAddr,
    memory: Memory,
    hits: Vec<Hit>,
}

/// Where clients go after an action.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Rule,
    Caller,
    Nowhere,
}

impl<'a> Walker<'a> {
    pub fn new(source: &'a mut dyn Source, deadline: &'a Deadline) -> Self {
        Walker { source, deadline, chains: Vec::new(), sets: Vec::new() }
    }

    pub fn follow(&mut self, chain: &str, protocol: Protocol, to: SocketAddr) -> Result<Vec<Hit>> {
        let mut trip = Trip { to, memory: Memory::of(protocol, to), hits: Vec::new() };
        self.walk(&mut trip, chain, Match::Always, 0)?;
        Ok(trip.hits)
    }

    /// `reached` says which clients match the conditions on the way here.
    fn walk(&mut self, trip: &mut Trip, chain: &str, reached: Match, depth: usize) -> Result<Next> {
        ensure!(depth <= MAX_DEPTH, "their chains are nested over {MAX_DEPTH} deep");
        let budget = self.deadline.budget().as_secs();
        ensure!(!self.deadline.remaining().is_zero(), "following them took over {budget} s");
        let rules = match self.chains.iter().find(|(name, _)| name == chain) {
            Some((_, rules)) => rules.clone(),
            None => {
                let rules = Rc::new(self.source.chain(chain)?);
                self.chains.push((chain.into(), rules.clone()));
                rules
            }
        };
        let mut some_returned = false;
        for rule in rules.iter() {
            let (mut matched, mut ends) = (Match::Always, false);
            let mut act =
                |walker: &mut Self, trip: &mut Trip, action: &Action, matched: Match| -> Result<()> {
                    let next = walker.act(trip, chain, action, reached.max(matched), depth)?;
                    some_returned |= next == Next::Caller;
                    ends |= next != Next::Rule && matched == Match::Always;
                    Ok(())
                };
            for step in rule {
                match step {
                    Step::Put { to, bytes } => trip.memory.write(*to, bytes),
                    Step::Copy { from, to, length } => trip.memory.copy(*from, *to, *length),
                    Step::Mask { from, to, bits } => trip.memory.mask(*from, *to, bits),
                    Step::Within { at, length, bounds, negated } => {
                        let mut any = Match::Never;
                        for range in bounds.chunks(2 * usize::from(*length).max(1)) {
                            let (low, high) = range.split_at(range.len() / 2);
                            any = any.min(trip.memory.within(*at, low, high));
                        }
                        matched = matched.max(any.negated_if(*negated));
                    }
                    Step::Lookup { at, set, to, negated } => {
                        let set = self.set(set)?;
                        let mut any = Match::Never;
                        for (matches, element) in trip.memory.find(*at, &set) {
                            any = any.min(matches);
                            match (&element.action, *to) {
                                (_, None) => {}
                                (Some(action), _) => act(self, trip, action, matched.max(matches))?,
                                (_, Some(to)) if matches == Match::Always => {
                                    trip.memory.write(to, &element.value)
                                }
                                (_, Some(to)) => {
                                    trip.memory.copy(rule::VARIES, to, element.value.len() as u8)
                                }
                            }
                        }
                        matched = matched.max(any.negated_if(*negated));
                    }
                    Step::Do(action) => act(self, trip, action, matched)?,
                }
                if matched == Match::Never {
                    break;
                }
            }
            if ends {
                return Ok(if some_returned { Next::Caller } else { Next::Nowhere });
            }
        }
        Ok(Next::Caller)
    }

    fn act(
        &mut self,
        trip: &mut Trip,
        chain: &str,
        action: &Action,
        matched: Match,
        depth: usize,
    ) -> Result<Next> {
        Ok(match action {
            Action::Continue => Next::Rule,
            Action::Stop => Next::Nowhere,
            Action::Return => Next::Caller,
            Action::Goto(other) => self.walk(trip, other, matched, depth + 1)?,
            Action::Jump(other) => match self.walk(trip, other, matched, depth + 1)? {
                Next::Nowhere => Next::Nowhere,
                _ => Next::Rule,
            },
            Action::Nat { port, .. } | Action::Redirect { port } => {
                ensure!(trip.hits.len() < MAX_HITS, "over {MAX_HITS} of them apply to one port");
                let address = if let Action::Nat { address, .. } = action { *address } else { None };
                let to = trip.memory.rewritten(trip.to, address, *port);
                let is_redirect = matches!(action, Action::Redirect { .. });
                trip.hits.push(Hit {
                    chain: chain.into(),
                    to,
                    is_redirect,
                    is_certain: matched != Match::Unknown,
                });
                Next::Nowhere
            }
        })
    }

    fn set(&mut self, name: &str) -> Result<Rc<Set>> {
        if let Some((_, set)) = self.sets.iter().find(|(known, _)| known == name) {
            return Ok(set.clone());
        }
        let set = Rc::new(self.source.set(name)?);
        self.sets.push((name.into(), set.clone()));
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::saved::Saved;
    use super::*;

    fn follow(rules: &str, seconds: u64) -> Result<Vec<(String, bool)>> {
        let mut saved = Saved(rules.split("; ").map(|rule| format!("-A {rule}\n")).collect());
        let deadline = Deadline::after(Duration::from_secs(seconds));
        let hits =
            Walker::new(&mut saved, &deadline).follow("P", Protocol::Tcp, ([192, 0, 2, 1], 80).into())?;
        Ok(hits.into_iter().map(|hit| (hit.chain, hit.is_certain)).collect())
    }

    #[test]
    fn a_rule_is_reached_if_any_client_reaches_it() {
        for (rules, expected) in [
            ("P -j A; A -j REDIRECT; P -j REDIRECT", &[("A", true)][..]),
            ("P -j A; A -i eth0 -j REDIRECT; P -j REDIRECT", &[("A", true), ("P", true)]),
            ("P -j A; A -j RETURN; A -j REDIRECT; P -j REDIRECT", &[("P", true)]),
            ("P -g A; A -j RETURN; P -j REDIRECT", &[]),
            ("P -j A; A -j ACCEPT; P -j REDIRECT", &[]),
            ("P -j A; A -s 10.0.0.0/8 -j RETURN; A -j ACCEPT; P -j REDIRECT", &[("P", true)]),
            ("P -m mark --mark 0x1 -j A; A -j REDIRECT", &[("A", false)]),
            ("P -m mark --mark 0x1 -j ACCEPT; P -j REDIRECT", &[("P", true)]),
            ("P -p udp -m mark --mark 0x1 -j REDIRECT", &[]),
        ] {
            let expected: Vec<_> = expected.iter().map(|(chain, sure)| (chain.to_string(), *sure)).collect();
            assert_eq!(follow(rules, 60).unwrap(), expected, "{rules}");
        }
    }

    #[test]
    fn a_walk_has_limits() {
        assert!(follow("P -j P", 60).unwrap_err().to_string().contains("nested"));
        assert!(follow("P -j ACCEPT", 0).unwrap_err().to_string().contains("took over"));
    }
}

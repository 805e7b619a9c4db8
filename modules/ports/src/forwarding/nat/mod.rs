//! DNAT, redirect and TPROXY rules at the prerouting hook. No probe from the host itself passes them.
//!
//! `nftables` and `legacy` fetch rules, [`decode`] and [`saved`] give them the form of [`rule`],
//! and [`walk`] follows a connection through them.

pub mod decode;
mod legacy;
mod memory;
mod nftables;
pub mod rule;
pub mod saved;
pub mod walk;
mod xtables;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_sys::wait::Deadline;

use self::nftables::Nftables;
use self::walk::{Source, Walker};
use super::{Addresses, Diversion, Forwarding, Gap, Kind};
use crate::address::Binding;
use crate::claim::Claim;

const TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 3;

struct Search<'a> {
    claims: &'a [Claim<'a>],
    own: &'a Addresses,
    deadline: Deadline<'a>,
    found: Vec<(usize, Diversion)>,
    /// Rules that may or may not take a port.
    gaps: Vec<(usize, Gap)>,
}

pub(super) fn search(claims: &[Claim], own: &Addresses, all: &mut Forwarding) {
    let mut search =
        Search { claims, own, deadline: Deadline::after(TIMEOUT), found: Vec::new(), gaps: Vec::new() };
    let is_wanted = |is_ipv6| {
        claims.iter().flat_map(|claim| &claim.bindings).any(|it| !destinations(it, own, is_ipv6).is_empty())
    };
    let wanted = [is_wanted(false), is_wanted(true)];
    let mut outcome = if wanted.contains(&true) { search.nftables() } else { Ok(()) };
    for is_ipv6 in [false, true] {
        if wanted[usize::from(is_ipv6)] {
            outcome = outcome.and(search.legacy(is_ipv6));
        }
    }
    if let Err(error) = outcome {
        let is_reachable = |binding: &Binding| {
            [false, true].iter().any(|is_ipv6| !destinations(binding, own, *is_ipv6).is_empty())
        };
        all.add_gaps(claims, Kind::Nat, &format!("cannot read the NAT rules: {error:#}"), is_reachable);
    }
    for (claim, gap) in search.gaps {
        all.add_gap(claim, gap);
    }
    for (claim, diversion) in search.found {
        all.add(claim, diversion);
    }
}

/// The addresses at which clients on other hosts would reach a binding.
fn destinations(binding: &Binding, own: &Addresses, is_ipv6: bool) -> Vec<IpAddr> {
    let given = [binding.address.ip()];
    let all = if given[0].is_unspecified() { &own.own[..] } else { &given };
    all.iter()
        .copied()
        .filter(|ip| ip.is_ipv6() == is_ipv6 && !ip.is_loopback() && binding.covers(*ip))
        .collect()
}

impl Search<'_> {
    fn nftables(&mut self) -> Result<()> {
        if !nftables::may_be_loaded() {
            return Ok(());
        }
        let Some(mut client) = Nftables::open()? else { return Ok(()) };
        for _ in 0..ATTEMPTS {
            (self.found, self.gaps) = (Vec::new(), Vec::new());
            let generation = client.generation()?;
            for hook in &client.hooks()? {
                let families = [hook.sees(false), hook.sees(true)];
                self.follow(&mut (&mut client, hook), &hook.table(), &hook.chain, families)?;
            }
            if client.generation()? == generation {
                return Ok(());
            }
        }
        bail!("they keep changing")
    }

    fn legacy(&mut self, is_ipv6: bool) -> Result<()> {
        let program = if is_ipv6 { "ip6tables-legacy" } else { "iptables-legacy" };
        for table in ["mangle", "nat"] {
            if let Some(mut saved) = legacy::read(table, is_ipv6, &self.deadline)? {
                self.follow(&mut saved, program, "PREROUTING", [!is_ipv6, is_ipv6])?;
            }
        }
        Ok(())
    }

    /// `families` says whether the chain sees IPv4, and IPv6.
    fn follow(
        &mut self,
        source: &mut dyn Source,
        table: &str,
        chain: &str,
        families: [bool; 2],
    ) -> Result<()> {
        let mut walker = Walker::new(source, &self.deadline);
        for (index, claim) in self.claims.iter().enumerate() {
            for binding in &claim.bindings {
                let seen = [false, true].into_iter().filter(|is_ipv6| families[usize::from(*is_ipv6)]);
                'binding: for ip in seen.flat_map(|is_ipv6| destinations(binding, self.own, is_ipv6)) {
                    let from = SocketAddr::new(ip, claim.port);
                    for hit in walker.follow(chain, claim.protocol, from)? {
                        let moves = hit.is_redirect && !self.own.primary.contains(&ip);
                        if hit.to.is_some_and(|to| self.own.lead_to(binding, to))
                            && (!moves || binding.address.ip().is_unspecified())
                        {
                            continue;
                        }
                        let to = match hit.to {
                            Some(to) if moves => {
                                format!("to port {} of the interface's first address", to.port())
                            }
                            Some(to) => format!("to {to}"),
                            None => "elsewhere".into(),
                        };
                        let by =
                            format!("a NAT rule in chain {} of {table}, which sends {from} {to}", hit.chain);
                        let claimed = binding.address;
                        if hit.is_certain {
                            self.found
                                .push((index, Diversion { claimed, kind: Kind::Nat, by, leads_back: false }));
                            break 'binding;
                        }
                        // One for each address is enough, and a rule can be reached in very many ways.
                        if self.gaps.last().is_none_or(|(last, gap)| (*last, gap.claimed) != (index, claimed))
                        {
                            let why = format!(
                                "cannot read a condition of a NAT rule in chain {} of {table}",
                                hit.chain
                            );
                            self.gaps.push((index, Gap { claimed, kind: Kind::Nat, why }));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

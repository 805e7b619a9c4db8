//! DNAT and redirect rules at the prerouting hook. No probe from the host itself passes them.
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
use super::{Addresses, Diversion, Forwarding, Kind};
use crate::address::Binding;
use crate::claim::Claim;

const TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 3;

struct Search<'a> {
    claims: &'a [Claim<'a>],
    own: &'a Addresses,
    deadline: Deadline<'a>,
    found: Vec<(usize, Diversion)>,
    /// The first rule that may or may not take a port.
    doubt: Option<String>,
}

pub(super) fn search(claims: &[Claim], own: &Addresses, all: &mut Forwarding) {
    let mut search =
        Search { claims, own, deadline: Deadline::after(TIMEOUT), found: Vec::new(), doubt: None };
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
        all.gaps.push((Kind::Nat, format!("NAT rules were not all checked: {error:#}")));
    }
    if let Some(doubt) = search.doubt {
        all.gaps.push((Kind::Nat, doubt));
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
        if !nftables::is_loaded() {
            return Ok(());
        }
        let Some(mut client) = Nftables::open()? else { return Ok(()) };
        for _ in 0..ATTEMPTS {
            (self.found, self.doubt) = (Vec::new(), None);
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
        let Some(mut saved) = legacy::read(is_ipv6, &self.deadline)? else { return Ok(()) };
        let table = if is_ipv6 { "ip6tables-legacy" } else { "iptables-legacy" };
        self.follow(&mut saved, table, "PREROUTING", [!is_ipv6, is_ipv6])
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
                        if hit.is_certain {
                            let claimed = binding.address;
                            self.found
                                .push((index, Diversion { claimed, kind: Kind::Nat, by, leads_back: false }));
                            break 'binding;
                        }
                        self.doubt
                            .get_or_insert_with(|| format!("cannot read a condition of {by} if it holds"));
                    }
                }
            }
        }
        Ok(())
    }
}

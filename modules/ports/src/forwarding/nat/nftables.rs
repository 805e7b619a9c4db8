//! The client of nftables, which also has the rules of iptables-nft.

use std::path::Path;

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::socket::SockProtocol;
use sluice_sys::netlink::{Attributes, Expect, Socket, Writer};
use sluice_sys::{file, proc};

use super::decode::{self, number};
use super::rule::{self, NEEDS_ROOT, Rule, Set};
use super::walk::Source;

const SUBSYSTEM: u16 = 10 << 8;
const GET_TABLE: u16 = 1;
const GET_CHAIN: u16 = 4;
const GET_RULE: u16 = 7;
const GET_SET: u16 = 10;
const GET_ELEMENTS: u16 = 13;
const GET_GENERATION: u16 = 16;

const BOTH_FAMILIES: u8 = 1;
const PREROUTING: u32 = 0;
const MAX_LIST_BYTES: usize = 1 << 20;

/// Whether the kernel may have nftables now, and NAT or TPROXY. Asking nftables itself would load it.
pub fn may_be_loaded() -> bool {
    // A kernel without modules has nothing to load.
    let Some(loaded) = proc::modules() else { return true };
    let list =
        format!("/lib/modules/{}/modules.builtin", proc::setting("kernel.osrelease").unwrap_or_default());
    // Without the list, as in a container, they may be built in. Only a request to nftables can tell.
    let Ok(Some(built_in)) = file::read(Path::new(&list), MAX_LIST_BYTES) else { return true };
    let has = |module: &str| {
        loaded.iter().any(|name| name == module)
            || built_in.split(|byte| b"\n/.".contains(byte)).any(|word| word == module.as_bytes())
    };
    has("nf_tables") && ["nf_nat", "nft_tproxy", "xt_TPROXY"].into_iter().any(has)
}

/// A chain at the prerouting hook. One of the type `filter` may have TPROXY rules.
pub struct Hook {
    family: u8,
    table: String,
    pub chain: String,
}

impl Hook {
    pub fn sees(&self, is_ipv6: bool) -> bool {
        self.family != if is_ipv6 { rule::IPV4 } else { rule::IPV6 }
    }

    /// As `nft` names it.
    pub fn table(&self) -> String {
        let family = match self.family {
            rule::IPV4 => "ip",
            rule::IPV6 => "ip6",
            _ => "inet",
        };
        format!("table {family} {}", self.table)
    }
}

pub struct Nftables(Socket);

type Answer<'a> = &'a mut dyn FnMut(u8, &Attributes) -> Result<()>;

impl Nftables {
    /// `None` if the kernel was built without it.
    pub fn open() -> Result<Option<Self>> {
        let opened = Socket::open(SockProtocol::NetlinkNetFilter).map(Nftables);
        match opened.and_then(|mut client| client.generation().map(|_| client)) {
            Ok(client) => Ok(Some(client)),
            Err(error) => match error.downcast_ref() {
                Some(Errno::EPROTONOSUPPORT | Errno::EINVAL) => Ok(None),
                Some(Errno::EPERM) => bail!(NEEDS_ROOT),
                _ => Err(error),
            },
        }
    }

    /// A counter that goes up with every change to the rules.
    pub fn generation(&mut self) -> Result<u32> {
        let mut generation = 0;
        self.ask(GET_GENERATION, Expect::Ack, 0, &[], &mut |_, it| number(it, 1).map(|n| generation = n))?;
        Ok(generation)
    }

    pub fn hooks(&mut self) -> Result<Vec<Hook>> {
        let mut hooks = Vec::new();
        self.ask(GET_CHAIN, Expect::Dump, 0, &[], &mut |family, chain| {
            if [BOTH_FAMILIES, rule::IPV4, rule::IPV6].contains(&family)
                && chain.get(7).is_some()
                && number(&chain.nested(4)?, 1)? == PREROUTING
            {
                hooks.push(Hook { family, table: chain.text(1)?, chain: chain.text(3)? });
            }
            Ok(())
        })?;
        self.ask(GET_TABLE, Expect::Dump, 0, &[], &mut |family, table| {
            let (name, is_dormant) = (table.text(1)?, number(table, 2)? & 1 != 0);
            hooks.retain(|hook| !(is_dormant && hook.family == family && hook.table == name));
            Ok(())
        })?;
        Ok(hooks)
    }

    /// `names` are a table, and something in it.
    fn ask(
        &mut self,
        command: u16,
        expect: Expect,
        family: u8,
        names: &[&str],
        answer: Answer,
    ) -> Result<()> {
        let write = |writer: &mut Writer, _| {
            writer.0.extend([family, 0, 0, 0]);
            (1..).zip(names).for_each(|(kind, name)| writer.put_text(kind, name));
        };
        let refusals = self.0.exchange(SUBSYSTEM | command, expect, 1, write, |payload| {
            let attributes = Attributes::after(4, payload)?;
            answer(payload[0], &attributes)
        })?;
        match refusals.first() {
            // What was deleted meanwhile is empty.
            Some(refusal) if refusal.errno != Errno::ENOENT => Err(refusal.errno.into()),
            _ => Ok(()),
        }
    }
}

/// The table of a hook.
impl Source for (&mut Nftables, &Hook) {
    fn chain(&mut self, name: &str) -> Result<Vec<Rule>> {
        let ((client, hook), mut rules) = (self, Vec::new());
        client.ask(GET_RULE, Expect::Dump, hook.family, &[&hook.table, name], &mut |_, it| {
            // Old kernels ignore the filter, and send the rules of every chain.
            if it.text(1)? == hook.table && it.text(2)? == name {
                rules.push(decode::rule(it.get(4).unwrap_or_default())?);
            }
            Ok(())
        })?;
        Ok(rules)
    }

    fn set(&mut self, name: &str) -> Result<Set> {
        let ((client, hook), mut set) = (self, Set::default());
        let names = [&hook.table, name];
        client.ask(GET_SET, Expect::Ack, hook.family, &names, &mut |_, it| {
            const INTERVAL: u32 = 4;
            const CONCATENATED: u32 = 0x80;
            number(it, 3).map(|flags| set.has_intervals = flags & (INTERVAL | CONCATENATED) == INTERVAL)
        })?;
        client.ask(GET_ELEMENTS, Expect::Dump, hook.family, &names, &mut |_, it| {
            decode::elements(it.get(3).unwrap_or_default(), &mut set.elements)
        })?;
        Ok(set)
    }
}

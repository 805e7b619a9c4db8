//! iptables' extensions, as iptables-nft embeds them. The layouts are those of linux/netfilter/xt_*.h.

use anyhow::Result;
use sluice_sys::netlink::field;

use super::rule::{self, Action, Rule, Step};

/// Whether a match picks among clients, whatever their destination.
pub fn is_about_clients(name: &str) -> bool {
    "statistic recent limit hashlimit connlimit mac physdev state time".split(' ').any(|known| known == name)
}

pub fn condition(name: &str, revision: u32, info: &[u8], steps: &mut Rule) -> Result<()> {
    let byte = |offset| field(info, offset).map(u8::from_ne_bytes);
    let short = |offset| field(info, offset).map(u16::from_ne_bytes);
    let ports = |offsets: &[usize], negated| -> Result<Step> {
        let mut bounds = Vec::new();
        for offset in offsets {
            bounds.extend(short(*offset)?.to_be_bytes());
        }
        Ok(Step::Within { at: rule::PORT, length: 2, bounds, negated })
    };
    let is_about_clients = match (name, revision) {
        ("comment", _) => false,
        ("tcp" | "udp", _) => {
            let is_tcp = name == "tcp";
            steps.push(ports(&[4, 6], byte(if is_tcp { 11 } else { 8 })? & 2 != 0)?);
            (short(0)?, short(2)?) != (0, u16::MAX) || (is_tcp && short(8)? != 0)
        }
        ("multiport", 1) if byte(0)? == 0 => true,
        ("multiport", 1) => {
            let (mut offsets, mut index) = (Vec::new(), 0);
            while index < byte(1)?.into() {
                let last = index + usize::from(byte(32 + index)? != 0);
                offsets.extend([2 + 2 * index, 2 + 2 * last]);
                index = last + 1;
            }
            steps.push(ports(&offsets, byte(47)? != 0)?);
            false
        }
        ("addrtype", 1) => {
            const LOCAL: u16 = 4;
            let (types, negated) = (short(2)?, u32::from_ne_bytes(field(info, 4)?) & 2 != 0);
            steps.push(Step::constant(types == 0 || (types & LOCAL != 0) != negated));
            short(0)? != 0
        }
        // Nothing but the state.
        ("conntrack", 1..) if short(146)? == 1 => true,
        // Every dimension is of the source.
        ("set", 1..) if (byte(3)? >> 1).trailing_ones() >= byte(2)?.into() => true,
        _ if is_about_clients(name) => true,
        _ => {
            steps.push(Step::depends_on(rule::UNKNOWN));
            false
        }
    };
    if is_about_clients {
        steps.push(Step::depends_on(rule::VARIES));
    }
    Ok(())
}

pub fn target(name: &str, info: &[u8], steps: &mut Rule) -> Result<()> {
    match name {
        "NETMAP" => nat_to_many(steps),
        "TPROXY" => steps.push(Step::Do(rule::TRANSPARENT_PROXY)),
        "DNAT" | "REDIRECT" => {
            // An `nf_nat_range`, or the shorter form that only IPv4 has.
            let (flags, address, port) = if info.len() >= 40 { (0, 4..20, 36) } else { (4, 8..12, 16) };
            let (flags, port) = (u32::from_ne_bytes(field(info, flags)?), field(info, port)?);
            let address = info.get(address).filter(|_| flags & 1 != 0);
            nat(name, address, (flags & 2 != 0).then_some(port), steps);
        }
        _ => {}
    }
    Ok(())
}

pub fn nat(target: &str, address: Option<&[u8]>, port: Option<[u8; 2]>, steps: &mut Rule) {
    let mut put = |to, bytes: &[u8]| {
        steps.push(Step::Put { to, bytes: bytes.into() });
        to
    };
    let address = address.map(|bytes| put(rule::NEW_ADDRESS, bytes));
    let port = port.map(|bytes| put(rule::NEW_PORT, &bytes));
    let action = if target == "REDIRECT" { Action::Redirect { port } } else { Action::Nat { address, port } };
    steps.push(Step::Do(action));
}

pub fn nat_to_many(steps: &mut Rule) {
    steps.push(Step::Do(Action::Nat { address: Some(rule::VARIES), port: None }));
}

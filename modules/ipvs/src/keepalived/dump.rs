//! Reads `keepalived_check.data`, which keepalived's checker writes on SIGUSR1. Pure.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::{Real, Track, Virtual};
use crate::address::ServiceKey;
use crate::table::Method;

/// A group multiplies its servers by its addresses.
const MAX_ENTRIES: usize = 500_000;

/// The lines under one `------< Title >------`.
struct Section<'a> {
    title: &'a str,
    lines: Vec<&'a str>,
}

impl<'a> Section<'a> {
    fn all(&self, start: &'static str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter_map(move |line| line.strip_prefix(start))
    }

    fn get(&self, start: &'static str) -> Option<&'a str> {
        self.all(start).next()
    }

    fn need(&self, start: &'static str) -> Result<&'a str> {
        self.get(start).with_context(|| format!("a section {:.40?} lacks {start:?}", self.title))
    }
}

pub fn parse(text: &str) -> Result<BTreeMap<ServiceKey, Virtual>> {
    services(&sections(text)).context("cannot understand its dump")
}

fn sections(text: &str) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    for line in text.lines().map(str::trim_start) {
        match line.strip_prefix("------< ").and_then(|rest| rest.strip_suffix(" >------")) {
            Some(title) => sections.push(Section { title, lines: Vec::new() }),
            None => sections.last_mut().into_iter().for_each(|section| section.lines.push(line)),
        }
    }
    sections
}

fn services(sections: &[Section]) -> Result<BTreeMap<ServiceKey, Virtual>> {
    ensure!(!sections.is_empty(), "it has no sections");
    let titled = |title| sections.iter().filter(move |section| section.title == title);
    let files: BTreeMap<&str, &str> = titled("Checker track files")
        .flat_map(|section| section.all("Track file = ").zip(section.all("File = ")))
        .collect();
    let groups: BTreeMap<&str, &Section> = titled("Virtual server group")
        .filter_map(|group| Some((group.get("Virtual Server Group = ")?.split(", IPv4").next()?, group)))
        .collect();
    let (mut services, mut entries) = (BTreeMap::<_, Virtual>::new(), 0);
    for (index, section) in
        sections.iter().enumerate().filter(|(_, section)| section.title == "Virtual server")
    {
        let has_sorry_server = section.get("sorry server ").is_some();
        let is_replaced = has_sorry_server && section.get("quorum_state_up = ") == Some("0");
        let reals = sections[index + 1..].iter().take_while(|section| section.title == "Real server");
        let reals = reals.map(|section| real(section, &files, is_replaced)).collect::<Result<Vec<_>>>()?;
        let (quorum, hysteresis) = pair::<u64, u64>(section.need("quorum = ")?, ", hysteresis = ")?;
        for key in keys(section, &groups)? {
            entries += 1 + reals.len();
            ensure!(entries <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
            let service = services.entry(key).or_default();
            service.quorum = if has_sorry_server { quorum.saturating_sub(hysteresis) } else { 0 };
            for (mut address, real) in reals.iter().cloned() {
                if real.method != Method::Nat {
                    address.set_port(key.socket().map_or(0, |socket| socket.port()));
                }
                service.servers.insert(address, real);
            }
        }
    }
    Ok(services)
}

fn real(section: &Section, files: &BTreeMap<&str, &str>, is_replaced: bool) -> Result<(SocketAddr, Real)> {
    let (address, weight) =
        section.need("RIP = ")?.split_once(", WEIGHT = ").context("a server has no weight")?;
    let is_up = section.need("alive = ")? != "0" && !is_replaced;
    let method = match section.lines.iter().find_map(|line| line.split_once("orwarding method = ")) {
        Some((_, "NAT")) => Method::Nat,
        Some((_, "DR")) => Method::Dr,
        Some(_) => Method::Tunnel,
        None => bail!("a server has no forwarding method"),
    };
    let track = |line: &&str| {
        let (name, weight) = line.rsplit_once(", weight ")?;
        let (weight, reverse) = weight.strip_suffix(" reverse").map_or((weight, false), |rest| (rest, true));
        let lowers = match (weight.parse::<i32>().ok()?, reverse) {
            (0, false) => None,
            (weight @ ..0, false) | (weight @ 1.., true) => Some(weight.unsigned_abs()),
            _ => return None,
        };
        Some(Track { file: files.get(name)?.into(), lowers })
    };
    let real = Real {
        method,
        weight: Some(number(section.need("initial weight = ")?)?),
        given: if is_up { number(weight.split(' ').next().unwrap_or(weight))? } else { 0 },
        inhibits: section.need("Inhibit on failure is ")? == "ON",
        tracks: section.lines.iter().skip_while(|line| **line != "Tracked Files").filter_map(track).collect(),
    };
    Ok((pair::<IpAddr, u16>(address, ", RPORT = ")?.into(), real))
}

/// The kernel's services for one `virtual_server`.
fn keys(section: &Section, groups: &BTreeMap<&str, &Section>) -> Result<Vec<ServiceKey>> {
    let protocol = section.need("protocol = ")?;
    let at = |socket: SocketAddr| match protocol {
        "UDP" => ServiceKey::Udp(socket),
        "SCTP" => ServiceKey::Sctp(socket),
        _ => ServiceKey::Tcp(socket),
    };
    let families: &[bool] = match section.get("Address family = ") {
        Some("inet6") => &[true],
        Some("IPv4 & IPv6") => &[false, true],
        _ => &[false],
    };
    let marked = |mark, families: &[bool]| {
        Vec::from_iter(families.iter().map(|&ipv6| ServiceKey::Fwmark { mark, ipv6 }))
    };
    if let Some(address) = section.get("VS VIP = ") {
        return Ok(vec![at(pair::<IpAddr, u16>(address, ", VPORT = ")?.into())]);
    }
    if let Some(mark) = section.get("VS FWMARK = ") {
        return Ok(marked(number(mark)?, families));
    }
    let name = section.need("VS GROUP = [")?.rsplit_once("]:").context("a group has no name")?.0;
    let group = groups.get(name).with_context(|| format!("it lacks the group {name:.60?}"))?;
    // With `nftables_ipvs`, keepalived marks a group's packets, and makes one service for the mark.
    let own_marks = group.get("Fwmark ").into_iter().flat_map(|line| line.split(' '));
    match own_marks.skip_while(|word| word.strip_suffix(':') != Some(protocol)).nth(1) {
        None | Some("0") => {}
        Some(mark) => return Ok(marked(number(mark)?, families)),
    }
    let mut keys = Vec::new();
    for address in group.all("VIP = ") {
        keys.push(at(pair::<IpAddr, u16>(address, ", VPORT = ")?.into()));
    }
    for line in group.all("VIP Range = ") {
        let (range, port) = pair::<String, u16>(line, ", VPORT = ")?;
        let room = MAX_ENTRIES.saturating_sub(keys.len()) + 1;
        let ips: Vec<IpAddr> = match pair::<Ipv4Addr, Ipv4Addr>(&range, "-") {
            Ok((first, last)) => (first..=last).take(room).map(Into::into).collect(),
            Err(_) => {
                let (first, last) = pair::<Ipv6Addr, Ipv6Addr>(&range, "-")?;
                (first..=last).take(room).map(Into::into).collect()
            }
        };
        keys.extend(ips.into_iter().map(|ip| at((ip, port).into())));
    }
    for line in group.all("FWMARK = ") {
        keys.extend(match line.split_once(' ') {
            Some((mark, family)) => marked(number(mark)?, &[family == "IPv6"]),
            None => marked(number(line)?, families),
        });
    }
    Ok(keys)
}

fn pair<A: FromStr, B: FromStr>(text: &str, separator: &str) -> Result<(A, B)> {
    let parsed = text.split_once(separator).and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    parsed.with_context(|| format!("{text:.80?} is not as expected"))
}

fn number(text: &str) -> Result<u32> {
    text.parse().with_context(|| format!("{text:.80?} is not a number"))
}

//! Reads `keepalived_check.data`, which keepalived's checker writes on SIGUSR1. Pure.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use sluice_keepalived::dump::{Section, sections};

use super::service::{Check, Real, Track, Virtual};
use crate::address::ServiceKey;
use crate::table::Method;

/// A virtual server group has an entry for each server at each address, so a range can be huge.
const MAX_ENTRIES: usize = 500_000;

pub fn parse(text: &str) -> Result<BTreeMap<ServiceKey, Virtual>> {
    services(&sections(text)?).context("cannot understand its dump")
}

fn services(sections: &[Section]) -> Result<BTreeMap<ServiceKey, Virtual>> {
    let titled = |title| sections.iter().filter(move |section| section.title == title);
    let files = titled("Checker track files");
    let files = files
        .flat_map(|section| section.all("Track file = ").zip(section.all("File = ")))
        .collect::<BTreeMap<_, _>>();
    let groups = titled("Virtual server group")
        .filter_map(|group| Some((group.get("Virtual Server Group = ")?.split(", IPv4").next()?, group)))
        .collect::<BTreeMap<_, _>>();
    let checks = checks(titled("Health checkers"));
    let (mut services, mut entries) = (BTreeMap::<_, Virtual>::new(), 0);
    for (index, section) in
        sections.iter().enumerate().filter(|(_, section)| section.title == "Virtual server")
    {
        let has_sorry_server = section.get("sorry server ").is_some();
        let is_replaced = has_sorry_server && section.get("quorum_state_up = ") == Some("0");
        let reals = sections[index + 1..].iter().take_while(|section| section.title == "Real server");
        let mut reals =
            reals.map(|section| real(section, &files, is_replaced)).collect::<Result<Vec<_>>>()?;
        for (address, real) in &mut reals {
            real.checks = checks.get(&*check_title(section, *address)).cloned().unwrap_or_default();
        }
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

/// The health checks, keyed by the line that names their service and server.
fn checks<'a>(sections: impl Iterator<Item = &'a Section<'a>>) -> BTreeMap<&'a str, Vec<Check>> {
    let is_title = |line: &str| line.starts_with(['[', 'F']) && line.contains(" -> [");
    let mut checks = BTreeMap::<_, Vec<_>>::new();
    for part in sections.flat_map(|section| section.parts(|line| is_title(line).then_some(line))) {
        let method = part.get("Keepalive method = ").and_then(|method| method.split(',').next());
        let check =
            Check { r#type: method.unwrap_or("unknown").into(), up: part.get("Up = ") == Some("yes") };
        checks.entry(part.title).or_default().push(check);
    }
    checks
}

fn check_title(service: &Section, server: SocketAddr) -> String {
    let protocol = match service.get("protocol = ") {
        Some(known @ ("TCP" | "UDP" | "SCTP")) => known.to_lowercase(),
        _ => "none".into(),
    };
    let name = match (
        service.get("VS VIP = ").and_then(|it| it.split_once(", VPORT = ")),
        service.get("VS FWMARK = "),
    ) {
        (Some((ip, port)), _) => format!("[{ip}]:{protocol}:{port}"),
        (_, Some(mark)) => format!("FWM {mark}"),
        _ => service.get("VS GROUP = ").unwrap_or("").into(),
    };
    format!("{name} -> [{}]:{protocol}:{}", server.ip(), server.port())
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
    let effective = number(weight.split(' ').next().unwrap_or(weight))?;
    let real = Real {
        method,
        // A server that is configured without weight may get all of it from a check.
        weight: Some(match number(section.need("initial weight = ")?)? {
            0 => effective,
            configured => configured,
        }),
        given: if is_up { effective } else { 0 },
        inhibits: section.need("Inhibit on failure is ")? == "ON",
        tracks: section.lines.iter().skip_while(|line| **line != "Tracked Files").filter_map(track).collect(),
        checks: Vec::new(),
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

#[cfg(test)]
mod tests {
    use super::*;

    const TCP: &str = "protocol = TCP\nquorum = 3, hysteresis = 1";

    fn dump(service: &str, server: &str) -> String {
        format!(
            "------< Virtual server group >------\n Virtual Server Group = all, IPv4 = yes, IPv6 = yes\n\
             VIP Range = 2001:db8::f-2001:db8::10, VPORT = 80\nVIP = 192.0.2.9, VPORT = 81\nFWMARK = 7 IPv6\n\
             ------< Virtual server group >------\n Virtual Server Group = nft, IPv4 = yes, IPv6 = no\n\
             Fwmark TCP: 1000 UDP: 0 SCTP: 0\nVIP = 192.0.2.9, VPORT = 81\n\
             ------< Virtual server >------\n{service}\n{TCP}\n\
             ------< Real server >------\nRIP = 198.51.100.11, RPORT = 8080, WEIGHT = 4 EFF WEIGHT = 4\n{server}\n\
             forwarding method = NAT\nInhibit on failure is ON\ninitial weight = 5\nalive = 1\n\
             ------< Checker track files >------\n Track file = web1\n   File = /run/web 1\n"
        )
    }

    #[test]
    fn a_virtual_server_stands_for_the_kernels_services() {
        for (service, server, expected) in [
            ("VS VIP = 192.0.2.1, VPORT = 80", "", "tcp 192.0.2.1:80>8080"),
            ("VS VIP = 192.0.2.1, VPORT = 80", "forwarding method = DR", "tcp 192.0.2.1:80>80"),
            (
                "VS FWMARK = 9\nAddress family = inet6",
                "forwarding method = TUN, type = IPIP",
                "fwmark 9 -6>0",
            ),
            ("VS GROUP = [nft]:0", "", "fwmark 1000>8080"),
            (
                "VS GROUP = [all]:0",
                "forwarding method = DR",
                "tcp 192.0.2.9:81>81, tcp [2001:db8::f]:80>80, tcp [2001:db8::10]:80>80, fwmark 7 -6>0",
            ),
        ] {
            let services = parse(&dump(service, server)).unwrap();
            let found = services
                .iter()
                .flat_map(|(key, all)| all.servers.keys().map(move |at| format!("{key}>{}", at.port())));
            assert_eq!(Vec::from_iter(found).join(", "), expected);
        }
    }

    #[test]
    fn a_server_has_its_own_checks() {
        for (service, name) in [
            ("VS VIP = 192.0.2.1, VPORT = 80", "[192.0.2.1]:tcp:80"),
            ("VS FWMARK = 9", "FWM 9"),
            ("VS GROUP = [nft]:0", "[nft]:0"),
        ] {
            let text = format!(
                "{}------< Health checkers >------\n\
                 {name} -> [198.51.100.11]:tcp:8080\nUp = no\nKeepalive method = HTTP_GET, http protocol 1.0\n\
                 {name} -> [198.51.100.12]:tcp:8080\nUp = yes\nKeepalive method = TCP_CHECK\n",
                dump(service, "")
            );
            let (_, mut found) = parse(&text).unwrap().pop_first().unwrap();
            let checks = found.servers.pop_first().unwrap().1.checks;
            assert_eq!(checks, [Check { r#type: "HTTP_GET".into(), up: false }], "{service}");
        }
    }

    #[test]
    fn a_dump_that_was_cut_short_does_not_pass_for_one_without_services() {
        assert!(parse("------< Global definitions >------\n Router ID = lb1\n").unwrap().is_empty());
        assert!(parse("------< Global definitions >------\n Router I").is_err());
    }

    #[test]
    fn a_server_has_the_weight_that_keepalived_gives_and_the_files_that_can_lower_it() {
        let sorry = "sorry server = [198.51.100.99]:tcp:80\nquorum_state_up = 0";
        for (service, server, given, lowers, quorum) in [
            ("", "", 4, None, 0),
            ("", "alive = 0", 0, None, 0),
            ("quorum_state_up = 0", "", 4, None, 0),
            (sorry, "", 0, None, 2),
            ("", "Tracked Files\nweb1, weight 0", 4, Some(None), 0),
            ("", "Tracked Files\nweb1, weight -9", 4, Some(Some(9)), 0),
            ("", "Tracked Files\nweb1, weight 9 reverse", 4, Some(Some(9)), 0),
            ("", "Tracked Files\nweb1, weight 1\nweb1, weight 0 reverse\nunknown, weight 0", 4, None, 0),
        ] {
            let (_, found) =
                parse(&dump(&format!("VS FWMARK = 1\n{service}"), server)).unwrap().pop_first().unwrap();
            let real = found.servers.values().next().unwrap();
            let tracks = Vec::from_iter(lowers.map(|lowers| Track { file: "/run/web 1".into(), lowers }));
            assert_eq!(
                (real.given, &real.tracks, found.quorum),
                (given, &tracks, quorum),
                "{service} {server}"
            );
        }
    }

    #[test]
    fn a_negative_number_holds_a_server_only_where_any_number_fails_it() {
        for (weight, expected) in [("0", [true, true]), ("-9", [true, false])] {
            let text = dump("VS FWMARK = 1", &format!("Tracked Files\nweb1, weight {weight}"));
            let real = parse(&text).unwrap().pop_first().unwrap().1.servers.pop_first().unwrap().1;
            assert_eq!([1, -1].map(|value| real.tracks[0].takes_out(&real, value)), expected);
        }
    }

    #[test]
    fn what_is_not_understood_is_an_error() {
        let whole = dump("VS FWMARK = 1", "");
        for text in [
            "",
            &whole.replace("alive", "well"),
            &dump("VS GROUP = [other]:0", ""),
            &dump("VS FWMARK = x", ""),
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

//! The servers and listening addresses that the configuration files declare.
//!
//! Variables are filled in. Conditional blocks are not evaluated, so what stands in one is unknown.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use nix::unistd::gethostname;

use crate::configuration::words;
use crate::{Running, ServerId};

const MAX_SLOTS: u32 = 100_000;
const LOCAL_PEER: &str = "HAPROXY_LOCALPEER";
const PROXIES: [&str; 3] = ["frontend", "backend", "listen"];
const OTHER_SECTIONS: [&str; 6] = ["global", "defaults", "peers", "ring", "log-forward", "resolvers"];

#[derive(Debug, Default)]
pub struct Declared {
    /// `None` where it is not known whether the server will exist, or at which address.
    pub servers: BTreeMap<ServerId, Option<Target>>,
    pub binds: Vec<Bind>,
    pub chroot: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: String,
    /// 0 for none.
    pub port: u16,
}

/// As it is written. The host may be empty, and the ports a range.
#[derive(Debug, PartialEq)]
pub struct Bind {
    pub section: String,
    pub host: String,
    pub ports: String,
    pub is_udp: bool,
    /// `None` leaves it to the system whether `::` takes IPv4 too.
    pub v6_only: Option<bool>,
    /// Its address need not be this host's.
    pub is_transparent: bool,
}

impl Target {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// DNS then gives the port too.
    pub fn is_srv_record(&self) -> bool {
        self.host.starts_with('_')
    }

    fn parse(address: &str) -> Option<Self> {
        match inet(address) {
            Some((host, ports, _)) if ports.is_empty() => Some(Target { host, port: 0 }),
            Some((host, port, _)) => Some(Target { host, port: port.parse().ok()? }),
            None => Some(Target { host: address.into(), port: 0 }),
        }
    }
}

impl Declared {
    /// As the next reload would read it. `None` if a file cannot be read.
    pub fn read(running: &Running) -> Option<Self> {
        let mut variables = running.master()?.environment();
        let peer = running.command_line.local_peer.clone().or_else(|| gethostname().ok()?.into_string().ok());
        variables.extend(peer.filter(|_| !variables.is_empty()).map(|peer| (LOCAL_PEER.into(), peer)));
        Some(Self::parse(&running.configuration_text()?.0, variables))
    }

    pub fn parse(text: &str, mut variables: BTreeMap<String, String>) -> Self {
        let (mut all, mut section) = (Self::default(), Self::default());
        let (mut kind, mut name, mut is_disabled, mut depth) = (String::new(), String::new(), false, 0_usize);
        for line in text.lines().chain(["global"]) {
            let filled = Vec::from_iter(words(line).into_iter().map(|word| fill_in(word, &variables)));
            let words = Vec::from_iter(filled.iter().map(String::as_str));
            let is_known = |word: &str| depth == 0 && !word.contains('$');
            let mut declare = |server: &str, address: &str| {
                let id = ServerId::new(&name, server).ok().filter(|_| PROXIES.contains(&kind.as_str()));
                section
                    .servers
                    .extend(id.map(|id| (id, Target::parse(address).filter(|_| is_known(address)))));
            };
            match words.as_slice() {
                [".if", ..] => depth += 1,
                [".endif", ..] => depth = depth.saturating_sub(1),
                ["peer" | "server", peer, address, ..] if kind == "peers" => {
                    let is_local =
                        is_known(address) && variables.get(LOCAL_PEER).is_some_and(|it| it == peer);
                    section
                        .binds
                        .extend(bind(&format!("peers {name}"), "", address, &[]).filter(|_| is_local));
                }
                ["localpeer", peer, ..] => _ = variables.insert(LOCAL_PEER.into(), (*peer).into()),
                ["chroot", folder, ..] if is_known(folder) && folder.starts_with('/') => {
                    all.chroot = Some(folder.into())
                }
                ["server", server, address, ..] => declare(server, address),
                ["server-template", prefix, range, address, ..] => {
                    let (first, last) = range.split_once('-').unwrap_or(("1", range));
                    let number = |text: &str| text.parse().unwrap_or(0).min(MAX_SLOTS);
                    (number(first)..=number(last))
                        .for_each(|slot| declare(&format!("{prefix}{slot}"), address));
                }
                ["bind" | "dgram-bind", addresses, options @ ..]
                | ["stats", "socket", addresses, options @ ..] => {
                    let known = addresses.split(',').filter(|address| is_known(address));
                    let place = format!("{kind} {name}");
                    section.binds.extend(known.filter_map(|it| bind(place.trim(), words[0], it, options)));
                }
                ["disabled"] => is_disabled = true,
                [verb @ ("setenv" | "presetenv"), variable, value, ..] => {
                    let value = if depth == 0 { value } else { "$" };
                    if *verb == "setenv" || !variables.contains_key(*variable) {
                        variables.insert((*variable).into(), value.into());
                    }
                }
                [keyword, rest @ ..] if PROXIES.contains(keyword) || OTHER_SECTIONS.contains(keyword) => {
                    let ended = std::mem::take(&mut section);
                    if !std::mem::take(&mut is_disabled) {
                        all.servers.extend(ended.servers);
                        all.binds.extend(ended.binds);
                    }
                    (kind, name) = ((*keyword).into(), rest.first().copied().unwrap_or_default().into());
                }
                _ => {}
            }
        }
        all
    }
}

/// A variable that is not known leaves its `$`.
fn fill_in(word: &str, variables: &BTreeMap<String, String>) -> String {
    let mut parts = word.split('$');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let bare = || {
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()))
        };
        let (inner, rest) = part.strip_prefix('{').and_then(|part| part.split_once('}')).unwrap_or_else(bare);
        // Without the environment, a default is a guess.
        let (name, default) = inner.split_once('-').filter(|_| !variables.is_empty()).unwrap_or((inner, "$"));
        filled.extend([variables.get(name).map_or(default, String::as_str), rest]);
    }
    filled.replace('"', "")
}

/// The host, the ports, and whether it is UDP. `None` for an address of another family.
fn inet(address: &str) -> Option<(String, String, bool)> {
    let (prefix, rest) = address.split_once('@').unwrap_or(("ipv", address));
    let family = prefix.rsplit('+').next()?;
    let is_udp = prefix.starts_with("dgram+") || family.starts_with("udp") || family.starts_with("quic");
    if rest.contains('/') || !(is_udp || ["ipv", "tcp", "mptcp"].iter().any(|it| family.starts_with(it))) {
        return None;
    }
    let (host, ports) = rest.rsplit_once(':').filter(|_| !rest.ends_with(']')).unwrap_or((rest, ""));
    let host = if matches!(host, "" | "*") && family.ends_with('6') { "::" } else { host };
    Some((host.trim_matches(['[', ']']).into(), ports.into(), is_udp))
}

fn bind(section: &str, keyword: &str, address: &str, options: &[&str]) -> Option<Bind> {
    let (host, ports, is_udp) = inet(address).filter(|(_, ports, _)| !ports.is_empty())?;
    let has = |option| options.contains(&option);
    // Those could share a port with another program, in ways that only binding would show.
    (!has("namespace") && !has("interface")).then(|| Bind {
        section: section.into(),
        host,
        ports,
        is_udp: is_udp || keyword == "dgram-bind",
        v6_only: (has("v6only") || has("v4v6")).then_some(has("v6only")),
        is_transparent: has("transparent"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Declared {
        Declared::parse(text, [("PORT".into(), "81".into())].into())
    }

    #[test]
    fn reads_each_way_to_write_a_listening_address() {
        for (line, expected) in [
            ("bind :80,*:81,[::1]:82-83 ssl", " 80|* 81|::1 82-83"),
            ("bind :::80 v6only", ":: 80"),
            ("bind ipv6@:80,quic4@192.0.2.1:443\r", ":: 80|192.0.2.1 443 udp"),
            ("bind \":${PORT}\",\"a:$PORT\",\":${OTHER-82}\",\":$OTHER\"", " 81|a 81| 82"),
            ("presetenv PORT 1\nsetenv HOST h\nbind \"$HOST:$PORT\"", "h 81"),
            ("bind /run/a:1,abns@a:1,fd@3,unix@a\nbind :80 namespace n\n# bind :80", ""),
            ("global\nlocalpeer a\npeers p\npeer a h:1\npeer b h:2\npeers q\nserver a h:3", "h 1|h 3"),
            (".if X\nbind :80\n.endif\nbind :81", " 81"),
            ("bind :80\ndisabled\nglobal\nstats socket ipv4@:99\nstats socket a.sock", " 99"),
        ] {
            let binds = parse(&format!("frontend f\n{line}")).binds;
            let text = |it: &Bind| format!("{} {}{}", it.host, it.ports, if it.is_udp { " udp" } else { "" });
            assert_eq!(Vec::from_iter(binds.iter().map(text)).join("|"), expected, "{line}");
        }
    }

    #[test]
    fn reads_the_servers_of_backends() {
        let text = "listen a\n server s \"h:${PORT}\"\n server-template t 2-3 _http._tcp.a\n server u /run/u\n\
                    server v \"$V\"\n.if X\n server w h:1\n.endif\npeers p\n server x h:1";
        let describe = |(id, target): (ServerId, Option<Target>)| {
            format!("{id} {}", target.map_or("?".into(), |it| format!("{}:{}", it.host, it.port)))
        };
        assert_eq!(
            Vec::from_iter(parse(text).servers.into_iter().map(describe)),
            ["a/s h:81", "a/t2 _http._tcp.a:0", "a/t3 _http._tcp.a:0", "a/u /run/u:0", "a/v ?", "a/w ?"]
        );
    }
}

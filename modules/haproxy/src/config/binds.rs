//! The addresses that the configuration listens on.

use std::path::PathBuf;

use super::address::{Inet, inet};
use super::sections::{Directive, Kind, Section, Sections};
use super::unknown::Known;
use super::words::known;

const KEYWORDS: [&str; 5] = ["bind", "dgram-bind", "stats", "peer", "server"];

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

/// Leaves out the lines that HAProxy may have skipped.
pub fn all(sections: &Sections, local_peer: Option<&str>) -> Vec<Bind> {
    let mut binds = Vec::new();
    for section in sections.all.iter().filter(|section| sections.is_enabled(section) == Ok(true)) {
        for Directive { words, .. } in
            sections.directives(section, &KEYWORDS, None).filter(|it| it.is_read.is_ok())
        {
            let (addresses, options) = match &words[..] {
                ["bind" | "dgram-bind", addresses, options @ ..]
                | ["stats", "socket", addresses, options @ ..] => (addresses, options),
                ["peer" | "server", name, address, ..]
                    if section.kind == Kind::Peers && local_peer == Some(name) =>
                {
                    (address, &[][..])
                }
                _ => continue,
            };
            let addresses = addresses.split(',').filter_map(|address| known(address).ok());
            binds.extend(addresses.filter_map(|address| bind(section, words[0], address, options)));
        }
    }
    binds
}

fn bind(section: &Section, keyword: &str, address: &str, options: &[&str]) -> Option<Bind> {
    let Inet { host, ports, is_udp } = inet(address).filter(|inet| !inet.ports.is_empty())?;
    let has = |option| options.contains(&option);
    // A bind with `namespace` or `interface` may share its port with another program, so it cannot be checked.
    (!has("namespace") && !has("interface")).then(|| Bind {
        section: format!("{} {}", section.keyword, section.name).trim().into(),
        host: host.into(),
        ports: ports.into(),
        is_udp: is_udp || keyword == "dgram-bind",
        v6_only: (has("v6only") || has("v4v6")).then_some(has("v6only")),
        is_transparent: has("transparent"),
    })
}

/// Leaves out the lines that HAProxy may have skipped.
pub fn unix_sockets(sections: &Sections) -> Vec<(&'static str, PathBuf)> {
    let mut sockets = Vec::new();
    for section in sections.all.iter().filter(|section| sections.is_enabled(section) == Ok(true)) {
        for line in sections.directives(section, &["bind", "stats"], None) {
            let (keyword, addresses) = match line.words[..] {
                ["bind", ..] => ("bind", line.word(1)),
                ["stats", "socket", ..] => ("stats socket", line.word(2)),
                _ => continue,
            };
            let paths =
                addresses.unwrap_or_default().split(',').filter_map(|it| unix_path(sections, it).ok()?);
            sockets.extend(paths.map(|path| (keyword, path.into())));
        }
    }
    sockets
}

pub fn admin_sockets(sections: &Sections) -> Known<Vec<String>> {
    let mut sockets = Vec::new();
    for section in sections.all.iter().filter(|section| section.kind == Kind::Global) {
        section.is_whole.clone()?;
        for line in
            sections.directives(section, &["stats"], None).filter(|it| it.words.get(1) == Some(&"socket"))
        {
            let words = (2..line.words.len()).map(|place| line.word(place)).collect::<Known<Vec<_>>>()?;
            if words.windows(2).any(|pair| pair == ["level", "admin"]) {
                for address in words[0].split(',') {
                    sockets.push(
                        unix_path(sections, address)?.map_or(address.into(), |it| format!("unix@{it}")),
                    );
                }
            }
        }
    }
    Ok(sockets)
}

/// The socket's path, under the first `unix-bind prefix`. `None` if it is not a Unix socket.
fn unix_path(sections: &Sections, address: &str) -> Known<Option<String>> {
    let path = match address.split_once('@') {
        _ if address.starts_with('/') => address,
        Some((family, path)) if family.ends_with("unix") || family == "uxst" => path,
        _ => return Ok(None),
    };
    for section in sections.all.iter().filter(|section| section.kind == Kind::Global) {
        for line in sections.directives(section, &["unix-bind"], None) {
            if let Some(place) = line.words.iter().position(|word| *word == "prefix") {
                return Ok(Some(format!("{}{path}", line.word(place + 1)?)));
            }
        }
    }
    Ok(Some(path.into()))
}

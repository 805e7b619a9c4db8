//! The TCP and UDP addresses that the configuration listens on.

use super::address::{Inet, inet};
use super::sections::{Directive, Kind, Section, Sections};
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

/// Those that are certain.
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
    // Those could share a port with another program, in ways that only binding would show.
    (!has("namespace") && !has("interface")).then(|| Bind {
        section: format!("{} {}", section.keyword, section.name).trim().into(),
        host: host.into(),
        ports: ports.into(),
        is_udp: is_udp || keyword == "dgram-bind",
        v6_only: (has("v6only") || has("v4v6")).then_some(has("v6only")),
        is_transparent: has("transparent"),
    })
}

//! The stick tables that the configuration declares.

use super::address::Target;
use super::sections::{Kind, Sections};
use super::unknown::Known;
use super::words::known;

const DEFAULT_LENGTH: usize = 32;

#[derive(Debug, PartialEq)]
pub struct StickTable {
    /// The type of its keys, if that is known.
    pub kind: Option<String>,
    /// With a local peer, HAProxy passes the entries to the next process by itself.
    pub has_local_peer: bool,
    /// That peer's name and address, if they are known.
    pub local_peer: Option<(String, Target)>,
    /// The length of its keys, if they are strings or binary and it is known.
    pub length: Option<usize>,
    /// It stores `gpc(N)`, `gpc_rate(N,PERIOD)` or `gpt(N)`.
    pub has_arrays: bool,
}

/// `name` is a proxy's, or `PEERS/TABLE`. A line that HAProxy may have skipped counts.
pub fn find(sections: &Sections, name: &str, local_peer: Option<&str>) -> Known<Option<StickTable>> {
    let lines = |kinds: &[Kind], name: &str, keywords: &[&str]| -> Known<Vec<Vec<&str>>> {
        let mut lines = Vec::new();
        for section in sections.all.iter().filter(|it| kinds.contains(&it.kind)) {
            if known(&section.name)? == name {
                lines.extend(sections.directives(section, keywords, None).map(|line| line.words));
            }
        }
        Ok(lines)
    };
    let (line, own_peers) = match name.split_once('/') {
        Some((peers, table)) => {
            let mut tables = lines(&[Kind::Peers], peers, &["table"])?.into_iter();
            (tables.find(|words| words.get(1) == Some(&table)), Some(peers))
        }
        None => (lines(&[Kind::Frontend, Kind::Backend], name, &["stick-table"])?.pop(), None),
    };
    let Some(words) = line else { return Ok(None) };
    let peers = own_peers.or(words.iter().skip_while(|word| **word != "peers").nth(1).copied());
    let binds = peers.map(|peers| lines(&[Kind::Peers], known(peers)?, &["bind"])).transpose()?;
    let peers = peers.map(|peers| lines(&[Kind::Peers], known(peers)?, &["peer", "server"])).transpose()?;
    let is_local = |peer: &Vec<&str>| local_peer.is_none() || peer.get(1).copied() == local_peer;
    let is_array = |word: &&str| ["gpc(", "gpc_rate(", "gpt("].iter().any(|array| word.contains(array));
    let kind = words.iter().skip_while(|word| **word != "type").nth(1);
    let length = words.iter().skip_while(|word| **word != "len").nth(1);
    let place = |name: &str| {
        let own = peers.iter().flatten().find(|peer| is_local(peer))?;
        let address = binds.iter().flatten().next().map_or(own.get(2), |bind| bind.get(1))?;
        Some((name.into(), known(address).and_then(Target::parse).ok()?))
    };
    Ok(Some(StickTable {
        local_peer: local_peer.and_then(place),
        length: length.map_or(Some(DEFAULT_LENGTH), |word| word.parse().ok()),
        kind: kind.and_then(|word| known(word).ok()).map(String::from),
        has_local_peer: peers.iter().flatten().any(is_local),
        has_arrays: words.iter().any(is_array),
    }))
}

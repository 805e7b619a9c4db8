//! What is wanted of a backend's servers.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_capacity::MinAvailable;

use crate::ops::state::{Leftovers, Wait};
use crate::{Name, Server, ServerId};

/// HAProxy drops the words of a command past the 64th, and says nothing.
const MAX_KEYWORDS: usize = 54;

pub struct Desired {
    pub backend: Name,
    pub servers: Vec<Wanted>,
    /// Whether all other servers are to go.
    pub exclusive: bool,
    pub floor: MinAvailable,
    /// For the health of the servers that are to be present. `None` waits for those that change, and does not insist.
    pub awaits_health: Option<bool>,
    /// For the sessions of the servers that are to go.
    pub wait: Wait,
    pub leftovers: Leftovers,
    pub allow_exposure: bool,
    pub must_be_certain: bool,
    pub timeout: Duration,
}

pub struct Wanted {
    pub id: ServerId,
    /// `None` for a server that is to go.
    pub settings: Option<Settings>,
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub address: Option<SocketAddr>,
    pub weight: Option<u16>,
    pub maxconn: Option<u32>,
    /// HAProxy neither shows nor changes them, so they count only for a new server.
    pub keywords: Keywords,
}

/// The other words of a `server` line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keywords(Vec<String>);

impl Keywords {
    /// A server has a check unless it tracks another or says `no-check`: `default-server` cannot give it one.
    pub fn new(texts: &[String]) -> Result<Self> {
        let mut it =
            Keywords(texts.iter().flat_map(|text| text.split_whitespace()).map(String::from).collect());
        ensure!(it.0.len() <= MAX_KEYWORDS, "HAProxy takes at most {MAX_KEYWORDS} such words");
        if !["check", "no-check", "track"].into_iter().any(|word| it.has(word)) {
            it.0.push("check".into());
        }
        // HAProxy takes neither at run time.
        it.0.retain(|word| word != "no-check" && word != "enabled");
        Ok(it)
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(super) fn checks(&self) -> bool {
        self.has("check")
    }

    pub(super) fn has_agent(&self) -> bool {
        self.has("agent-check")
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.words().any(|word| word == keyword)
    }
}

impl Settings {
    pub fn of(server: &Server) -> Self {
        let (weight, maxconn) = (Some(server.state.weight), Some(server.stat.maxconn));
        Settings { address: server.address(), weight, maxconn, keywords: Keywords::default() }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.address.map_or("no address".into(), |address| address.to_string()))?;
        self.weight.iter().try_for_each(|weight| write!(f, " weight {weight}"))?;
        self.maxconn
            .iter()
            .filter(|limit| **limit > 0)
            .try_for_each(|limit| write!(f, " maxconn {limit}"))?;
        self.keywords.words().try_for_each(|word| write!(f, " {word}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Keywords;

    #[test]
    fn a_server_is_checked_unless_it_says_otherwise() {
        for (given, sent) in
            [("", "check"), ("inter  1s", "inter 1s check"), ("no-check", ""), ("track a/b", "track a/b")]
        {
            assert_eq!(Vec::from_iter(Keywords::new(&[given.into()]).unwrap().words()).join(" "), sent);
        }
    }
}

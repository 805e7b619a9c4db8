//! A track file, and who holds it.
//!
//! keepalived reads only the number at its start. The lines after that name the hosts that it is held for, so
//! that one host's return does not end another's hold, or an operator's. Each line also names the server that
//! a task took out, to tell it from others that merely share the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sluice_sys::file::{self, Owner};
use sluice_sys::text::listed;

const MAX_BYTES: usize = 1 << 20;
const CLAIM: &str = "held by sluice.lb for ";
const AS: &str = ", as ";

#[derive(Clone, Debug, PartialEq)]
pub enum Holders {
    /// Each host, with the names of the servers that tasks took out. Empty if there is no hold.
    Hosts(BTreeMap<IpAddr, BTreeSet<String>>),
    /// Somebody else wrote this number.
    Operator(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TrackFile {
    /// As this process reaches it.
    pub path: PathBuf,
    pub holders: Holders,
}

impl Holders {
    pub const NOBODY: Self = Self::Hosts(BTreeMap::new());

    /// What does not begin with a number counts as 0, as it does for keepalived.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let number = text.trim_start();
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let number = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (digits, radix) = number.strip_prefix("0x").map_or((number, 10), |hex| (hex, 16));
        let digits = digits.chars().map_while(|digit| digit.to_digit(radix));
        let value = digits.fold(0u32, |value, digit| value.saturating_mul(radix).saturating_add(digit));
        let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
        for claim in text.lines().filter_map(|line| line.strip_prefix(CLAIM)) {
            let (host, server) = claim.split_once(AS).unwrap_or((claim, ""));
            if let Ok(host) = host.parse() {
                hosts.entry(host).or_default().insert(server.into());
            }
        }
        match sign * i64::from(value) {
            0 => Self::NOBODY,
            1 if !hosts.is_empty() => Self::Hosts(hosts),
            value => Self::Operator(value),
        }
    }

    pub fn value(&self) -> i64 {
        match self {
            Self::Hosts(hosts) => (!hosts.is_empty()).into(),
            Self::Operator(value) => *value,
        }
    }

    /// Whether a task took out this very server, rather than another that shares the file.
    pub fn name(&self, host: IpAddr, server: &str) -> bool {
        matches!(self, Self::Hosts(hosts) if hosts.get(&host).is_some_and(|servers| servers.contains(server)))
    }

    pub fn include(&self, host: IpAddr) -> bool {
        matches!(self, Self::Hosts(hosts) if hosts.contains_key(&host))
    }

    pub fn are_only_others_than(&self, host: IpAddr) -> bool {
        matches!(self, Self::Hosts(hosts) if !hosts.contains_key(&host))
    }

    fn render(&self) -> String {
        let Self::Hosts(hosts) = self else { return format!("{}\n", self.value()) };
        let claims =
            hosts.iter().flat_map(|(host, servers)| servers.iter().map(move |server| (host, server)));
        claims.fold("1\n".into(), |text, (host, server)| text + &format!("{CLAIM}{host}{AS}{server}\n"))
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hosts(hosts) if hosts.is_empty() => f.write_str("for nobody"),
            Self::Hosts(hosts) => write!(f, "for {}", listed(hosts.keys(), ToString::to_string)),
            Self::Operator(_) => f.write_str("for whoever wrote that file"),
        }
    }
}

impl TrackFile {
    pub fn read(path: PathBuf) -> Result<Self> {
        let bytes = file::read(&path, MAX_BYTES);
        let bytes = bytes.with_context(|| format!("cannot read the track file {}", path.display()))?;
        Ok(TrackFile { path, holders: Holders::parse(&bytes.unwrap_or_default()) })
    }

    pub fn write(&self, holders: &Holders) -> Result<()> {
        let written = match holders.value() {
            0 => file::remove(&self.path),
            _ => file::replace(&self.path, holders.render().as_bytes(), Owner::Writer),
        };
        written.with_context(|| format!("cannot write the track file {}", self.path.display()))
    }
}

/// keepalived resolves the links in a path. The file itself need not exist.
pub fn is_same(given: &Path, known: &Path) -> bool {
    let resolved = || Some(given.parent()?.canonicalize().ok()?.join(given.file_name()?));
    given == known || resolved().is_some_and(|path| path == known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_ours_only_as_we_wrote_it() {
        let ours = Holders::Hosts(
            ["198.51.100.11", "2001:db8::1"]
                .map(|ip| (ip.parse().unwrap(), ["a".into(), "b c".into()].into()))
                .into(),
        );
        for (text, expected) in [
            ("", Holders::NOBODY),
            ("0\n", Holders::NOBODY),
            ("out", Holders::NOBODY),
            ("0\nheld by sluice.lb for 198.51.100.11\n", Holders::NOBODY),
            ("1\n", Holders::Operator(1)),
            (" -2 disk", Holders::Operator(-2)),
            ("0x10", Holders::Operator(16)),
            ("2\nheld by sluice.lb for 198.51.100.11\n", Holders::Operator(2)),
            (&ours.render(), ours.clone()),
        ] {
            assert_eq!(Holders::parse(text.as_bytes()), expected, "{text:?}");
        }
    }
}

//! Host names, as the host itself resolves them.
//!
//! A static binary cannot load the modules that nsswitch.conf names, and may crash in trying. So
//! the host's own `getent` does the work, which can also be ended at a deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::child::{Child, Errors};
use crate::wait::Deadline;

const TIMEOUT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 32;
const MAX_HOSTS_FILE_BYTES: u64 = 64 << 20;

pub type Addresses = BTreeSet<IpAddr>;

/// The addresses of one host, of which there is at least one. It may be an address already.
pub fn one(host: &str) -> Result<Addresses> {
    match host.parse() {
        Ok(ip) => Ok([ip].into()),
        Err(_) => Ok(all(&[host]).map_err(|(_, error)| error)?.into_values().flatten().collect()),
    }
}

/// Resolves names side by side, under one deadline. An error comes with the name that caused it.
pub fn all<'a>(names: &[&'a str]) -> Result<BTreeMap<&'a str, Addresses>, (&'a str, anyhow::Error)> {
    let deadline = Deadline::after(TIMEOUT);
    let mut resolved = BTreeMap::new();
    for batch in names.chunks(AT_ONCE) {
        let lookups: Vec<_> = batch.iter().map(|name| Lookup::start("ahosts", name)).collect();
        for (name, lookup) in batch.iter().zip(lookups) {
            let addresses = finish(name, lookup, &deadline).with_context(|| format!("cannot resolve {name}"));
            resolved.insert(*name, addresses.map_err(|error| (*name, error))?);
        }
    }
    Ok(resolved)
}

fn finish(name: &str, lookup: io::Result<Lookup>, deadline: &Deadline) -> Result<Addresses> {
    let mut addresses = match lookup {
        Err(error) if error.kind() == ErrorKind::NotFound => return from_hosts_file(name),
        lookup => lookup.context("cannot run getent")?.answer(deadline)?,
    };
    if addresses.is_empty() {
        // `ahosts` leaves out a family in which this host has no address yet.
        addresses = Lookup::start("hosts", name).context("cannot run getent")?.answer(deadline)?;
    }
    ensure!(
        !addresses.is_empty(),
        "the host's resolver has no address for it; check the name, or give an address"
    );
    Ok(addresses)
}

fn from_hosts_file(name: &str) -> Result<Addresses> {
    const ADVICE: &str = "it is not in /etc/hosts, and getent is missing; install getent, or give an address";
    let mut bytes = Vec::new();
    File::open("/etc/hosts")
        .and_then(|file| file.take(MAX_HOSTS_FILE_BYTES).read_to_end(&mut bytes))
        .context(ADVICE)?;
    let addresses = parse_hosts(&bytes, Some(name));
    ensure!(!addresses.is_empty(), ADVICE);
    Ok(addresses)
}

/// The addresses in a hosts file or in `getent`'s answer: those of one name, or all.
pub fn parse_hosts(bytes: &[u8], name: Option<&str>) -> Addresses {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let ip: IpAddr = words.next()?.parse().ok()?;
        name.is_none_or(|name| words.any(|word| word.eq_ignore_ascii_case(name))).then(|| ip.to_canonical())
    };
    String::from_utf8_lossy(bytes).lines().filter_map(address).collect()
}

struct Lookup(Child);

impl Lookup {
    fn start(database: &str, name: &str) -> io::Result<Self> {
        if name.starts_with('-') {
            return Err(io::Error::other("the name would be taken for an option"));
        }
        let mut command = Command::new("getent");
        command.args([database, name]);
        Child::start(command, Errors::Dropped).map(Lookup)
    }

    fn answer(mut self, deadline: &Deadline) -> Result<Addresses> {
        Ok(parse_hosts(&self.0.output("the host's resolver", deadline)?, None))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_hosts_file_matches_whole_names() {
        let file = b"10.0.0.1 a VIP\r\n10.0.0.2 vip2 # vip\n#10.0.0.3 vip\n\xff\n::1\tvip";
        assert_eq!(format!("{:?}", parse_hosts(file, Some("vip"))), "{10.0.0.1, ::1}");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_line_is_found_after_any_bytes(mut bytes: Vec<u8>, ip: IpAddr) {
            bytes.extend(format!("\n{ip}   STREAM vip\n").bytes());
            prop_assert!(parse_hosts(&bytes, None).contains(&ip.to_canonical()));
        }
    }
}

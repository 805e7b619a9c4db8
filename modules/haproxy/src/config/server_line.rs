//! What a `server` line, and the `default-server` lines before it, say of a server.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use super::address::Target;
use super::unknown::{Known, Unknown};
use super::words::known;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
/// Keywords before a value of the user's choosing, which must not be taken for a keyword itself.
const BEFORE_TEXT: [&str; 15] = [
    "addr",
    "agent-addr",
    "agent-port",
    "agent-send",
    "ca-file",
    "check-sni",
    "cookie",
    "crt",
    "guid",
    "namespace",
    "port",
    "redir",
    "sni",
    "track",
    "verifyhost",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ServerLine {
    /// Unknown also where HAProxy may skip the line.
    pub target: Known<Target>,
    /// It is a slot of a `server-template`.
    pub is_slot: bool,
    pub check_interval: Known<Duration>,
    pub agent_interval: Known<Duration>,
    pub weight: Known<u16>,
    pub maxconn: Known<u32>,
    pub is_backup: Known<bool>,
    /// It has `on-marked-down`.
    pub cuts_when_down: Known<bool>,
    /// Its `init-state` keeps it down in a new process until it has been checked.
    pub starts_down: Known<bool>,
    /// It has `resolvers`, so DNS keeps setting the address of a name.
    pub follows_dns: Known<bool>,
    pub(super) init_addr: Known<InitAddr>,
}

/// Where its first address may come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct InitAddr {
    state_file: bool,
    libc: bool,
}

impl ServerLine {
    /// HAProxy's own defaults.
    pub(super) fn new() -> Self {
        ServerLine {
            target: Ok(Target { host: String::new(), port: 0 }),
            is_slot: false,
            check_interval: Ok(DEFAULT_INTERVAL),
            agent_interval: Ok(DEFAULT_INTERVAL),
            weight: Ok(1),
            maxconn: Ok(0),
            is_backup: Ok(false),
            cuts_when_down: Ok(false),
            starts_down: Ok(false),
            follows_dns: Ok(false),
            init_addr: Ok(InitAddr { state_file: true, libc: true }),
        }
    }

    /// `None` unless the line gives an IP address.
    pub fn address(&self) -> Option<SocketAddr> {
        let target = self.target.as_ref().ok()?;
        Some((target.ip()?, target.port).into())
    }

    /// Makes every setting unknown.
    pub(super) fn forget(&mut self, why: &Unknown) {
        self.check_interval = Err(why.clone());
        self.agent_interval = Err(why.clone());
        self.weight = Err(why.clone());
        self.maxconn = Err(why.clone());
        self.is_backup = Err(why.clone());
        self.cuts_when_down = Err(why.clone());
        self.starts_down = Err(why.clone());
        self.follows_dns = Err(why.clone());
        self.init_addr = Err(why.clone());
    }

    /// `is_read` is an error if HAProxy may have skipped these options.
    pub(super) fn apply(&mut self, options: &[&str], is_read: &Known<()>) {
        let mut options = options.iter().copied();
        while let Some(keyword) = options.next() {
            let mut value = || is_read.clone().and(known(options.next().unwrap_or_default()));
            match known(keyword) {
                Ok("inter") => self.check_interval = value().and_then(duration),
                Ok("agent-inter") => self.agent_interval = value().and_then(duration),
                Ok("weight") => self.weight = value().and_then(number),
                Ok("maxconn") => self.maxconn = value().and_then(number),
                Ok(word @ ("backup" | "no-backup")) => {
                    self.is_backup = is_read.clone().map(|()| word == "backup")
                }
                Ok("on-marked-down") => self.cuts_when_down = value().map(|_| true),
                Ok("init-state") => self.starts_down = value().map(|state| state.ends_with("down")),
                Ok("resolvers") => self.follows_dns = value().map(|_| true),
                Ok("init-addr") => self.init_addr = value().map(init_addr),
                Ok(keyword) if BEFORE_TEXT.contains(&keyword) => _ = value(),
                Ok(_) => {}
                Err(why) => self.forget(&why),
            }
        }
    }

    /// Only the state file gives it an address at once.
    pub fn needs_saved_address(&self) -> bool {
        self.init_addr == Ok(InitAddr { state_file: true, libc: false })
    }

    pub fn ignores_saved_address(&self) -> bool {
        self.init_addr.as_ref().is_ok_and(|sources| !sources.state_file)
    }

    /// A slot's address, if its template writes that as an IP.
    pub fn placeholder(&self) -> Option<IpAddr> {
        self.target.as_ref().ok().filter(|_| self.is_slot)?.ip()
    }

    pub fn is_dns_slot(&self) -> bool {
        self.is_slot && self.placeholder().is_none()
    }
}

fn init_addr(methods: &str) -> InitAddr {
    let has = |method| methods.split(',').any(|it| it == method);
    InitAddr { state_file: has("last"), libc: has("libc") }
}

fn number<T: FromStr>(text: &str) -> Known<T> {
    text.parse().map_err(|_| Unknown::Value(text.into()))
}

pub(super) fn duration(text: &str) -> Known<Duration> {
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let microseconds: u64 = match unit {
        "us" => 1,
        "" | "ms" => 1000,
        "s" => 1_000_000,
        "m" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return Err(Unknown::Value(text.into())),
    };
    Ok(Duration::from_micros(microseconds) * number(count)?)
}

//! The entries of the IPVS table. Configuration and counters are separate types.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::address::{Netmask, ServiceKey};

/// The kernel stores weights in a signed integer.
pub const MAX_WEIGHT: u32 = i32::MAX as u32;

/// An entry of the table, with its counters as they were when it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Live<T> {
    pub entry: T,
    /// All zero for a service: the kernel counts them by server.
    pub connections: Connections,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Connections {
    /// TCP and SCTP connections that are open.
    pub active: u32,
    /// Closed ones that the kernel still remembers, and all UDP flows.
    pub inactive: u32,
    /// Clients that persistence ties to the server.
    pub persistent: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counters {
    pub connections: u64,
    pub packets_in: u64,
    pub packets_out: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub connections_per_second: u64,
    pub packets_in_per_second: u64,
    pub packets_out_per_second: u64,
    pub bytes_in_per_second: u64,
    pub bytes_out_per_second: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub key: ServiceKey,
    pub scheduler: Scheduler,
    pub scheduler_flags: SchedulerFlags,
    /// Seconds; `None` unless the service is persistent.
    pub persistence: Option<u32>,
    pub netmask: Netmask,
    pub persistence_engine: Option<String>,
    pub one_packet: bool,
}

impl Service {
    /// With the defaults of `ipvsadm -A`.
    pub fn new(key: ServiceKey) -> Self {
        Service {
            key,
            scheduler: Scheduler("wlc".into()),
            scheduler_flags: SchedulerFlags::default(),
            persistence: None,
            netmask: Netmask::host(key),
            persistence_engine: None,
            one_packet: false,
        }
    }

    /// Where the flows to one of its servers go. Port 0 stands for any.
    ///
    /// Under a persistent mark the kernel keeps the client's port, whichever the server has.
    pub fn destination(&self, server: SocketAddr) -> SocketAddr {
        let keeps_port = self.persistence.is_some() && self.key.socket().is_none();
        if keeps_port { SocketAddr::new(server.ip(), 0) } else { server }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    pub address: SocketAddr,
    pub method: Method,
    pub weight: u32,
    pub upper_threshold: u32,
    pub lower_threshold: u32,
    pub tunnel: Tunnel,
}

impl Server {
    /// With the defaults of `ipvsadm -a`.
    pub fn new(address: SocketAddr) -> Self {
        let tunnel = Tunnel::default();
        Server { address, method: Method::Dr, weight: 1, upper_threshold: 0, lower_threshold: 0, tunnel }
    }
}

/// How packets reach a server.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Dr,
    Tunnel,
    Nat,
    /// The kernel stores any three bits that another program gives it.
    #[serde(untagged, skip_deserializing)]
    Other(u32),
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The encapsulation of a tunnel, in the kernel's numbers. All zero is plain IP in IP.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tunnel {
    pub kind: u8,
    pub port: u16,
    pub flags: u16,
}

/// A scheduler's name. The kernel loads the module `ip_vs_NAME` for it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Scheduler(pub(crate) String);

impl Scheduler {
    /// Those that ship with Linux.
    pub const STANDARD: [&str; 14] =
        ["rr", "wrr", "lc", "wlc", "lblc", "lblcr", "dh", "sh", "sed", "nq", "fo", "ovf", "mh", "twos"];
    const MAX_BYTES: usize = 15;

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl FromStr for Scheduler {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        ensure!(
            (1..=Self::MAX_BYTES).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
            "unknown scheduler {text:.60?}; Linux has {}",
            Self::STANDARD.join(", ")
        );
        Ok(Scheduler(name))
    }
}

impl TryFrom<String> for Scheduler {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// Three switches, whose meaning is up to the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SchedulerFlags(pub [bool; 3]);

impl SchedulerFlags {
    const GENERIC: [&str; 3] = ["flag-1", "flag-2", "flag-3"];

    /// For `sh` and `mh`, the first flag passes over a server of weight 0.
    pub fn has_fallback(self) -> bool {
        self.0[0]
    }

    pub fn set_fallback(&mut self) {
        self.0[0] = true;
    }

    fn names_for(scheduler: &Scheduler) -> [&'static str; 3] {
        match scheduler.name() {
            "sh" => ["sh-fallback", "sh-port", "flag-3"],
            "mh" => ["mh-fallback", "mh-port", "flag-3"],
            _ => Self::GENERIC,
        }
    }

    pub fn parse(scheduler: &Scheduler, names: &[String]) -> Result<Self> {
        let own = Self::names_for(scheduler);
        let mut flags = Self::default();
        for name in names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
            let is_named = |flag: &str| flag.eq_ignore_ascii_case(name);
            let index = (0..own.len()).find(|i| is_named(own[*i]) || is_named(Self::GENERIC[*i]));
            let index = index.with_context(|| {
                format!("scheduler {} has no flag {name:.60?}; its flags are {}", scheduler.0, own.join(", "))
            })?;
            flags.0[index] = true;
        }
        Ok(flags)
    }

    pub fn names(self, scheduler: &Scheduler) -> Vec<&'static str> {
        Self::names_for(scheduler)
            .into_iter()
            .zip(self.0)
            .filter_map(|(name, on)| on.then_some(name))
            .collect()
    }
}

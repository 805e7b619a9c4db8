//! What a process tells of itself.

use super::{Result, number, unexpected};
use crate::Address;

/// `show info`.
#[derive(Clone, Debug)]
pub struct Info {
    pub version: String,
    /// The name of its host, unless `node` gives another.
    pub node: String,
    /// In HAProxy's own namespace of process ids.
    pub pid: u32,
    pub uptime: u64,
    /// `nbproc`.
    pub processes: usize,
    pub threads: u32,
    pub connections: u64,
    pub stopping: bool,
}

impl Info {
    /// Whether it is of this release or a later one.
    pub fn is_at_least(&self, release: [u32; 2]) -> bool {
        self.version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(release)
    }

    /// For two answers of the same moment, which may fall on either side of a second.
    pub fn is_same_process_now(&self, other: &Info) -> bool {
        (self.pid, &self.node, &self.version) == (other.pid, &other.node, &other.version)
            && self.uptime.abs_diff(other.uptime) <= 2
    }

    /// A restarted container gives the same pid again, so the uptime counts too.
    pub fn is_same_process_as(&self, earlier: &Info) -> bool {
        self.pid == earlier.pid && self.uptime >= earlier.uptime
    }
}

pub fn info(reply: &[u8]) -> Result<Info> {
    let text = super::text(reply);
    let optional = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    let required = |key| optional(key).ok_or_else(|| unexpected("show info", reply));
    Ok(Info {
        version: required("Version")?.to_owned(),
        node: optional("node").unwrap_or_default().to_owned(),
        pid: number("Pid", required("Pid")?)?,
        uptime: number("Uptime_sec", required("Uptime_sec")?)?,
        processes: number("Nbproc", optional("Nbproc").unwrap_or("1"))?,
        threads: number("Nbthread", optional("Nbthread").unwrap_or("1"))?,
        connections: number("CurrConns", required("CurrConns")?)?,
        stopping: optional("Stopping").is_some_and(|flag| flag != "0"),
    })
}

/// `show env HAPROXY_MASTER_CLI`. A process without a master has no such variable.
pub fn master_sockets(reply: &[u8]) -> Vec<Address> {
    let text = super::text(reply);
    let list = text.lines().find_map(|line| line.strip_prefix("HAPROXY_MASTER_CLI="));
    list.into_iter().flat_map(|list| list.split(';')).filter_map(Address::of_listener).collect()
}

/// `show cli level`.
pub fn level(reply: &[u8]) -> Result<&'static str> {
    let level =
        ["admin", "operator", "user"].into_iter().find(|level| level.as_bytes() == reply.trim_ascii());
    level.ok_or_else(|| unexpected("show cli level", reply))
}

/// `show cli sockets`, without those that have no address, such as the master's link to its worker.
pub fn sockets(reply: &[u8]) -> Result<Vec<Address>> {
    let table = reply.strip_prefix(b"# socket").ok_or_else(|| unexpected("show cli sockets", reply))?;
    Ok(super::text(table)
        .lines()
        .skip(1)
        .filter_map(|row| Address::of_listener(row.split(' ').next()?))
        .collect())
}

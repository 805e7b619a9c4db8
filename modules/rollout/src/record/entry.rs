//! What the record says of one server.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a server is in rotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Setting {
    #[default]
    Ready,
    Drain,
    Maint,
    Weight(u32),
}

impl Setting {
    pub fn is_in_service(self) -> bool {
        matches!(self, Setting::Ready | Setting::Weight(1..))
    }

    /// Whether they differ in nothing but a weight above 0, which may be the balancer's to choose.
    pub fn is_like(self, other: Setting) -> bool {
        self == other || (self.is_in_service() && other.is_in_service())
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Setting::Ready => f.write_str("ready"),
            Setting::Drain => f.write_str("drain"),
            Setting::Maint => f.write_str("maint"),
            Setting::Weight(weight) => write!(f, "weight {weight}"),
        }
    }
}

/// One server of one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// One of HAProxy's sockets, `ipvs` or `vrrp`.
    pub balancer: String,
    pub pool: String,
    pub server: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // For VRRP the server is a track file.
        write!(f, "{}{}{}", self.pool, if self.server.starts_with('/') { " " } else { "/" }, self.server)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub key: Key,
    pub was: Setting,
    /// The id of the batch that made the entry. Only that batch may undo it.
    pub run: String,
    /// The id of the latest batch to take the server out. When it changes, an earlier run must stop putting it back.
    pub last_run: String,
    /// Whether the balancer had it as healthy. Version 1 does not record that, so it defaults to true.
    #[serde(default = "yes")]
    pub served: bool,
    /// It was not healthy, but its host had served when the run began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub served_earlier: bool,
    /// Whether its agent check was on, where a rollout switches that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<bool>,
    /// Its full weight, while a ramp may have lowered it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    /// `None` in version 1.
    #[serde(rename = "hold", default, skip_serializing_if = "Option::is_none")]
    pub ownership: Option<Ownership>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cordon: Option<Cordon>,
}

impl Entry {
    pub fn host(&self) -> Option<&String> {
        self.ownership.as_ref().map(|ownership| &ownership.host)
    }
}

/// Who has asked that rollouts leave the host out, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Cordon {
    pub owner: Owner,
    pub since: String,
}

fn yes() -> bool {
    true
}

/// Who has the server out, or last had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    /// The host's name in the inventory, and its server's there.
    pub host: String,
    pub server: String,
    pub owner: Owner,
    /// By the balancer's clock, in RFC 3339.
    pub since: String,
    pub phase: Phase,
    /// False once the owner has released it.
    #[serde(rename = "held")]
    pub locked: bool,
    /// The count when the drain ended. `None` whenever the server may have traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrivals: Option<Arrivals>,
    /// The [`Member`](crate::Member)'s `changed_at` when the drain ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<u64>,
    /// The clients that reached it before the guard took it out again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<u64>,
    /// The guard found it in a pool that did not have it before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub appeared: bool,
}

/// A run of Ansible. Only its controller can tell from this whether it is alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Owner {
    pub id: String,
    pub user: String,
    pub controller: String,
    /// `playbook` or `role`.
    pub by: String,
    pub reason: String,
    pub machine: String,
    pub pid: u32,
    pub started: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Draining,
    Out,
    Returning,
    /// It serves, and has not yet passed its watch.
    Watched,
    Failed,
}

/// A count that grows only when clients reach the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    /// Changes when the count starts anew, as at a reload.
    pub epoch: u64,
    pub count: u64,
}

impl Arrivals {
    pub fn since(self, earlier: Arrivals) -> u64 {
        // HAProxy 3 can carry its counters over a reload.
        if self.epoch == earlier.epoch || self.count == earlier.count {
            self.count.saturating_sub(earlier.count)
        } else {
            self.count
        }
    }
}

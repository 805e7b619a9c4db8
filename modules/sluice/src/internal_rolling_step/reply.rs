//! What a step returns. `make docs` turns this and the options into the controller's types, in `messages.py`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use sluice_rollout::Count;
use sluice_rollout::kinds::vrrp::Inspection;
use sluice_rollout::{Listed, RecordedHost, ServerStatus};

/// What the controller needs to know of a failure, without reading its words.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Locked,
    Floor,
    Unavailable,
    NotFound,
    NotDrained,
    NotHealthy,
}

/// A field that is `None` is left out.
#[derive(Default, Serialize, JsonSchema)]
pub struct Reply<'a> {
    pub cause: Option<Cause>,
    /// The host that was not found.
    pub missing: Option<&'a str>,
    /// Why each host did not become healthy here.
    pub sick: Option<&'a BTreeMap<String, String>>,
    /// What a survey found, or the hosts that the step was refused.
    pub recorded: Option<&'a [RecordedHost]>,
    /// Why a server may get requests although its drain has ended.
    pub doubts: Option<BTreeSet<String>>,
    /// For each host that should have been out and was not, what showed it.
    pub exposed: Option<BTreeMap<&'a str, String>>,
    /// For each host, the pools where it served and no longer is.
    pub vanished: Option<BTreeMap<&'a str, String>>,
    /// The record's entries of each host that a rollout has out here. Absent if the step could not observe its end.
    pub entries: Option<BTreeMap<&'a str, String>>,
    /// The hosts that can get new clients here, in some pool.
    pub serving: Option<&'a BTreeSet<String>>,
    /// A guard has ended, and is to be asked for again.
    pub guarding: Option<bool>,
    pub roster: Option<&'a BTreeSet<Listed>>,
    pub servers: Option<&'a [ServerStatus]>,
    pub unfinished: Option<&'a sluice_rollout::record::unfinished::Hosts>,
    /// The pools that have the hosts.
    pub pools: Option<&'a BTreeSet<String>>,
    /// The totals of each server in the hosts' pools, and how many servers the balancer had to list for them.
    pub counts: Option<&'a [Count]>,
    pub rows: Option<usize>,
    pub vrrp: Option<Inspection>,
    /// How many connections were open on a virtual address as it moved.
    pub lost_connections: Option<u64>,
}

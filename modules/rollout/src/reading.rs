//! What a balancer has counted of its servers' requests.

use serde::Serialize;

/// The totals of one server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Count {
    /// `None` for a server of the same pool that belongs to none of the step's hosts.
    pub host: Option<String>,
    pub pool: String,
    pub server: String,
    /// Totals can be compared only while this stays the same. A reload changes it.
    pub epoch: String,
    /// Nobody has taken it out.
    pub in_service: bool,
    /// It gets clients only while no other server can.
    pub is_backup: bool,
    /// It can get new clients.
    pub serving: bool,
    /// Requests, or connections where the balancer does not see requests. Each retry is one more.
    pub attempts: u64,
    pub answers: u64,
    /// Answers of 1xx: an upgrade, or an interim answer before the final one.
    pub interim: u64,
    /// Answers with a status of 5xx, or that were cut short.
    pub bad_answers: u64,
    pub answers_4xx: u64,
    /// Refusals, timeouts, resets and retries. One attempt can count more than once.
    pub faults: u64,
    /// Sessions in progress.
    pub open: u64,
    /// HAProxy's `rtime`, a moving average. `None` where answers are not timed.
    pub response_ms: Option<u64>,
    /// How often its checks have marked it down.
    pub downs: u64,
}

#[derive(Debug, Default)]
pub struct Reading {
    pub counts: Vec<Count>,
    /// How many servers the balancer had to list, as a measure of the reading's cost.
    pub rows: usize,
}

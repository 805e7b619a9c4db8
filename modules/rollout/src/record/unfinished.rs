//! What a failed run leaves to do on a host. It outlasts the host's entries, since the host may be back in service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::member::Host;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Unfinished {
    /// The handlers that were notified, and have not run.
    pub handlers: Vec<String>,
    /// It has a build that has failed a watch, on this host or another.
    pub has_bad_build: bool,
}

/// By the hosts' names in the inventory.
pub type Hosts = BTreeMap<String, Unfinished>;

/// What a step does not say of a host stays as it is.
pub fn updated(mut known: Hosts, hosts: &[Host]) -> Hosts {
    for host in hosts {
        let its = known.entry(host.name.clone()).or_default();
        its.handlers = host.handlers.as_ref().unwrap_or(&its.handlers).clone();
        its.has_bad_build = host.has_bad_build.unwrap_or(its.has_bad_build);
    }
    known.retain(|_, its| *its != Unfinished::default());
    known
}

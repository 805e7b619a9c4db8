//! One entry of the list of ports to check.

use std::ops::RangeInclusive;

use crate::address::{Host, Protocol};

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// How an error points at it, such as `ports[3] (heat_api)`.
    pub place: String,
    pub name: Option<String>,
    /// `None` when the entry is disabled.
    pub target: Option<Target>,
}

#[derive(Debug, PartialEq)]
pub struct Target {
    pub host: Host,
    pub ports: RangeInclusive<u16>,
    pub protocol: Protocol,
}

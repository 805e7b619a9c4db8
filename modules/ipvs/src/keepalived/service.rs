//! A virtual server and its real servers, as keepalived has them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Serialize;

use crate::table::Method;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Virtual {
    pub servers: BTreeMap<SocketAddr, Real>,
    /// If the weights add up to less, the sorry server replaces the pool. 0 if there is no sorry server.
    pub quorum: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Real {
    pub method: Method,
    /// As configured. `None` if keepalived could not be asked.
    pub weight: Option<u32>,
    /// The weight that keepalived gives it now.
    pub given: u32,
    /// A failure leaves it in the table, at weight 0.
    pub inhibits: bool,
    pub tracks: Vec<Track>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    /// Its keyword in the configuration, such as `HTTP_GET`.
    pub r#type: String,
    pub up: bool,
}

/// A `FILE_CHECK` by which a positive number lowers the weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub file: PathBuf,
    /// By how much. `None` fails the server.
    pub lowers: Option<u32>,
}

impl Track {
    pub fn takes_out(&self, real: &Real, value: i64) -> bool {
        // A negative number raises the weight.
        let takes_all =
            |step: u32| u32::try_from(value).is_ok_and(|it| Some(step.saturating_mul(it)) >= real.weight);
        self.lowers.is_none_or(takes_all)
    }
}

//! Settings that a task changes by itself, because taking a server out loses requests without them.

use crate::address::ServiceKey;
use crate::table::Scheduler;

pub const EXPIRE_NODEST_CONN: &str = "net.ipv4.vs.expire_nodest_conn";

/// Each affects only servers that are out or removed, so it is left on. The sysctl applies to every service,
/// so it is turned on only for a server that has clients.
#[derive(Clone, Debug, PartialEq)]
pub enum Cure {
    /// Sends a reused client port to another server, and resets the connections of a removed one.
    ExpireNodestConn,
    /// Makes `sh` or `mh` choose another server in place of one of weight 0.
    Fallback(ServiceKey, Scheduler),
}

impl Cure {
    /// The setting that is turned on.
    pub fn setting(&self) -> String {
        match self {
            Self::ExpireNodestConn => EXPIRE_NODEST_CONN.into(),
            Self::Fallback(service, scheduler) => format!("{}-fallback of {service}", scheduler.name()),
        }
    }
}

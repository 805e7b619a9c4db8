//! What the engine has to tell, where the cure depends on how it was called.

use std::fmt;
use std::net::SocketAddr;

use sluice_capacity::LastServer;

use crate::address::{Endpoint, ServiceKey};
use crate::table::Scheduler;

/// What is worth knowing, and does not stop the work.
#[derive(Debug, PartialEq)]
pub enum Notice {
    LastServer(LastServer),
    /// Only nat can change the port. `others` more servers were taken likewise.
    PortIgnored {
        given: Endpoint,
        used: SocketAddr,
        others: usize,
    },
    /// The scheduler turns away the clients of a server of weight 0.
    ClientsRefused {
        service: ServiceKey,
        scheduler: Scheduler,
        has_fallback: bool,
    },
    /// Something else removed a server that was draining in order to go.
    Vanished {
        service: ServiceKey,
        server: SocketAddr,
    },
}

#[derive(Debug)]
pub enum Refusal {
    NotRoot,
    MissingService(ServiceKey),
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRoot => {
                f.write_str("IPVS needs root (CAP_NET_ADMIN, outside any user namespace), even to read")
            }
            Self::MissingService(key) => write!(f, "the service {key} does not exist"),
        }
    }
}

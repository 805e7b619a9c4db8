//! What is wanted of a backend's servers.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use sluice_capacity::MinAvailable;

use crate::added::Keywords;
use crate::ops::state::{Leftovers, Wait};
use crate::{Name, Server, ServerId};

#[derive(Clone)]
pub struct Desired {
    pub backend: Name,
    pub servers: Vec<Wanted>,
    /// Whether all other servers are to go.
    pub exclusive: bool,
    /// Whether new servers get what the configuration would give them.
    pub inherits: bool,
    /// Moves a server also where requests could then reach an unchecked or an old address.
    pub allows_unsafe_moves: bool,
    pub floor: MinAvailable,
    /// Whether backup servers count towards the floor.
    pub counts_backups: bool,
    /// Whether to wait for the servers that are to be present. `None` waits only for those that change, and warns at
    /// the deadline.
    pub awaits_health: Option<bool>,
    /// For the sessions of the servers that are to go.
    pub wait: Wait,
    pub leftovers: Leftovers,
    pub allow_exposure: bool,
    pub must_be_certain: bool,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Wanted {
    pub id: ServerId,
    /// `None` for a server that is to go.
    pub settings: Option<Settings>,
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub address: Option<SocketAddr>,
    pub weight: Option<u16>,
    pub maxconn: Option<u32>,
    /// HAProxy neither shows nor changes them, so they count only for a new server.
    pub keywords: Keywords,
}

impl Settings {
    pub fn of(server: &Server) -> Self {
        let (weight, maxconn) = (Some(server.state.weight), Some(server.stat.maxconn));
        Settings { address: server.address(), weight, maxconn, keywords: Keywords::default() }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.address.map_or("no address".into(), |address| address.to_string()))?;
        self.weight.iter().try_for_each(|weight| write!(f, " weight {weight}"))?;
        self.maxconn
            .iter()
            .filter(|limit| **limit > 0)
            .try_for_each(|limit| write!(f, " maxconn {limit}"))?;
        self.keywords.words().try_for_each(|word| write!(f, " {word}"))
    }
}

//! Why the engine will not go on, where the cure depends on how it was called.

use std::fmt;
use std::path::PathBuf;

use sluice_sys::text::listed;

use crate::reply::Switch;
use crate::{Address, Misses, ServerId, Setting};

#[derive(Debug)]
pub enum Refusal {
    /// None of these usual places has one.
    NoSocket(Vec<&'static str>),
    SeveralSockets(Vec<Address>),
    NotFound(Misses),
    /// Several servers of a backend have each of these names.
    Ambiguous(Vec<ServerId>),
    /// These servers have no such check to switch on.
    NoAgent(Vec<ServerId>),
    NoHealthCheck(Vec<ServerId>),
    /// Instances with different servers were given one state file.
    SharedStateFile(PathBuf),
    /// HAProxy runs without a master, or with one that cannot be reached from here.
    NoMaster,
    /// HAProxy's program or files are not where this task could check them.
    CannotValidate(&'static str),
    /// These servers are to be added, and no address is given.
    NoAddress(Vec<ServerId>),
    /// Something undid a setting that HAProxy had accepted.
    Overruled {
        server: ServerId,
        wanted: Setting,
        found: Setting,
    },
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lacking = |what, servers: &[ServerId]| {
            write!(
                f,
                "{what} was not configured on {}, so it cannot be enabled",
                listed(servers, ToString::to_string)
            )
        };
        match self {
            Self::NoAgent(servers) => lacking("Agent", servers),
            Self::NoHealthCheck(servers) => lacking("Health check", servers),
            Self::NoSocket(places) => write!(f, "found no HAProxy socket at {}", places.join(", ")),
            Self::SeveralSockets(found) => {
                write!(
                    f,
                    "found several HAProxy sockets: {}",
                    Vec::from_iter(found.iter().map(Address::to_string)).join(", ")
                )
            }
            Self::Ambiguous(ids) => write!(
                f,
                "several servers share the name {}, and a command reaches only the first. Give each a name of its \
                 own in HAProxy's configuration",
                listed(ids, ToString::to_string)
            ),
            Self::NoMaster => f.write_str("found no master of this HAProxy to reload it through"),
            Self::CannotValidate(why) => write!(f, "cannot check the configuration: {why}"),
            Self::NoAddress(ids) => write!(f, "{} does not exist", listed(ids, ToString::to_string)),
            Self::NotFound(misses) => misses.fmt(f),
            Self::SharedStateFile(path) => {
                write!(f, "{} cannot serve HAProxy instances with different servers", path.display())
            }
            Self::Overruled { server, wanted, found } => {
                let who = match found.agent {
                    Switch::Enabled => "Its agent check undoes the state",
                    _ => "Something else is changing this server",
                };
                write!(f, "{server} was set to ({wanted}) but is now ({found}). {who}")
            }
        }
    }
}

//! Warnings and refusals. The caller adds the advice, because it depends on which options the caller has.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use sluice_capacity::LastServer;
use sluice_keepalived::track_file::Holders;

use crate::address::{Endpoint, Place, ServiceKey, named};
use crate::cure::Cure;
use crate::table::Scheduler;

/// A warning. Only one that [casts doubt on a drain](Self::casts_doubt_on_drain) can fail the task.
#[derive(Debug, PartialEq)]
pub enum Notice {
    LastServer(LastServer),
    /// The task turns this on before it takes a server out.
    Cured(Cure),
    /// Why `expire_nodest_conn` could not be turned on.
    Uncured(String),
    /// The given port was ignored, since only nat can change it. The same goes for `others` more servers.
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
    /// The service has no such server, and none was made.
    NothingToDrain(Place),
    /// A client that uses a port again still reaches a server of weight 0. `cure` is a command.
    ReusedPorts {
        service: ServiceKey,
        cure: &'static str,
    },
    /// Known clients still reach a server of weight 0, and nothing waited for them.
    PersistentClients(ServiceKey),
    /// keepalived runs, and what it manages is not known.
    KeepalivedUnread {
        cause: String,
    },
    /// keepalived gives the server its weight back when a check recovers.
    NoHold(Place),
    /// keepalived adds the removed server again when a check recovers.
    KeepalivedWillAdd(Place),
    /// The change departs from keepalived's configuration.
    KeepalivedMayUndo(Place),
    /// keepalived has removed the server, and it was not added.
    LeftToKeepalived(Place),
    /// A track file was named for a server that keepalived does not have.
    NotKeepaliveds(Place),
    /// The server had no weight already, and now has a hold too.
    NowHeld {
        place: Place,
        file: PathBuf,
    },
    /// Taking this hold, or releasing it, reaches servers that were not named.
    SharedHold {
        file: PathBuf,
        holds: bool,
        others: Vec<Place>,
    },
}

impl Notice {
    /// Whether requests may be lost even after a drain that came to its end.
    pub fn casts_doubt_on_drain(&self) -> bool {
        matches!(
            self,
            Self::Uncured(_)
                | Self::ClientsRefused { .. }
                | Self::ReusedPorts { .. }
                | Self::PersistentClients(_)
                | Self::KeepalivedUnread { .. }
                | Self::NoHold(_)
                | Self::KeepalivedWillAdd(_)
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("IPVS needs root (CAP_NET_ADMIN, outside any user namespace), even to read")]
    NotRoot,
    #[error("the service {0} does not exist")]
    MissingService(ServiceKey),
    /// What was to be taken out is not there. Without a `server`, its service is not.
    #[error("unable to find {}", server.map_or(format!("the service {service}"), |it| named(&(*service, it))))]
    NotFound { service: ServiceKey, server: Option<SocketAddr>, nearest: Vec<String> },
    /// The notice says how requests could be lost.
    #[error("taking the server out could lose requests")]
    Exposure(Box<Notice>),
    #[error("{} accepts no connection after {waited:?}, so it gets no weight: {why}", named(place))]
    NotListening { place: Place, why: String, waited: Duration },
    #[error("{} is the last one, and has had clients in the last minutes, so it is not removed", named(.0))]
    LastInUse(Place),
    #[error("{} has no server {}, and its other servers differ in how packets reach them", (.0).0, (.0).1)]
    MethodUnknown(Place),
    #[error(
        "keepalived cannot hold {} through {file}: that takes a FILE_CHECK of weight 0, inhibit_on_failure on \
         every server that reads the file, and a folder that exists when keepalived starts",
        named(place)
    )]
    NotItsHold { place: Place, file: PathBuf },
    #[error("keepalived did not take out {} when its track file was written, so the file was restored", named(.0))]
    HoldIgnored(Place),
    #[error("somebody else holds {} out, through {file}; remove that file to release it", named(place))]
    OperatorsHold { place: Place, file: PathBuf },
    #[error(
        "{} stays out, because {file} is still held {holders}; it returns when that hold is released",
        named(place)
    )]
    OthersHold { place: Place, file: PathBuf, holders: Holders },
    #[error("{} is not back after {waited:?}: {why}", named(place))]
    NoWeight { place: Place, why: String, waited: Duration },
}

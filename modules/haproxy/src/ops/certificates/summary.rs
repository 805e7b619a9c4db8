use std::path::PathBuf;

use crate::reply::Certificate;

/// What is worth knowing, and does not stop the work.
pub enum Notice {
    /// The old certificate was good for these names, and the new one is not.
    NamesLost(Vec<String>),
    ExpiredInChain(Vec<String>),
    /// The old certificate came with a chain, and the new one has none.
    ChainLost,
    /// This file holds the OCSP response of the old certificate.
    OldResponse(PathBuf),
    /// A `server` line names it, and this HAProxy cannot change that use.
    KeptByServers,
    /// No frontend or server uses it.
    Unused,
    /// An earlier certificate has these names too, and is served for them.
    Shadowed {
        by: String,
        names: Vec<String>,
    },
    /// A reload loads a folder by the alphabet, and the first is the default.
    SortsFirst {
        before: String,
    },
}

/// What a plan does, for its result.
#[derive(Default)]
pub struct Summary {
    /// As HAProxy knows it.
    pub name: String,
    pub before: Option<Certificate>,
    pub after: Option<Certificate>,
    pub changes_processes: bool,
    /// The crt-lists that gain or lose it.
    pub lists: Vec<String>,
    pub files: Vec<PathBuf>,
    pub notices: Vec<Notice>,
}

use std::path::PathBuf;

use crate::reply::Certificate;

/// What is worth knowing, and does not stop the work.
pub enum Notice {
    ExpiredInChain(Vec<String>),
    /// This file contains an OCSP response that is not for this certificate.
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
    /// A reload loads a folder in alphabetical order, and the first certificate is the default.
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
    /// What a CA file or a CRL file contains, before and after.
    pub contents: Option<[String; 2]>,
    pub is_loaded: bool,
    pub changes_processes: bool,
    /// The crt-lists that gain or lose it.
    pub lists: Vec<String>,
    pub files: Vec<PathBuf>,
    pub notices: Vec<Notice>,
}

use std::path::PathBuf;

use sluice_sys::text::{close_matches, listed};

#[derive(Clone, Copy, Debug)]
pub enum What {
    Map,
    Acl,
    Certificate,
    CrtList,
    CaFile,
    CrlFile,
}

/// Why a task refuses to go on. The module adds the cure, in terms of its own options.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("HAProxy has not loaded {name} as {}. It has: {}", .what.noun(), closest_first(.name, .loaded))]
    NotLoaded { what: What, name: String, loaded: Vec<String> },
    #[error("HAProxy runs {configured} processes (nbproc), and only {reached} can be reached")]
    UnreachedProcesses { configured: usize, reached: usize },
    #[error("cannot tell where HAProxy's file {0} is on this host")]
    NoPlace(String),
    #[error("{} does not exist on this host", .0.display())]
    NoFile(PathBuf),
    /// A map or an ACL that the configuration declares to have no file.
    #[error("{0} has no file, and a reload empties it")]
    Virtual(String),
    /// This HAProxy cannot take the change while it runs, for this reason.
    #[error("{0}, so only a reload can load it")]
    NeedsReload(String),
    #[error("{0} would lose all its entries, as it would after a failed lookup or download")]
    Emptied(String),
    #[error("`use_backend` reads {map}, and there is no backend {} {}", listed(.backends, String::clone), match .is_running {
        true => "in the running HAProxy",
        false => "in the configuration that the next reload reads",
    })]
    NoBackend { map: String, backends: Vec<String>, is_running: bool },
    /// Clients that verify a certificate, or are verified, would fail for this reason.
    #[error("clients would fail with the new {name}: {cause}")]
    Unverified { name: String, cause: String },
}

impl What {
    fn noun(self) -> &'static str {
        match self {
            What::Map => "a map",
            What::Acl => "an ACL",
            What::Certificate => "a certificate",
            What::CrtList => "a crt-list",
            What::CaFile => "a CA file",
            What::CrlFile => "a CRL file",
        }
    }
}

fn closest_first(name: &str, loaded: &[String]) -> String {
    let close = close_matches(name, loaded.iter().map(String::as_str));
    let others = loaded.iter().map(String::as_str).filter(|it| !close.contains(it));
    if loaded.is_empty() { "none".into() } else { listed(close.iter().copied().chain(others), String::from) }
}

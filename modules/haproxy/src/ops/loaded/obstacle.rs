use std::path::PathBuf;

use sluice_sys::text::{close_matches, listed};

#[derive(Clone, Copy, Debug)]
pub enum What {
    Map,
    Acl,
    Certificate,
    CrtList,
}

/// Why the work will not go on, where the cure depends on how it was called.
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
    /// HAProxy holds these keys with other values than the file has, or in a way that no file can.
    #[error(
        "HAProxy and its file disagree about {}, and it is not clear which is right",
        listed(.0, |key| format!("{key:?}"))
    )]
    Disagreement(Vec<String>),
}

impl What {
    fn noun(self) -> &'static str {
        match self {
            What::Map => "a map",
            What::Acl => "an ACL",
            What::Certificate => "a certificate",
            What::CrtList => "a crt-list",
        }
    }
}

fn closest_first(name: &str, loaded: &[String]) -> String {
    let close = close_matches(name, loaded.iter().map(String::as_str));
    let others = loaded.iter().map(String::as_str).filter(|it| !close.contains(it));
    if loaded.is_empty() { "none".into() } else { listed(close.iter().copied().chain(others), String::from) }
}

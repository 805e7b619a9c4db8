//! What maps, ACLs and certificates share: every process holds a copy, and a reload reads the file again.

mod place;
mod processes;

use std::fmt;
use std::path::PathBuf;

use sluice_sys::text::{close_matches, listed};

pub use self::place::Place;
pub use self::processes::Processes;

/// A file, by the name that HAProxy knows it by.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    /// Where it is on this host, if that has to be said.
    pub host_path: Option<PathBuf>,
    /// False leaves all files alone.
    pub persist: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum What {
    Map,
    Acl,
    Certificate,
    CrtList,
}

/// Why the work will not go on, where the cure depends on how it was called.
#[derive(Debug)]
pub enum Obstacle {
    NotLoaded {
        what: What,
        name: String,
        loaded: Vec<String>,
    },
    UnreachedProcesses {
        configured: usize,
        reached: usize,
    },
    /// It cannot be told where on this host the file of this name is.
    NoPlace(String),
    NoFile(PathBuf),
    /// A map or an ACL that the configuration declares to have no file.
    Virtual(String),
    /// HAProxy holds these keys with other values than the file has, or in a way that no file can.
    Disagreement(Vec<String>),
}

impl std::error::Error for Obstacle {}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Obstacle::NotLoaded { what, name, loaded } => {
                let mut names = close_matches(name, loaded.iter().map(String::as_str));
                let others =
                    Vec::from_iter(loaded.iter().map(String::as_str).filter(|it| !names.contains(it)));
                names.extend(others);
                let names = if names.is_empty() { "none".into() } else { listed(names, String::from) };
                let what = match what {
                    What::Map => "a map",
                    What::Acl => "an ACL",
                    What::Certificate => "a certificate",
                    What::CrtList => "a crt-list",
                };
                write!(f, "HAProxy has not loaded {name} as {what}. It has: {names}")
            }
            Obstacle::UnreachedProcesses { configured, reached } => {
                write!(f, "HAProxy runs {configured} processes (nbproc), and only {reached} can be reached")
            }
            Obstacle::NoPlace(name) => write!(f, "cannot tell where HAProxy's file {name} is on this host"),
            Obstacle::NoFile(path) => write!(f, "{} does not exist on this host", path.display()),
            Obstacle::Virtual(name) => write!(f, "{name} has no file, and a reload empties it"),
            Obstacle::Disagreement(keys) => write!(
                f,
                "HAProxy and its file disagree about {}, and it is not clear which is right",
                listed(keys, |key| format!("{key:?}"))
            ),
        }
    }
}

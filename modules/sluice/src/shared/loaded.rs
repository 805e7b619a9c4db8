//! What the modules for maps, ACLs and certificates share.

use std::error::Error;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_haproxy::ops::loaded::{Obstacle, Target, What};
use sluice_haproxy::{Access, Address, Session, StateFile};
use sluice_protocol::{opt, options};
use sluice_sys::file;

pub const STATES: &[&str] = &["present", "absent"];
const MAX_SOURCE_BYTES: usize = 64 << 20;

options! {
    pub struct Loaded {
        /// The file, exactly as HAProxy's configuration names it.
        path: String = opt::string().required(),
        /// Where that file is on this host. Needed only where the task cannot see HAProxy's own files, as with a
        /// container and no C(become), or cannot write them there.
        host_path: Option<PathBuf> = opt::path(),
        /// V(false) leaves the files alone, so that the next reload undoes the change.
        persist: bool = opt::boolean().default("true"),
        /// The C(stats socket), or several, as in M(sluice.lb.haproxy). It must have C(level admin).
        socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// The master socket, as in M(sluice.lb.haproxy).
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        .._group: Group,
    }

    pub struct Source {
        /// A file to take in place of O(content). It is found as M(ansible.builtin.copy) finds it, and may be vaulted.
        src: Option<PathBuf> = opt::path(),
        /// O(src) is on the load balancer, and not on the controller.
        remote_src: bool = opt::flag(),
    }

    /// What a play may give to all of the action group `haproxy`, and only servers need.
    pub struct Group {
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        server: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        host: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        address: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        backend: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        fail_on_not_found: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        state_file: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        min_available: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_connections: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_retries: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_interval: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        drain: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        shutdown_sessions: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        health: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        agent: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        allow_exposure: IgnoredAny = opt::raw().added("2.0.0"),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Present,
    Absent,
}

impl Loaded {
    pub fn open(self) -> Result<(Session, Target)> {
        ensure!(!self.path.trim().is_empty(), "option path is empty");
        let target = Target { name: self.path, host_path: self.host_path, persist: self.persist };
        Ok((
            Session::open(Access {
                sockets: self.socket,
                masters: self.master_socket,
                state_file: StateFile::None,
            })?,
            target,
        ))
    }
}

impl Source {
    /// The text of `content` or of `src`. The action has made `content` of a file on the controller.
    pub fn or_content(&self, content: Option<String>) -> Result<Option<String>> {
        ensure!(self.src.is_some() || !self.remote_src || content.is_some(), "option remote_src needs src");
        let Some(path) = &self.src else { return Ok(content) };
        ensure!(content.is_none(), "give only one of content and src");
        read(path).map(Some).with_context(|| format!("cannot read src {} on this host", path.display()))
    }
}

fn read(path: &Path) -> Result<String> {
    let bytes = file::read(path, MAX_SOURCE_BYTES)?.context("there is no such file")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    let Some(obstacle) = error.downcast_ref() else { return super::explain(error) };
    let cure = match obstacle {
        Obstacle::NotLoaded { what: What::Certificate, .. } => "To add a new one, set crt_list",
        Obstacle::NotLoaded { .. } => "Spell it as the configuration does",
        Obstacle::UnreachedProcesses { .. } => {
            "List each process's socket in socket, or give master_socket alone"
        }
        Obstacle::NoPlace(_) | Obstacle::NoFile(_) => {
            "Run the task on HAProxy's host with become, or set host_path (for a crt-list, host_crt_list). With \
             persist: false, only the running HAProxy changes"
        }
        Obstacle::Virtual(_) => "Give entries, and set persist: false",
        Obstacle::Disagreement(_) => {
            "Name those in entries; or run the task once without entries, which loads the file as a reload would"
        }
    };
    Some(format!("{error}. {cure}"))
}

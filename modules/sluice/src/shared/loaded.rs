//! What the modules for maps, ACLs and certificates share.

use std::error::Error;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_haproxy::ops::loaded::{Obstacle, Target, What};
use sluice_haproxy::{Access, Address, Cause, Fault, Refusal, Session, StateFile};
use sluice_protocol::{Report, Returned, Shape, opt, options};
use sluice_sys::file;

pub const STATES: &[&str] = &["present", "absent"];
const MAX_SOURCE_BYTES: usize = 64 << 20;
pub const LOADED: Returned = Returned::new(
    "loaded",
    Shape::Bool,
    "False if only the files have the change, which then takes effect at the next start or reload.",
)
.added("2.0.0");

options! {
    pub struct Loaded {
        /// The file, exactly as HAProxy's configuration names it.
        path: String = opt::string().required(),
        /// Where that file is on this host. Needed only where the task cannot see HAProxy's own files, as with a
        /// container and no C(become), or cannot write them there.
        host_path: Option<PathBuf> = opt::path(),
        /// V(false) leaves the files alone, so that the next reload undoes the change.
        persist: bool = opt::boolean().default("true"),
        /// Write only the files if HAProxy is not running, does not know O(path) yet, or cannot take the change without
        /// a reload. It is not needed for a new file that the configuration on disk already names.
        allow_unloaded: bool = opt::flag().added("2.0.0"),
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
    /// There is no session if HAProxy is not running, and the task allows that.
    pub fn open(self) -> Result<(Option<Session>, Target)> {
        let Loaded { path: name, host_path, persist, allow_unloaded, .. } = self;
        ensure!(!name.trim().is_empty(), "option path is empty");
        ensure!(persist || !allow_unloaded, "allow_unloaded cannot go with persist: false");
        let access =
            Access { sockets: self.socket, masters: self.master_socket, state_file: StateFile::None };
        let session = match Session::open(access) {
            Err(error) if allow_unloaded && error.chain().any(is_not_running) => None,
            session => Some(session?),
        };
        Ok((session, Target { name, host_path, persist, allow_unloaded }))
    }
}

fn is_not_running(error: &(dyn Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(Refusal::NoSocket(_)))
        || matches!(error.downcast_ref(), Some(Fault { cause: Cause::Missing | Cause::Stale, .. }))
}

pub fn report_loaded(name: &str, is_loaded: bool, report: &mut Report) {
    report.set("loaded", is_loaded);
    if !is_loaded {
        report.warn(format!("{name} is only on disk. It takes effect when HAProxy starts or reloads"));
    }
}

impl Source {
    /// The text of `content` or of `src`. The action plugin has already turned a `src` on the controller into
    /// `content`.
    pub fn or_content(&self, content: Option<String>) -> Result<Option<String>> {
        ensure!(self.src.is_some() || !self.remote_src || content.is_some(), "option remote_src needs src");
        text_or_file(content, self.src.as_deref(), ["content", "src"])
    }
}

/// `options` are the names of the two.
pub fn text_or_file(text: Option<String>, file: Option<&Path>, options: [&str; 2]) -> Result<Option<String>> {
    let Some(path) = file else { return Ok(text) };
    ensure!(text.is_none(), "give only one of {}", options.join(" and "));
    let bytes = file::read(path, MAX_SOURCE_BYTES).and_then(|bytes| bytes.context("there is no such file"));
    let bytes =
        bytes.with_context(|| format!("cannot read {} {} on this host", options[1], path.display()))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    if is_not_running(error) {
        let cause = super::explain(error).unwrap_or_else(|| error.to_string());
        return Some(format!(
            "{cause}. To write only the file before HAProxy's first start, set allow_unloaded: true"
        ));
    }
    let Some(obstacle) = error.downcast_ref() else { return super::explain(error) };
    let cure = match obstacle {
        Obstacle::NotLoaded { what: What::Certificate, .. } => {
            "To add a new one, set crt_list; for a CA file or a CRL, set type; to write only the file, set \
             allow_unloaded: true"
        }
        Obstacle::NotLoaded { .. } => {
            "Spell it as the configuration does, or set allow_unloaded: true to write a file that it does not name yet"
        }
        Obstacle::NeedsReload(_) => "Set allow_unloaded: true to write only the files, and then reload",
        Obstacle::Emptied(_) => "If that is meant, set allow_empty: true",
        Obstacle::NoBackend { .. } => "Add the backend and reload first, or set allow_missing_backends: true",
        Obstacle::Unverified { .. } => "If that is meant, set allow_unverified: true",
        Obstacle::UnreachedProcesses { .. } => {
            "List each process's socket in socket, or give master_socket alone"
        }
        Obstacle::NoPlace(_) | Obstacle::NoFile(_) => {
            "Run the task on HAProxy's host with become, or set host_path (for a crt-list, host_crt_list). With \
             persist: false, only the running HAProxy changes"
        }
        Obstacle::Virtual(_) => "Give entries, and set persist: false",
    };
    Some(format!("{error}. {cure}"))
}

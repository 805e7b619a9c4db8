//! Certificates: brings every process and the files to the same one, or removes it from all.
//!
//! HAProxy changes first, so what it refuses never reaches a file. The files then change in an order
//! that a reload can read at every moment.

mod bundle;
mod files;
mod install;
mod names;
mod order;
mod pem;
mod removal;
mod store;

use std::path::PathBuf;

use anyhow::{Result, ensure};

pub use self::bundle::Bundle;
use self::install::Install;
use self::names::Base;
pub use self::pem::Pem;
use self::removal::Removal;
use self::store::Store;
use crate::converge::preflight::require_admin;
use crate::loaded::{Obstacle, Place, Processes, Target, What};
use crate::reply::{self, Certificate};
use crate::{Client, Sockets};

pub struct Desired {
    pub target: Target,
    /// A file or a folder, and its place on this host if that has to be said.
    pub crt_list: Option<(String, Option<PathBuf>)>,
    pub wish: Wish,
}

pub enum Wish {
    Given(Pem),
    AsInFile,
    Absent,
}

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

enum Decision {
    Install(Box<Install>),
    Removal(Removal),
}

pub struct Plan {
    desired: Desired,
    processes: Processes,
    decision: Option<Decision>,
    pub summary: Summary,
}

/// Each loaded certificate, with its name.
pub fn inventory(client: &Client) -> Result<Vec<(String, Certificate)>> {
    require_admin(client)?;
    let store = Store { client };
    let names = store.contents()?.names.into_iter();
    let mut all = names.map(|name| store.show(&name).map(|it| (name, it))).collect::<Result<Vec<_>>>()?;
    all.retain(|(_, it)| !it.is_empty());
    Ok(all)
}

impl Plan {
    /// Changes nothing.
    pub fn new(sockets: Sockets, desired: Desired) -> Result<Self> {
        let mut processes = Processes::hold(sockets)?;
        let (decision, summary) = processes.despite_reloads(&mut |processes| desired.decide(processes))?;
        Ok(Plan { desired, processes, decision: Some(decision), summary })
    }

    /// `has_changed` is true after an error too, if something may be left changed.
    pub fn apply(&mut self, has_changed: &mut bool) -> Result<()> {
        let Plan { desired, processes, decision, .. } = self;
        processes.despite_reloads(&mut |processes| match decision
            .take()
            .map_or_else(|| desired.decide(processes).map(|(it, _)| it), Ok)?
        {
            Decision::Install(install) => install.carry_out(processes, has_changed),
            Decision::Removal(removal) => removal.carry_out(processes, has_changed),
        })
    }
}

fn stores(processes: &Processes) -> Vec<Store<'_>> {
    processes.clients().iter().map(|client| Store { client }).collect()
}

fn base(processes: &Processes) -> Base<'_> {
    Base(processes.setting("crt-base"))
}

fn require_single(name: &str, contents: &reply::Store) -> Result<()> {
    ensure!(
        !contents.bundles.iter().any(|bundle| bundle == name || names::bundle_of(name) == Some(bundle)),
        "{name} belongs to a bundle of .rsa and .ecdsa files, which needs a reload before HAProxy 2.4"
    );
    let parts = contents.names.iter().filter(|it| names::bundle_of(it) == Some(name));
    let parts = Vec::from_iter(parts.map(String::as_str));
    ensure!(
        parts.is_empty() || contents.names.iter().any(|it| it == name),
        "{name} is a bundle. Set path to one of its files: {}",
        parts.join(", ")
    );
    Ok(())
}

/// Whether a line that begins with one of `keywords`, or any line if there are none, has `crt NAME`.
fn is_configured(processes: &Processes, keywords: &[&str], name: &str) -> bool {
    let base = base(processes);
    let names_it = |pair: &[&str]| pair[0].ends_with("crt") && base.is_name_of(pair[1], name);
    processes
        .directives()
        .any(|words| words.windows(2).any(names_it) && (keywords.is_empty() || keywords.contains(&words[0])))
}

/// A crt-list by HAProxy's name for it.
struct List {
    name: String,
    host_path: Option<PathBuf>,
}

impl List {
    fn locate(&self, processes: &Processes) -> Result<Place> {
        processes.locate(&self.name, self.host_path.as_deref())
    }
}

impl Desired {
    fn decide(&self, processes: &Processes) -> Result<(Decision, Summary)> {
        let (store, base, given) = (stores(processes)[0], base(processes), &self.target.name);
        let contents = store.contents()?;
        let name = base.among(given, &contents.names).unwrap_or_else(|| base.join(given));
        require_single(&name, &contents)?;
        let mut summary = Summary { name: name.clone(), ..Summary::default() };
        let target = Target { name, ..self.target.clone() };
        let mut list = None;
        if let Some((given, host_path)) = &self.crt_list {
            let loaded = store.lists()?;
            let found = base.among(given, &loaded);
            let name =
                found.ok_or(Obstacle::NotLoaded { what: What::CrtList, name: given.clone(), loaded })?;
            list = Some(List { name, host_path: host_path.clone() });
        }
        let mut install =
            |pem| Install::decide(processes, &target, list.take(), pem, &mut summary).map(Box::new);
        let decision = match &self.wish {
            Wish::Given(pem) => Decision::Install(install(Some(pem))?),
            Wish::AsInFile => Decision::Install(install(None)?),
            Wish::Absent => Decision::Removal(Removal::decide(processes, &target, list, &mut summary)?),
        };
        Ok((decision, summary))
    }
}

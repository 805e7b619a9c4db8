//! From what is wanted of a certificate to an installation or a removal.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::files::{List, base};
use super::install::Install;
use super::removal::Removal;
use super::store::{Store, stores};
use super::{Pem, Summary};
use crate::config::crt_list::bundle_of;
use crate::ops::loaded::{Obstacle, Processes, Target, What};
use crate::reply::{self, Certificate};
use crate::{Client, Session};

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
    client.require_admin()?;
    let store = Store { client };
    let names = store.contents()?.names.into_iter();
    let mut all = names.map(|name| store.show(&name).map(|it| (name, it))).collect::<Result<Vec<_>>>()?;
    all.retain(|(_, it)| !it.is_empty());
    Ok(all)
}

impl Plan {
    /// Changes nothing.
    pub fn new(session: &Session, desired: Desired) -> Result<Self> {
        let mut processes = Processes::hold(session)?;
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

fn require_single(name: &str, contents: &reply::Store) -> Result<()> {
    ensure!(
        !contents.bundles.iter().any(|bundle| bundle == name || bundle_of(name) == Some(bundle)),
        "{name} belongs to a bundle of .rsa and .ecdsa files, which needs a reload before HAProxy 2.4"
    );
    let parts = contents.names.iter().filter(|it| bundle_of(it) == Some(name));
    let parts = Vec::from_iter(parts.map(String::as_str));
    ensure!(
        parts.is_empty() || contents.names.iter().any(|it| it == name),
        "{name} is a bundle. Set path to one of its files: {}",
        parts.join(", ")
    );
    Ok(())
}

impl Desired {
    fn decide(&self, processes: &Processes) -> Result<(Decision, Summary)> {
        if let (Err(why), true) = (processes.configuration().crt_base(), self.target.persist) {
            anyhow::bail!("cannot tell which files a reload would load, since `crt-base` is unknown: {why}");
        }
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

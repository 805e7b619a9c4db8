//! From what is wanted of a certificate to an installation or a removal.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::catalog::{Catalog, List};
use super::install::Install;
use super::pem::Pem;
use super::removal::Removal;
use super::store::{Store, stores};
use super::summary::Summary;
use super::trust::Replacement;
use super::trust_file::TrustFile;
use crate::config::crt_list::bundle_of;
use crate::ops::loaded::{Processes, Target};
use crate::reply::{self, Certificate};
use crate::{Client, Session};

pub struct Desired {
    pub target: Target,
    /// A file or a folder, and its place on this host if that has to be said.
    pub crt_list: Option<(String, Option<PathBuf>)>,
    pub wish: Wish,
    pub allow_unverified: bool,
}

/// Without a PEM, the file is the source.
pub enum Wish {
    Present(Option<Pem>),
    Trusted(TrustFile, Option<Pem>),
    Absent,
}

enum Decision {
    Install(Box<Install>),
    Removal(Removal),
    Replacement(Replacement),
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
    /// Changes nothing. Without a session there are only files.
    pub fn new(session: Option<&Session>, desired: Desired) -> Result<Self> {
        let mut processes = Processes::lock(session)?;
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
            Decision::Replacement(replacement) => replacement.carry_out(processes, has_changed),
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
            anyhow::bail!(
                "cannot tell which files a reload would load, since `crt-base` is unknown: {why}. \
                 To change only the running HAProxy, set persist: false"
            );
        }
        let (store, base) =
            (stores(processes).into_iter().next(), processes.configuration().crt_base().unwrap_or_default());
        let lists = store.map(|store| store.lists()).transpose()?.unwrap_or_default();
        let list = self
            .crt_list
            .clone()
            .map(|(name, host_path)| List { name: base.among(&name, &lists).unwrap_or(name), host_path });
        let (catalog, mut summary) = (Catalog::read(processes, list.as_ref())?, Summary::default());
        let mut target = self.target.clone();
        if !matches!(self.wish, Wish::Trusted(..)) {
            let contents = store.map(|store| store.contents()).transpose()?.unwrap_or_default();
            target.name = self.name_among(&catalog, &contents.names);
            require_single(&target.name, &contents)?;
            summary.name = target.name.clone();
        }
        let allow = self.allow_unverified;
        let decision = match &self.wish {
            Wish::Present(pem) => Decision::Install(
                Install::decide(&catalog, &target, list, pem.as_ref(), allow, &mut summary)?.into(),
            ),
            Wish::Trusted(kind, pem) => Decision::Replacement(Replacement::decide(
                &catalog,
                *kind,
                &target,
                pem.as_ref(),
                allow,
                &mut summary,
            )?),
            Wish::Absent => Decision::Removal(Removal::decide(&catalog, &target, &mut summary)?),
        };
        Ok((decision, summary))
    }

    /// HAProxy's name for the certificate, which for the file of a `crt-store` is that of its entry.
    fn name_among(&self, catalog: &Catalog, loaded: &[String]) -> String {
        let (given, joined) = (&self.target.name, catalog.base.join(&self.target.name));
        let stored = catalog.configured.sources.iter().find(|it| it.crt == *given || it.crt == joined);
        catalog.base.among(given, loaded).or(stored.map(|it| it.name.clone())).unwrap_or(joined)
    }
}

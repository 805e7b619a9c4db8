//! Which files HAProxy reads for each certificate, by the configuration and the crt-lists.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::store::{Store, stores};
use crate::config::crt_list::{self, Base};
use crate::config::{Sources, TlsFiles};
use crate::ops::loaded::{Place, Processes, Target};

/// The files that HAProxy does not load as certificates from a folder.
const UNLOADED_ENDINGS: [&str; 4] = ["key", "issuer", "ocsp", "sctl"];

/// A crt-list by HAProxy's name for it.
#[derive(Clone)]
pub struct List {
    pub name: String,
    pub host_path: Option<PathBuf>,
}

impl List {
    pub fn locate(&self, processes: &Processes) -> Result<Place> {
        processes.locate(&self.name, self.host_path.as_deref())
    }
}

pub struct Catalog<'a> {
    pub processes: &'a Processes,
    /// With a `crt-base` that is unknown, only full names are found.
    pub base: Base<'a>,
    pub configured: TlsFiles,
    /// Those that HAProxy has loaded, and those that the next reload would.
    pub lists: Vec<List>,
    /// The certificates on the lists' lines, as far as their files can be read.
    pub listed: Vec<String>,
    /// Those whose line says which files they have.
    declared: Vec<Sources>,
}

impl<'a> Catalog<'a> {
    pub fn read(processes: &'a Processes, given: Option<&List>) -> Result<Self> {
        let configuration = processes.configuration();
        let (base, configured) = (configuration.crt_base().unwrap_or_default(), configuration.tls_files());
        let mut names = stores(processes).first().map(|store| store.lists()).transpose()?.unwrap_or_default();
        names.extend(configured.named(&["crt-list"]).map(String::from));
        // A list whose name starts with @ stands for a frontend's `ssl-f-use` lines, and has no file.
        names.retain(|name| !name.starts_with('@'));
        names.sort();
        names.dedup();
        let list =
            |name| given.filter(|it| it.name == name).cloned().unwrap_or(List { name, host_path: None });
        let lists = Vec::from_iter(names.into_iter().map(list));
        let texts = lists.iter().filter_map(|list| list.locate(processes).ok()?.read().ok()?);
        let entries = Vec::from_iter(texts.flat_map(|text| base.entries(&text)));
        let sources = entries.iter().map(|(name, rest)| Sources::listed(name, &crt_list::options(rest)));
        let declared =
            configured.sources.iter().cloned().chain(sources).filter(|it| !it.has_files_beside).collect();
        let listed = entries.into_iter().map(|(name, _)| name).collect();
        Ok(Catalog { processes, base, configured, lists, listed, declared })
    }

    pub fn sources(&self, name: &str) -> Sources {
        self.declared.iter().find(|it| it.name == name).cloned().unwrap_or_else(|| Sources::listed(name, &[]))
    }

    /// Where a certificate's own file is.
    pub fn locate(&self, target: &Target) -> Result<Place> {
        self.processes.locate(&self.sources(&target.name).crt, target.host_path.as_deref())
    }

    /// Those of `loaded` that are further names of this file: a link, another spelling or an entry of a `crt-store`.
    pub fn aliases(&self, name: &str, place: &Place, loaded: &[String]) -> Vec<String> {
        let leads_there = |other: &str| self.processes.leads_to(&self.sources(other).crt, place);
        loaded.iter().filter(|other| *other != name && leads_there(other)).cloned().collect()
    }

    /// A certificate in another file than `crt` that takes its key from this file too, by its line or by a link.
    pub fn other_user_of(&self, key: &Place, crt: &Place) -> Result<Option<String>> {
        let processes = self.processes;
        let mut names = stores(processes).first().map(Store::contents).transpose()?.unwrap_or_default().names;
        names.extend(self.listed.iter().cloned());
        names.extend(self.configured.named(&["crt", "default-crt"]).map(String::from));
        let mut all = self.declared.iter().cloned().chain(names.iter().map(|name| self.sources(name)));
        let uses = |it: &Sources| {
            let beside = processes.configuration().extra_file(&it.crt, "key").filter(|_| it.has_files_beside);
            let mut files = it.key.iter().chain(&beside).chain([&it.crt]);
            files.any(|file| processes.leads_to(file, key)) && !processes.leads_to(&it.crt, crt)
        };
        Ok(all.find(uses).map(|it| it.name))
    }

    /// Whether the configuration itself names this certificate, folder or crt-list.
    pub fn is_configured(&self, name: &str) -> bool {
        let stored = self.configured.sources.iter().map(|it| it.name.as_str());
        let mut named = self.configured.named(&["crt", "default-crt", "crt-list"]).chain(stored);
        named.any(|it| Path::new(it) == Path::new(name))
    }
}

pub fn is_loaded_from_folder(name: &str, folder: &str) -> bool {
    let path = Path::new(name);
    path.parent() == Some(Path::new(folder))
        && path.extension().is_none_or(|it| !UNLOADED_ENDINGS.iter().any(|ending| it == *ending))
        && !name.rsplit('/').next().is_some_and(|file| file.starts_with('.'))
}

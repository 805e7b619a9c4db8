//! The questions that operations ask of the configuration.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::backend::Backend;
use super::binds::{self, Bind};
use super::new_servers::NewServers;
use super::reader::{self, Start};
use super::sections::{Directive, File, Kind, Sections};
use super::server_line::{ServerLine, duration};
use super::stickiness::Stickiness;
use super::tables::{self, StickTable};
use super::unknown::{Known, Unknown};
use super::words::known;
use crate::name::{Name, ServerId};

#[derive(Debug)]
pub struct Configuration {
    pub(super) sections: Sections,
    local_peer: Known<String>,
    /// The index of each backend's section, and its servers, which are parsed on first use.
    backends: HashMap<String, (usize, OnceCell<Known<Backend>>)>,
    /// An error if there may be backends of other names too.
    has_all_backends: Known<()>,
}

/// Where a backend takes its servers' state from.
#[derive(Debug, PartialEq)]
pub enum StateSource {
    /// It has no `load-server-state-from-file`.
    Nowhere,
    /// It loads the global file, and there is no `server-state-file`.
    Unnamed,
    /// A relative path starts from HAProxy's working folder, whatever `default-path` says.
    File(PathBuf),
}

impl Configuration {
    pub fn parse(files: Vec<File>, start: Start) -> Known<Self> {
        let (mut sections, local_peer) = reader::read(files, start)?;
        let (mut backends, mut has_all_backends) = (HashMap::new(), Ok(()));
        for place in 0..sections.all.len() {
            let section = &sections.all[place];
            if section.kind != Kind::Backend {
                continue;
            }
            has_all_backends = has_all_backends.and(known(&section.name).map(drop));
            // The backend is declared in two branches of an `.if`.
            if backends.insert(section.name.clone(), (place, OnceCell::new())).is_some() {
                sections.all[place].is_whole =
                    section.is_whole.clone().and(sections.is_taken(section.branch));
            }
        }
        Ok(Configuration { sections, local_peer, backends, has_all_backends })
    }

    /// Declares nothing.
    pub fn empty() -> Self {
        Self::parse(Vec::new(), Start::default()).expect("there is no line to refuse")
    }

    /// The word after a keyword of `global`.
    pub fn setting(&self, keyword: &str) -> Known<Option<&str>> {
        self.sections.setting(keyword)
    }

    /// The word after a keyword of `global`, also if HAProxy may have skipped that line.
    pub(super) fn likely_setting(&self, keyword: &str) -> Known<Option<&str>> {
        self.sections.global(keyword)?.map(|line| known(line.words.get(1).unwrap_or(&""))).transpose()
    }

    /// A setting in bytes, also if HAProxy may have skipped its line.
    pub fn size(&self, keyword: &str) -> Known<Option<usize>> {
        let bytes = |size: &str| match size.strip_suffix(['k', 'K']) {
            Some(kilobytes) => kilobytes.parse::<usize>().ok()?.checked_mul(1024),
            None => size.parse().ok(),
        };
        self.likely_setting(keyword)?
            .map(|size| bytes(size).ok_or_else(|| Unknown::Value(size.into())))
            .transpose()
    }

    /// How long an old worker goes on accepting after a reload.
    pub fn grace(&self) -> Known<Option<Duration>> {
        self.likely_setting("grace")?.map(duration).transpose()
    }

    /// The addresses that it is certain to listen on.
    pub fn binds(&self) -> Vec<Bind> {
        binds::all(&self.sections, self.local_peer.as_deref().ok())
    }

    /// The Unix sockets that it is certain to listen on, each with its keyword.
    pub fn unix_sockets(&self) -> Vec<(&'static str, PathBuf)> {
        binds::unix_sockets(&self.sections)
    }

    /// Where its stats sockets of level admin listen.
    pub fn admin_sockets(&self) -> Known<Vec<String>> {
        binds::admin_sockets(&self.sections)
    }

    /// `None` for a table that it does not have.
    pub fn stick_table(&self, name: &str) -> Known<Option<StickTable>> {
        tables::find(&self.sections, name, self.local_peer.as_deref().ok())
    }

    /// Whether it has this backend, and has not disabled it.
    pub fn has_backend(&self, backend: &Name) -> Known<bool> {
        match self.backends.get(backend.as_str()) {
            Some((place, _)) => self.sections.is_enabled(&self.sections.all[*place]),
            None => self.has_all_backends.clone().map(|()| false),
        }
    }

    /// `None` for a backend that it does not have.
    pub fn new_servers(&self, backend: &Name) -> Known<Option<NewServers>> {
        match self.backends.get(backend.as_str()) {
            Some((place, _)) => NewServers::read(&self.sections, &self.sections.all[*place]).map(Some),
            None => self.has_all_backends.clone().map(|()| None),
        }
    }

    fn backend(&self, name: &str) -> Known<Option<&Backend>> {
        let Some((place, backend)) = self.backends.get(name) else {
            return self.has_all_backends.clone().map(|()| None);
        };
        let backend = backend.get_or_init(|| Backend::read(&self.sections, &self.sections.all[*place]));
        backend.as_ref().map(Some).map_err(Clone::clone)
    }

    /// `None` for a server that it does not have.
    pub fn server(&self, id: &ServerId) -> Known<Option<&ServerLine>> {
        self.backend(id.backend.as_str())?.map_or(Ok(None), |backend| backend.server(id.name.as_str()))
    }

    /// The servers that it has, or may have, as far as their names are known.
    pub fn servers(&self) -> impl Iterator<Item = (ServerId, &ServerLine)> {
        let backends = self.backends.keys().filter_map(|name| Some((name, self.backend(name).ok()??)));
        backends.flat_map(|(name, backend)| {
            backend.servers().filter_map(|(server, line)| Some((ServerId::new(name, &server).ok()?, line)))
        })
    }

    pub fn count_servers(&self, backend: &Name) -> Known<usize> {
        let backend = self.backend(backend.as_str())?;
        backend.map_or(Ok(0), |backend| backend.is_whole.clone().map(|()| backend.servers().count()))
    }

    /// `None` for a backend that it does not have.
    pub fn state_source(&self, backend: &str) -> Known<Option<StateSource>> {
        let Some((place, _)) = self.backends.get(backend) else {
            return self.has_all_backends.clone().map(|()| None);
        };
        let value = |keyword| -> Known<Option<&str>> {
            let line = self.sections.inherited(&self.sections.all[*place], &[keyword])?.last();
            line.map(|line| line.word(1)).transpose()
        };
        let file = match value("load-server-state-from-file")? {
            None | Some("none") => return Ok(Some(StateSource::Nowhere)),
            Some("global") => self.setting("server-state-file")?,
            Some("local") => {
                let name =
                    value("server-state-file-name")?.filter(|it| !matches!(*it, "" | "use-backend-name"));
                name.or(Some(backend))
            }
            Some(other) => return Err(Unknown::Value(other.into())),
        };
        let Some(file) = file else { return Ok(Some(StateSource::Unnamed)) };
        let base = if file.starts_with('/') { None } else { self.setting("server-state-base")? };
        Ok(Some(StateSource::File(Path::new(base.unwrap_or_default()).join(file))))
    }

    /// The files that backends are certain to load their state from, each with those backends.
    pub fn state_files(&self) -> BTreeMap<PathBuf, Vec<&str>> {
        let mut files = BTreeMap::<_, Vec<&str>>::new();
        for backend in self.backends.keys() {
            if let Ok(Some(StateSource::File(path))) = self.state_source(backend) {
                files.entry(path).or_default().push(backend);
            }
        }
        files
    }

    pub fn stickiness(&self, backend: &Name) -> Known<Stickiness> {
        let section = self.backends.get(backend.as_str()).map(|(place, _)| &self.sections.all[*place]);
        section.map_or(Ok(Stickiness::default()), |section| Stickiness::read(&self.sections, section))
    }

    /// Whether no client can ever get a second server over one connection.
    pub fn is_tcp_only(&self) -> bool {
        self.directives(&["mode"]).all(|line| matches!(line.word(1), Ok("tcp" | "log")))
    }

    /// The paths at which HAProxy may open the map, ACL or certificate of this name. `default-path` moves relative
    /// names. Each path is absolute, or starts from HAProxy's working folder.
    pub fn paths_of(&self, name: &str) -> Known<BTreeSet<PathBuf>> {
        if name.starts_with('/') || self.sections.global("default-path")?.is_none() {
            return Ok([name.into()].into());
        }
        let mut lines = Vec::from_iter(self.directives(&[]));
        let names_it = |line: &Directive| line.words.iter().any(|word| word.contains(name));
        // No line names a file that a crt-list or a folder brings in, or one under `crt-base`.
        match lines.iter().any(names_it) {
            true => lines.retain(names_it),
            false => lines
                .retain(|line| line.words[0] == "bind" && line.words.iter().any(|word| word.contains("crt"))),
        }
        // Some lines, such as `use_backend`, are evaluated only when HAProxy is back in its working folder.
        let late = lines.iter().any(|line| line.words[0] != "bind").then(|| Ok(PathBuf::new()));
        lines
            .iter()
            .map(|line| line.folder.clone())
            .chain(late)
            .map(|folder| Ok(folder?.join(name)))
            .collect()
    }

    /// The lines of any section that begin with one of `keywords`, or all if there are none.
    pub(super) fn directives(&self, keywords: &[&str]) -> impl Iterator<Item = Directive<'_>> {
        self.sections.all.iter().flat_map(|section| self.sections.directives(section, keywords, None))
    }
}

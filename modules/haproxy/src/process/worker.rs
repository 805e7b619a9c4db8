//! One current HAProxy process, with what this host shows of it. Each part is looked up when it is first needed.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files::Files;
use super::{Running, master_socket};
use crate::config::{Configuration, Known, Unknown};
use crate::reply::Info;
use crate::{Client, Fault};

pub struct Worker {
    /// From when it was first seen.
    pub info: Info,
    /// `None` if it is on another host, or cannot be told from here.
    pub running: Option<Running>,
    client: Client,
    /// With the socket's level, if that is below admin.
    master: OnceCell<Option<(Client, Option<&'static str>)>>,
    files: OnceCell<Known<Files>>,
}

impl Worker {
    pub(crate) fn find(client: &Client, info: &Info) -> Result<Self, Fault> {
        let running = Running::find(client, info.pid)?;
        Ok(Worker {
            info: info.clone(),
            running,
            client: client.clone(),
            master: OnceCell::new(),
            files: OnceCell::new(),
        })
    }

    /// Its master's socket, if it has one that can be reached from here and that lists the workers.
    pub(crate) fn master(&self) -> Result<Option<&Client>, Fault> {
        Ok(self.find_master()?.filter(|(_, level)| *level != Some("user")).map(|(client, _)| client))
    }

    /// The same, if it takes changes too.
    pub(crate) fn admin_master(&self) -> Result<Option<&Client>, Fault> {
        Ok(self.find_master()?.filter(|(_, level)| level.is_none()).map(|(client, _)| client))
    }

    fn find_master(&self) -> Result<Option<&(Client, Option<&'static str>)>, Fault> {
        if self.master.get().is_none() {
            let found = match &self.running {
                Some(running) => running.master_socket()?.map(Client::new),
                None => master_socket::by_asking(&self.client, &self.info)?,
            };
            let found = found.map(|client| client.lower_level().map(|level| (client, level))).transpose()?;
            self.master.get_or_init(|| found);
        }
        Ok(self.master.get().and_then(Option::as_ref))
    }

    /// What the process runs with. Unknown if its files have changed since it read them.
    pub fn configuration(&self) -> Known<&Configuration> {
        let files = self.files()?;
        files.are_unchanged.clone().map(|()| &files.configuration)
    }

    /// What its files say now, which the next reload reads.
    pub fn next_configuration(&self) -> Known<&Configuration> {
        self.files().map(|files| &files.configuration)
    }

    fn files(&self) -> Known<&Files> {
        let read = || Files::read(self.running.as_ref().ok_or(Unknown::ProcessHidden)?, &self.info.version);
        self.files.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// How to reach from here a map, an ACL or a certificate that the configuration calls so.
    pub fn find_file(&self, name: &str) -> Known<PathBuf> {
        // A configuration that cannot be read is taken to have no `default-path`.
        let paths = self.next_configuration().map_or(Ok([name.into()].into()), |it| it.paths_of(name))?;
        let places = paths.into_iter().map(|path| self.path(&path).ok_or(Unknown::OutOfReach(path)));
        let mut places = places.collect::<Known<Vec<_>>>()?;
        if places.len() > 1 {
            let mut seen = BTreeSet::new();
            places.retain(|place| place.metadata().is_ok_and(|file| seen.insert((file.dev(), file.ino()))));
        }
        places.pop().filter(|_| places.is_empty()).ok_or_else(|| Unknown::Folder(name.into()))
    }

    /// How to reach from here what HAProxy means by a path.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        self.running.as_ref()?.path(path)
    }
}

//! All the current processes of an HAProxy, locked against other tasks and followed through reloads.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_sys::lock::Lock;

use super::{Obstacle, Place};
use crate::config::Configuration;
use crate::lock::{Locked, Purpose};
use crate::reply::{self, Info};
use crate::runtime::{MASTER_PATIENCE, MAX_COMMAND_BYTES, if_answered};
use crate::{Address, Cause, Client, Command, Fault, Session, Worker, first_contact, patiently};

/// Every fork of a play may be waiting for its turn.
const TURN: Duration = Duration::from_secs(120);
const MAX_ATTEMPTS: usize = 8;
const DEFAULT_BUFFER_BYTES: usize = 16_384;
const DEFAULT_RESERVE_BYTES: usize = 1024;
const SPARE_BUFFER_BYTES: usize = DEFAULT_BUFFER_BYTES - MAX_COMMAND_BYTES;

pub struct Processes {
    /// `None` before HAProxy's first start, when there are only files.
    session: Option<Session>,
    /// In the order of the clients.
    workers: Vec<Rc<Worker>>,
    no_configuration: Configuration,
    _locks: (Option<Locked>, Lock),
}

impl Processes {
    /// Until it is dropped, no task on this machine reloads this HAProxy, or changes a file that any has loaded.
    pub fn lock(session: Option<&Session>) -> Result<Self> {
        let against_reloads = |session: &Session| {
            session.require_admin()?;
            session.locks()?.acquire_within(Purpose::Reload, TURN)
        };
        // Two HAProxies may load one file, so all files share one lock. It is taken second, so that waiting for one
        // HAProxy's reload does not block tasks on the others.
        let locks = (session.map(against_reloads).transpose()?, Lock::acquire_within("haproxy-files", TURN)?);
        let mut processes = Processes {
            session: session.cloned(),
            workers: Vec::new(),
            no_configuration: Configuration::empty(),
            _locks: locks,
        };
        processes.find_workers(first_contact(|| processes.infos())?)?;
        Ok(processes)
    }

    pub fn clients(&self) -> &[Client] {
        self.session.as_ref().map_or(&[], Session::clients)
    }

    pub fn info(&self, process: usize) -> &Info {
        &self.workers[process].info
    }

    /// As the next reload would read it. Empty if it cannot be read.
    pub fn configuration(&self) -> &Configuration {
        self.workers
            .first()
            .and_then(|worker| worker.next_configuration().ok())
            .unwrap_or(&self.no_configuration)
    }

    /// Makes an attempt, and another whenever a reload came in between or had begun by its end.
    pub fn despite_reloads<T>(&mut self, attempt: &mut dyn FnMut(&Self) -> Result<T>) -> Result<T> {
        for left in (0..MAX_ATTEMPTS).rev() {
            let outcome = attempt(self);
            let is_transient = |error: &anyhow::Error| error.downcast_ref().is_some_and(Fault::is_transient);
            match self.follow_reload() {
                Ok(false) if left == 0 || !outcome.as_ref().is_err_and(is_transient) => return outcome,
                Ok(_) => {}
                Err(error) => return outcome.and(Err(error)),
            }
        }
        bail!("HAProxy reloaded {MAX_ATTEMPTS} times during the task. Run it again")
    }

    /// Says whether other processes have taken over.
    fn follow_reload(&mut self) -> Result<bool> {
        // A master that is reading the files says nothing until their process runs.
        let old_workers = if_answered(patiently(MASTER_PATIENCE, || self.old_workers()))?.unwrap_or_default();
        let infos = patiently(MASTER_PATIENCE, || {
            let infos = self.infos()?;
            match infos.iter().position(|info| old_workers.contains(&info.pid)) {
                Some(old) => Err(self.clients()[old].fault(Cause::Stopping)),
                None => Ok(infos),
            }
        })?;
        let is_same =
            infos.iter().zip(&self.workers).all(|(now, before)| now.is_same_process_as(&before.info));
        if !is_same {
            self.find_workers(infos)?;
        }
        Ok(!is_same)
    }

    /// Of the masters that are given or can be found.
    fn old_workers(&self) -> Result<Vec<u32>, Fault> {
        let mut masters = Vec::from_iter(self.session.iter().flat_map(Session::given_masters));
        if masters.is_empty() {
            for worker in &self.workers {
                masters.extend(worker.master()?);
            }
        }
        let mut old = Vec::new();
        for master in masters {
            let workers = master.query(Command::new("show proc"), reply::workers)?;
            // After a failed reload, 2.2 calls the worker that still serves old.
            old.extend(workers.old.iter().filter(|_| !workers.current.is_empty()));
        }
        Ok(old)
    }

    fn infos(&self) -> Result<Vec<Info>, Fault> {
        let info = |client: &Client| match client.info()? {
            info if info.stopping => Err(client.fault(Cause::Stopping)),
            info => Ok(info),
        };
        self.clients().iter().map(info).collect()
    }

    fn find_workers(&mut self, infos: Vec<Info>) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let is_first = |(place, info): &(usize, &Info)| infos[..*place].iter().all(|it| it.pid != info.pid);
        let reached = infos.iter().enumerate().filter(is_first).count();
        let configured = infos.iter().map(|info| info.processes).max().unwrap_or(1);
        ensure!(reached >= configured, Obstacle::UnreachedProcesses { configured, reached });
        let workers = infos.iter().enumerate().map(|(place, info)| session.worker(place, info));
        self.workers = workers.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Adds a payload of short lines, unless it would overflow HAProxy's buffer.
    pub fn fit(&self, command: Command, payload: &str) -> Result<Command> {
        let mut room = self.buffer().saturating_sub(SPARE_BUFFER_BYTES);
        // A larger buffer counts only if the processes were started with it.
        if self.workers.iter().any(|worker| worker.configuration().is_err()) {
            room = room.min(MAX_COMMAND_BYTES);
        }
        let command = command.unlimited_payload(payload.lines())?;
        let size = command.size();
        ensure!(
            size <= room,
            Obstacle::NeedsReload(format!(
                "`{command}` is {size} bytes, and HAProxy's tune.bufsize takes {room}"
            ))
        );
        Ok(command)
    }

    /// The longest line. HAProxy 2 may never answer one that reaches into the buffer's reserve.
    pub fn room(&self) -> usize {
        let reserve = self.size("tune.maxrewrite").unwrap_or(DEFAULT_RESERVE_BYTES);
        self.buffer().saturating_sub(reserve.saturating_add(SPARE_BUFFER_BYTES)).min(MAX_COMMAND_BYTES)
    }

    fn buffer(&self) -> usize {
        self.size("tune.bufsize").unwrap_or(DEFAULT_BUFFER_BYTES)
    }

    fn size(&self, keyword: &str) -> Option<usize> {
        self.configuration().size(keyword).ok()?
    }

    /// Whether this name leads to that file, through a link or another spelling.
    pub fn leads_to(&self, name: &str, place: &Place) -> bool {
        self.locate(name, None).is_ok_and(|other| other.changes_with(place))
    }

    /// The one file that all the processes would read under this name.
    pub fn locate(&self, name: &str, given: Option<&Path>) -> Result<Place> {
        let mut first: Option<Place> = None;
        for (client, worker) in self.clients().iter().zip(&self.workers) {
            // A name that starts with @ is an entry of a crt-store that was not found in the configuration.
            let view = worker.find_file(name).ok().filter(|_| !name.starts_with('@'));
            // HAProxy's process may be hidden from us, but a Unix socket shows that it runs on this machine.
            let is_near = worker.running.is_none()
                && name.starts_with('/')
                && matches!(client.address(), Address::Unix(_));
            let place = Place::find(name, given.or(is_near.then_some(name.as_ref())), view)?;
            ensure!(
                first.as_ref().is_none_or(|first| first.is_at(&place)),
                "the HAProxies behind these sockets each have a file of their own as {name}. Use a task for each"
            );
            first.get_or_insert(place);
        }
        first.map_or_else(
            || Place::find(name, given.or(name.starts_with('/').then_some(name.as_ref())), None),
            Ok,
        )
    }
}

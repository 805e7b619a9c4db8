//! All the current processes of an HAProxy, held still against other tasks and followed through reloads.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_sys::lock::Lock;

use super::{Obstacle, Place};
use crate::config::Configuration;
use crate::lock::{Held, Purpose};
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
    session: Session,
    /// In the order of the clients.
    workers: Vec<Rc<Worker>>,
    no_configuration: Configuration,
    _locks: (Held, Lock),
}

impl Processes {
    /// Until it is dropped, no task on this machine reloads this HAProxy, or changes a file that any has loaded.
    pub fn hold(session: &Session) -> Result<Self> {
        session.require_admin()?;
        // Two HAProxies may load one file. Its lock comes second, so that it is not held while a reload is awaited.
        let locks = (
            session.locks()?.acquire_within(Purpose::Reload, TURN)?,
            Lock::acquire_within("haproxy-files", TURN)?,
        );
        let mut processes = Processes {
            session: session.clone(),
            workers: Vec::new(),
            no_configuration: Configuration::empty(),
            _locks: locks,
        };
        processes.meet(first_contact(|| processes.infos())?)?;
        Ok(processes)
    }

    pub fn clients(&self) -> &[Client] {
        self.session.clients()
    }

    pub fn info(&self, process: usize) -> &Info {
        &self.workers[process].info
    }

    /// As the next reload would read it. Empty if it cannot be read.
    pub fn configuration(&self) -> &Configuration {
        self.workers[0].next_configuration().unwrap_or(&self.no_configuration)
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
            self.meet(infos)?;
        }
        Ok(!is_same)
    }

    /// Of the masters that are given or can be found.
    fn old_workers(&self) -> Result<Vec<u32>, Fault> {
        let mut masters = Vec::from_iter(self.session.given_masters());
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

    fn meet(&mut self, infos: Vec<Info>) -> Result<()> {
        let is_first = |(place, info): &(usize, &Info)| infos[..*place].iter().all(|it| it.pid != info.pid);
        let reached = infos.iter().enumerate().filter(is_first).count();
        let configured = infos.iter().map(|info| info.processes).max().unwrap_or(1);
        ensure!(reached >= configured, Obstacle::UnreachedProcesses { configured, reached });
        let workers = infos.iter().enumerate().map(|(place, info)| self.session.worker(place, info));
        self.workers = workers.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Refuses a payload of short lines that would overflow HAProxy's buffer.
    pub fn fit(&self, command: Command) -> Result<Command> {
        let room = self.buffer_without(SPARE_BUFFER_BYTES);
        ensure!(
            command.size() <= room,
            "`{command}` is {} bytes, and HAProxy's tune.bufsize takes {room}",
            command.size()
        );
        Ok(command)
    }

    /// The longest line. HAProxy 2 may never answer one that reaches into the buffer's reserve.
    pub fn room(&self) -> usize {
        let reserve = self.size("tune.maxrewrite").unwrap_or(DEFAULT_RESERVE_BYTES);
        self.buffer_without(reserve.saturating_add(SPARE_BUFFER_BYTES))
    }

    fn buffer_without(&self, spare: usize) -> usize {
        let buffer = self.size("tune.bufsize").unwrap_or(DEFAULT_BUFFER_BYTES);
        buffer.saturating_sub(spare).min(MAX_COMMAND_BYTES)
    }

    fn size(&self, keyword: &str) -> Option<usize> {
        self.configuration().size(keyword).ok()?
    }

    /// Those of `loaded` that are further names of this file, through a link or another spelling.
    pub fn aliases(&self, name: &str, place: &Place, loaded: &[String]) -> Vec<String> {
        let leads_there = |other: &str| self.locate(other, None).is_ok_and(|other| other.changes_with(place));
        loaded.iter().filter(|other| *other != name && leads_there(other)).cloned().collect()
    }

    /// The one file that all the processes would read under this name.
    pub fn locate(&self, name: &str, given: Option<&Path>) -> Result<Place> {
        let mut first: Option<Place> = None;
        for (client, worker) in self.clients().iter().zip(&self.workers) {
            // With @ it is an entry of a crt-store.
            let view = worker.find_file(name).ok().filter(|_| !name.starts_with('@'));
            // Its process may be hidden from us, but a socket that is a file is this machine's.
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
        Ok(first.expect("there is always a socket"))
    }
}

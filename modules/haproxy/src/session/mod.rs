//! A task's way to one HAProxy, or to several that it treats alike.
//!
//! It finds the sockets, the processes behind them, the locks and the state file once. Only a reload makes it
//! look for a process again.

mod sockets;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;

use crate::lock::Locks;
use crate::reply::{self, Info};
use crate::state_file::StateFile;
use crate::{Address, Client, Command, Fault, Snapshot, Worker, first_contact};

/// What the user has said of where HAProxy is. Without any socket, the usual places are searched.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub sockets: Option<Vec<Address>>,
    pub masters: Option<Vec<Address>>,
    /// HAProxy's `server-state-file`, if it is to be kept up to date.
    pub state_file: Option<PathBuf>,
}

/// Its clones share all that it has found.
#[derive(Clone)]
pub struct Session(Rc<Found>);

#[derive(Default)]
struct Found {
    clients: Vec<Client>,
    masters: Vec<Client>,
    given_state_file: Option<PathBuf>,
    state_file: OnceCell<StateFile>,
    is_admin: Cell<bool>,
    /// In the order of the clients.
    workers: RefCell<Vec<Option<Rc<Worker>>>>,
    names: OnceCell<(BTreeSet<String>, Locks)>,
}

impl Session {
    pub fn open(Access { sockets, masters, state_file }: Access) -> Result<Self> {
        let (clients, masters) = sockets::find(sockets, masters)?;
        Ok(Self::of(clients, masters, state_file))
    }

    pub(crate) fn of(clients: Vec<Client>, masters: Vec<Client>, given_state_file: Option<PathBuf>) -> Self {
        let workers = RefCell::new(vec![None; clients.len()]);
        Session(Rc::new(Found { clients, masters, given_state_file, workers, ..Found::default() }))
    }

    /// One for each current process. There is at least one.
    pub fn clients(&self) -> &[Client] {
        &self.0.clients
    }

    /// Those that the user has named. A [`Worker`] finds its own.
    pub(crate) fn given_masters(&self) -> &[Client] {
        &self.0.masters
    }

    pub(crate) fn require_admin(&self) -> Result<()> {
        if !self.0.is_admin.get() {
            self.clients().iter().try_for_each(Client::require_admin)?;
        }
        self.0.is_admin.set(true);
        Ok(())
    }

    /// The process that gave this `info` through the client at this place.
    pub fn worker(&self, place: usize, info: &Info) -> Result<Rc<Worker>, Fault> {
        let known = &mut self.0.workers.borrow_mut()[place];
        known.take_if(|worker| !info.is_same_process_as(&worker.info));
        match known {
            Some(worker) => Ok(worker.clone()),
            None => {
                Ok(known.insert(first_contact(|| Worker::find(&self.clients()[place], info))?.into()).clone())
            }
        }
    }

    pub(crate) fn state_file(&self) -> Result<Option<&StateFile>> {
        if let (None, Some(given)) = (self.0.state_file.get(), &self.0.given_state_file) {
            let found = StateFile::new(given)?;
            self.0.state_file.get_or_init(|| found);
        }
        Ok(self.0.state_file.get())
    }

    /// The stats sockets in the configuration, whichever of them the task uses.
    pub(crate) fn configured_sockets(&self) -> Result<&BTreeSet<String>, Fault> {
        self.names().map(|(sockets, _)| sockets)
    }

    pub(crate) fn locks(&self) -> Result<&Locks, Fault> {
        self.names().map(|(_, locks)| locks)
    }

    fn names(&self) -> Result<&(BTreeSet<String>, Locks), Fault> {
        if let Some(names) = self.0.names.get() {
            return Ok(names);
        }
        let (mut all, mut locks) = (BTreeSet::new(), Locks::default());
        for client in self.clients() {
            let replies =
                first_contact(|| client.exchange(&["show info", "show cli sockets"].map(Command::new)))?;
            let info = reply::info(&replies[0]).map_err(|reason| client.unreadable(reason))?;
            let sockets = reply::sockets(&replies[1]).map_err(|reason| client.unreadable(reason))?;
            locks.add(&info.node, &sockets, client.address());
            all.extend(sockets.iter().map(Address::canonical));
        }
        Ok(self.0.names.get_or_init(|| (all, locks)))
    }

    /// Waits for a reload that a task on this machine is making. Until it ends, what is read of a process is not
    /// what will stay.
    pub(crate) fn await_reload(&self) -> Result<(), Fault> {
        self.locks().map(Locks::await_reload)
    }

    /// One of each process, once no task is reloading it.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>, Fault> {
        self.snapshots_by(Snapshot::take)
    }

    pub(crate) fn snapshots_by(
        &self,
        take: fn(&Client) -> Result<Snapshot, Fault>,
    ) -> Result<Vec<Snapshot>, Fault> {
        self.await_reload()?;
        self.clients().iter().map(|client| first_contact(|| take(client))).collect()
    }
}

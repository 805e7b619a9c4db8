//! A task's access to one HAProxy, or to several that it treats alike.
//!
//! It finds the sockets, the processes behind them, the locks and the state file once. Only a reload makes it
//! look for a process again.

mod sockets;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::lock::Locks;
use crate::reply::{self, Info};
use crate::state_file::StateFile;
use crate::{Address, Cause, Client, Command, Fault, Snapshot, Worker, first_contact};

/// What the user has said of where HAProxy is. Without any socket, the usual places are searched.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub sockets: Option<Vec<Address>>,
    pub masters: Option<Vec<Address>>,
    pub state_file: StateFile,
}

/// Its clones share all that it has found.
#[derive(Clone)]
pub struct Session(Rc<Found>);

#[derive(Default)]
struct Found {
    clients: Vec<Client>,
    masters: Vec<Client>,
    state_file: StateFile,
    is_admin: Cell<bool>,
    is_pinned: Cell<bool>,
    /// In the order of the clients.
    workers: RefCell<Vec<Option<Rc<Worker>>>>,
    names: OnceCell<Names>,
}

/// What the processes say of themselves.
struct Names {
    first: Info,
    sockets: BTreeSet<String>,
    locks: Locks,
}

impl Session {
    /// Under `nbproc` it finds the processes that the given sockets leave out, where it can.
    pub fn open(access: Access) -> Result<Self> {
        let session = Self::open_as_given(access)?;
        let [client] = session.clients() else { return Ok(session) };
        let Names { first, sockets, .. } = session.names()?;
        if first.processes == 1 {
            return Ok(session);
        }
        let worker = session.worker(0, first)?;
        let master = session
            .given_masters()
            .first()
            .map_or_else(|| first_contact(|| worker.admin_master()), |it| Ok(Some(it)))?;
        let clients = sockets::of_each_process(client, master, sockets, first.processes)?;
        Ok(Self::of(clients, session.given_masters().into(), session.state_file().clone()))
    }

    /// It asks nothing of a stats socket yet.
    pub fn open_as_given(Access { sockets, masters, state_file }: Access) -> Result<Self> {
        let (clients, masters) = sockets::find(sockets, masters)?;
        Ok(Self::of(clients, masters, state_file))
    }

    pub(crate) fn of(clients: Vec<Client>, masters: Vec<Client>, state_file: StateFile) -> Self {
        let workers = RefCell::new(vec![None; clients.len()]);
        Session(Rc::new(Found { clients, masters, state_file, workers, ..Found::default() }))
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

    /// The process that gave this `info` through the client with this index.
    pub fn worker(&self, place: usize, info: &Info) -> Result<Rc<Worker>, Fault> {
        let known = &mut self.0.workers.borrow_mut()[place];
        let is_replaced = known.as_ref().is_some_and(|worker| !info.is_same_process_as(&worker.info));
        if is_replaced && self.0.is_pinned.get() {
            return Err(self.clients()[place].fault(Cause::Replaced));
        }
        known.take_if(|_| is_replaced);
        match known {
            Some(worker) => Ok(worker.clone()),
            None => {
                Ok(known.insert(first_contact(|| Worker::find(&self.clients()[place], info))?.into()).clone())
            }
        }
    }

    /// While it is pinned, work ends with a fault at a reload, and does not go on in the new process.
    pub(crate) fn pin(&self, is_pinned: bool) {
        self.0.is_pinned.set(is_pinned);
    }

    /// The same processes, for changes that are not to outlast a reload.
    pub(crate) fn without_state_file(&self) -> Self {
        let Found { clients, masters, is_admin, is_pinned, workers, .. } = &*self.0;
        Session(Rc::new(Found {
            clients: clients.clone(),
            masters: masters.clone(),
            is_admin: is_admin.clone(),
            is_pinned: is_pinned.clone(),
            workers: workers.clone(),
            state_file: StateFile::None,
            names: OnceCell::new(),
        }))
    }

    pub(crate) fn state_file(&self) -> &StateFile {
        &self.0.state_file
    }

    /// The stats sockets in the configuration, whichever of them the task uses.
    pub(crate) fn configured_sockets(&self) -> Result<&BTreeSet<String>, Fault> {
        self.names().map(|names| &names.sockets)
    }

    pub(crate) fn locks(&self) -> Result<&Locks, Fault> {
        self.names().map(|names| &names.locks)
    }

    fn names(&self) -> Result<&Names, Fault> {
        if let Some(names) = self.0.names.get() {
            return Ok(names);
        }
        let (mut first, mut all, mut locks) = (None, BTreeSet::new(), Locks::default());
        for client in self.clients() {
            let replies =
                first_contact(|| client.exchange(&["show info", "show cli sockets"].map(Command::new)))?;
            let info = reply::info(&replies[0]).map_err(|reason| client.unreadable(reason))?;
            let sockets = reply::sockets(&replies[1]).map_err(|reason| client.unreadable(reason))?;
            locks.add(&info.node, &sockets, client.address());
            all.extend(sockets.iter().map(Address::canonical));
            first.get_or_insert(info);
        }
        Ok(self.0.names.get_or_init(|| Names {
            first: first.expect("there is always a client"),
            sockets: all,
            locks,
        }))
    }

    /// Waits for a reload that a task on this machine is making. Until it ends, what is read of a process is not
    /// what will stay.
    pub(crate) fn await_reload(&self) -> Result<(), Fault> {
        const TIMEOUT: Duration = Duration::from_secs(120);
        match self.locks()?.await_reload(TIMEOUT) {
            true => Ok(()),
            false => Err(self.clients()[0].fault(Cause::Busy(TIMEOUT))),
        }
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

//! An HAProxy's master: finding it, telling it to reload, and learning how that went.

use std::cell::{Cell, RefCell};
use std::iter::repeat_n;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use sluice_sys::process::Process;
use sluice_sys::wait::Deadline;

use super::sockets::successors;
use super::validation::complaints;
use crate::lock::{Locked, Locks, Purpose};
use crate::reply::{self, Workers};
use crate::runtime::{MASTER_PATIENCE, PATIENCE, TRIES_FOR_CERTAINTY, if_answered};
use crate::{
    Access, Cause, Client, Command, Fault, Refusal, Running, Session, StateFile, Worker, first_contact,
    patiently,
};

const RELOAD: Signal = Signal::SIGUSR2;
/// A master that stays idle this long after the signal, without a new worker, has failed to reload.
const FAILED_AFTER_IDLE: Duration = Duration::from_secs(1);
/// With a `program`, HAProxy 2.6 never answers a connection that came while it restarted.
const FIRST_ANSWER: Duration = Duration::from_millis(100);

const SILENT_FAILURE: &str =
    "The reason is in HAProxy's log; only the master socket of 2.7 or later tells it.";

pub struct Instance {
    control: Control,
    pub(super) session: Session,
    /// The first of the workers that the reload will replace.
    pub worker: Rc<Worker>,
    /// The locks that keep another task from reloading, which would replace the processes found here.
    turn: Cell<Option<[Locked; 2]>>,
}

enum Control {
    Socket(Client),
    /// A master without a socket, and its workers' stats sockets, which a reload may move.
    Signal(Process, RefCell<Vec<Client>>),
}

impl Instance {
    /// `patience` is how long to wait for other tasks' reloads of this HAProxy. Only the first master counts.
    pub fn find(Access { sockets, masters, state_file }: Access, patience: Duration) -> Result<Self> {
        let master = masters.into_iter().flatten().next().map(Client::new);
        // A master cannot be asked for its lock names while it reloads, so a reloading task also locks its address.
        Locks::of_addresses(master.iter().map(Client::address)).await_turn(patience);
        let stats = (sockets.is_some() || master.is_none())
            .then(|| Session::open_as_given(Access { sockets, ..Access::default() }));
        let stats = stats.transpose()?;
        let open = || -> Result<Session> {
            let clients = match &stats {
                Some(stats) => stats.clients().into(),
                None => serving(master.as_ref().expect("without a master there are stats sockets"))?,
            };
            Ok(Session::of(clients, Vec::new(), state_file.clone()))
        };
        let turn = open()?.locks()?.acquire_within(Purpose::Turn, patience)?;
        // The task that had the turn before may have replaced the workers.
        let session = open()?;
        let clients = session.clients();
        let infos =
            clients.iter().map(|client| first_contact(|| client.info())).collect::<Result<Vec<_>, _>>()?;
        let worker = session.worker(0, &infos[0])?;
        let master = match master {
            None => if_answered(first_contact(|| worker.admin_master()))?.flatten().cloned(),
            given => given,
        };
        let by_address = Locks::of_addresses(master.iter().map(Client::address));
        let turn = Cell::new(Some([turn, by_address.acquire_within(Purpose::Turn, patience)?]));
        let control = match master {
            Some(master) => {
                master.require_admin()?;
                let Workers { current, old, .. } = processes(&master)?;
                let is_its = infos.iter().all(|info| current.contains(&info.pid) || old.contains(&info.pid));
                ensure!(is_its, master.fault(Cause::OtherMaster));
                Control::Socket(master)
            }
            None => {
                let master = worker.running.as_ref().filter(|it| it.worker.master != it.worker.pid);
                let master = master.and_then(Running::master).ok_or(Refusal::NoMaster)?;
                let processes = infos[0].processes;
                ensure!(
                    processes == clients.len(),
                    "HAProxy runs {processes} process(es) and has no master socket, so it takes one socket for each"
                );
                session.require_admin()?;
                successors(&session, &worker)?;
                Control::Signal(master, RefCell::new(clients.into()))
            }
        };
        Ok(Instance { control, session, worker, turn })
    }

    pub(super) fn end_turn(&self) {
        self.turn.take();
    }

    /// Whether its master is seen to be gone, as it is once a new worker has died.
    pub(super) fn has_ended(&self) -> bool {
        self.worker
            .running
            .as_ref()
            .is_some_and(|it| it.master().and_then(|master| master.started()).is_none())
    }

    fn is_serving(&self) -> bool {
        let serves = |worker: &Client| first_contact(|| worker.info()).map(|info| !info.stopping);
        self.workers().and_then(|workers| all(&workers, serves)).unwrap_or(false)
    }

    /// Of whichever processes are current, without the state file.
    pub fn session(&self) -> Result<Session> {
        match &self.control {
            Control::Socket(master) => Session::open(Access {
                masters: Some(vec![master.address().clone()]),
                sockets: None,
                state_file: StateFile::None,
            }),
            Control::Signal(_, clients) => {
                Ok(Session::of(clients.borrow().clone(), Vec::new(), StateFile::None))
            }
        }
    }

    /// The processes that serve now.
    pub(super) fn workers(&self) -> Result<Vec<Client>, Fault> {
        match &self.control {
            Control::Socket(master) => serving(master),
            Control::Signal(_, clients) => Ok(clients.borrow().clone()),
        }
    }

    /// The workers that are not among `current`, by the ids that HAProxy knows them by.
    pub fn old_workers(&self, current: &[u32]) -> Result<Vec<u32>, Fault> {
        match &self.control {
            Control::Socket(master) => Ok(processes(master)?.old),
            Control::Signal(master, _) => Ok(children(master).filter(|pid| !current.contains(pid)).collect()),
        }
    }

    /// Until an old worker has acted on its signal, it takes clients and commands too, and a change sent to it is lost.
    pub(super) fn await_handover(&self, old: &[Client], old_pids: &[u32]) -> Result<()> {
        let has_moved =
            |client| matches!(&self.control, Control::Signal(_, now) if !now.borrow().contains(client));
        let has_handed_over = |client| match Client::info(client) {
            Err(Fault { cause: Cause::Stale | Cause::Missing, .. }) if has_moved(client) => Ok(true),
            Err(Fault { cause: Cause::WorkerGone, .. }) => Ok(true),
            info => Ok(if_answered(info)?.is_some_and(|info| info.stopping || !old_pids.contains(&info.pid))),
        };

        let tries = if matches!(self.control, Control::Signal(..)) { TRIES_FOR_CERTAINTY } else { 1 };
        let have_handed_over = || {
            // 3.0's master can hang on a question for a worker that has just ended.
            if let Control::Socket(master) = &self.control
                && let Workers { current, old, .. } = processes(master)?
                && !current.iter().chain(&old).any(|pid| old_pids.contains(pid))
            {
                return Ok(true);
            }
            all(old.iter().flat_map(|client| repeat_n(client, tries)), has_handed_over)
        };
        ensure!(
            Deadline::after(PATIENCE).until(have_handed_over)?,
            "HAProxy has reloaded, but after {PATIENCE:?} the old worker has not stopped taking clients. \
             Run the task again to restore added servers and stick tables"
        );
        Ok(())
    }

    /// Gives the new workers, once they answer.
    pub(super) fn reload(
        &self,
        old: &[u32],
        deadline: &Deadline,
        may_have_reloaded: &mut bool,
    ) -> Result<Vec<Client>> {
        let verdict = match &self.control {
            Control::Socket(master) => by_command(master, || self.has_ended(), deadline, may_have_reloaded)?,
            Control::Signal(master, clients) => {
                let next = successors(&self.session, &self.worker)?;
                let verdict =
                    by_signal(master, &next, self.session.clients(), old, deadline, may_have_reloaded)?;
                if let Some(Ok(_)) = verdict {
                    clients.replace(next);
                }
                verdict
            }
        };
        match verdict {
            Some(Ok(workers)) => Ok(workers),
            // On 2.2, a new worker that dies at once looks like one that never started, but takes the others with it.
            Some(Err(why)) if !self.is_serving() => {
                Deadline::after(MASTER_PATIENCE)
                    .until(|| anyhow::Ok(self.has_ended() || self.is_serving()))?;
                bail!("the reload failed, and the old worker has stopped taking clients:\n{why}")
            }
            Some(Err(why)) => {
                *may_have_reloaded = false;
                bail!("the reload failed, and the old configuration is still in use:\n{why}")
            }
            None => bail!(
                "no new worker has answered within {:?} of the reload. If one still starts, it lacks the state that \
                 only this task could give it. See HAProxy's log",
                deadline.budget()
            ),
        }
    }
}

/// The new workers or the reason why there are none. `None` while neither is known.
type Verdict = Option<Result<Vec<Client>, String>>;

fn processes(master: &Client) -> Result<Workers, Fault> {
    patiently(MASTER_PATIENCE, || master.query(Command::new("show proc"), reply::workers))
}

/// After a reload that failed, HAProxy 2.2 lists them as old.
fn serving(master: &Client) -> Result<Vec<Client>, Fault> {
    let Workers { current, old, .. } = processes(master)?;
    let is_failed = current.is_empty();
    let mut workers = Vec::from_iter(current.into_iter().map(|pid| master.worker(pid)));
    for worker in old.into_iter().filter(|_| is_failed).map(|pid| master.worker(pid)) {
        workers.extend(if_answered(worker.info())?.filter(|info| !info.stopping).map(|_| worker));
    }
    if workers.is_empty() { Err(master.fault(Cause::WorkerGone)) } else { Ok(workers) }
}

fn by_command(
    master: &Client,
    has_ended: impl Fn() -> bool,
    deadline: &Deadline,
    may_have_reloaded: &mut bool,
) -> Result<Verdict> {
    let (before, command) = (processes(master)?, Command::new("reload"));
    *may_have_reloaded = true;
    // Before 2.7 the master only hangs up.
    let said = match master.send_unframed(std::slice::from_ref(&command), deadline.remaining().max(PATIENCE))
    {
        Err(Fault { cause: Cause::Truncated, .. }) => Vec::new(),
        said => said?,
    };
    if let Some(log) = said.strip_prefix(b"Success=0\n") {
        return Ok(Some(Err(complaints(log.strip_prefix(b"--").unwrap_or(log)))));
    }
    let has_succeeded = said.starts_with(b"Success=1");
    if !has_succeeded && !said.trim_ascii().is_empty() {
        *may_have_reloaded = false;
        bail!(master.fault(Cause::refusal(&command, &said)));
    }
    let mut verdict = None;
    deadline.until(|| {
        ensure!(!has_ended(), "no new worker has started");
        let said =
            master.send_unframed(&[Command::new("show proc")], FIRST_ANSWER.max(deadline.elapsed() / 2));
        let parse = |said: Vec<u8>| match said.ends_with(b"\n\n") {
            true => reply::workers(&said).map_err(|reason| master.unreadable(reason)),
            false => Err(master.fault(Cause::Truncated)),
        };
        let now = match said.and_then(parse) {
            Err(fault) if fault.is_transient() || matches!(fault.cause, Cause::Silent(_)) => {
                return Ok(false);
            }
            now => {
                now.context("HAProxy was told to reload, and a new worker would lack the servers' state")?
            }
        };
        let is_new = |pid: &u32| !before.current.contains(pid) && !before.old.contains(pid);
        if !now.current.is_empty() && now.current.iter().all(is_new) {
            verdict = Some(Ok(now.current.iter().map(|pid| master.worker(*pid)).collect()));
        } else if now.reloads > before.reloads && !has_succeeded {
            verdict = Some(Err(SILENT_FAILURE.into()));
        }
        Ok(verdict.is_some())
    })?;
    Ok(verdict)
}

fn by_signal(
    master: &Process,
    clients: &[Client],
    old_clients: &[Client],
    old: &[u32],
    deadline: &Deadline,
    may_have_reloaded: &mut bool,
) -> Result<Verdict> {
    // While it starts, a master ignores the signal.
    let is_idle = || master.awaits_signal(RELOAD as i32);
    ensure!(
        deadline.until(|| anyhow::Ok(is_idle()))?,
        "HAProxy's master, process {}, stays busy, so nothing was reloaded. See HAProxy's log",
        master.pid
    );
    let before = Vec::from_iter(children(master).chain(old.iter().copied()));
    kill(Pid::from_raw(master.pid as i32), RELOAD)
        .with_context(|| format!("cannot signal HAProxy's master, process {}", master.pid))?;
    *may_have_reloaded = true;
    let (mut verdict, mut busy_at) = (None, deadline.elapsed());
    deadline.until(|| {
        ensure!(master.started().is_some(), "no new worker has started");
        let answers_anew = |client: &Client| {
            // Until the reload, another HAProxy may be listening at a new address.
            let is_ours = |pid| old_clients.contains(client) || children(master).any(|child| child == pid);
            Ok(if_answered(client.info())?
                .is_some_and(|info| !before.contains(&info.pid) && is_ours(info.pid)))
        };
        if all(clients, answers_anew)? {
            verdict = Some(Ok(clients.to_vec()));
        } else if !is_idle() || children(master).any(|pid| !before.contains(&pid)) {
            busy_at = deadline.elapsed();
        } else if deadline.elapsed() - busy_at > FAILED_AFTER_IDLE {
            verdict = Some(Err(SILENT_FAILURE.into()));
        }
        anyhow::Ok(verdict.is_some())
    })?;
    Ok(verdict)
}

fn all<'a>(
    clients: impl IntoIterator<Item = &'a Client>,
    test: impl Fn(&'a Client) -> Result<bool, Fault>,
) -> Result<bool, Fault> {
    clients.into_iter().try_fold(true, |so_far, client| Ok(so_far && test(client)?))
}

fn children(master: &Process) -> impl Iterator<Item = u32> {
    let family = Process::all(|name| name == master.name).into_iter();
    let workers =
        family.filter(|it| it.master == master.pid && it.pid != master.pid && it.started().is_some());
    workers.map(|worker| worker.own_pid)
}

//! What is to be done to a backend's servers, and the ways to observe and wait that each step uses.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use sluice_capacity::MinAvailable;
use sluice_sys::wait::{Clock, Deadline};

use super::refusals::{foresee_moves, require_no_namesake, require_possible, require_safe_moves};
use super::steps::{self, Steps};
use super::{Desired, Settings};
use crate::added::{self, Template};
use crate::lock::{Locked, Purpose};
use crate::notes::Notes;
use crate::ops::state::{self, End, Notice, State, Wait};
use crate::reply::Switch;
use crate::runtime::PATIENCE;
use crate::state_file::StateFiles;
use crate::{Admin, Client, Selection, Server, ServerId, Session, Snapshot, Worker, patiently};

/// Idle connections block deletion for a moment after a server enters MAINT. HAProxy 3 also takes a moment to move one.
pub const MOMENT: Duration = Duration::from_secs(5);

/// Filled in as the work goes, so that it is true after an error too.
#[derive(Default)]
pub struct Outcome {
    pub has_changed: bool,
    /// Whether it is certain that the servers which went had no session left.
    pub drained: bool,
    pub notices: Vec<Notice>,
}

pub struct Plan {
    pub(super) desired: Desired,
    pub(super) session: Session,
    /// The backend as it was found in each process, and what is to be done there.
    pub(super) processes: Vec<(Vec<Server>, Steps)>,
    /// For each process that has servers to add or to start.
    pub(super) templates: Vec<Option<Template>>,
    /// The first process.
    pub(super) worker: Rc<Worker>,
    pub(super) lock: Cell<Option<Locked>>,
    /// The floor as the user gave it, for the backends of tracking servers. `desired.floor` is a count for this
    /// backend.
    pub(super) given_floor: MinAvailable,
    pub(super) clock: &'static dyn Clock,
}

impl Plan {
    /// Changes nothing.
    pub fn new(
        session: &Session,
        mut desired: Desired,
        clock: &'static dyn Clock,
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        session.require_admin()?;
        session.pin(false);
        let lock = Cell::new(Some(session.locks()?.acquire(Purpose::Add)?));
        let snapshots = session.snapshots()?;
        let worker = session.worker(0, &snapshots[0].info)?;
        let (mut processes, mut templates) = (Vec::new(), Vec::new());
        let (floor, reached) = (desired.floor, session.clients().len());
        for (place, snapshot) in snapshots.into_iter().enumerate() {
            let worker = session.worker(place, &snapshot.info)?;
            let file = Notes::of(session, place, &worker)?;
            let notes = added::read_notes(&file, &snapshot.info)?;
            let declared = worker.next_configuration();
            let mut half_added =
                steps::half_added(&snapshot.servers, &notes, snapshot.info.uptime, declared.clone().ok());
            // A deleted server that a reload has brought back in maintenance only needs to be enabled.
            let deleted = crate::deleted::read(&file, &snapshot.info)?.into_iter();
            half_added.extend(deleted.filter(|it| it.is_out_of(&snapshot.servers)).map(|it| it.id));
            let steps = Steps::new(&snapshot.servers, &desired, &half_added)?;
            require_possible(&snapshot, &desired.backend, &steps)?;
            let template = (!steps.added.is_empty() || !steps.started.is_empty())
                .then(|| Template::new(declared, &desired.backend, &snapshot.info));
            let mut whole = with_inherited_keywords(&desired, &steps, template.as_ref())?;
            let mut steps = Steps::new(&snapshot.servers, &whole, &half_added)?;
            notices.extend(foresee_moves(&snapshot, &steps.moved, floor)?);
            if !desired.allows_unsafe_moves {
                require_safe_moves(&session.clients()[place], &worker, &snapshot, &steps.moved)?;
            }
            steps.resume_moves(&snapshot.servers, &desired, &notes);
            let (info, mut pool) = (snapshot.info, snapshot.servers);
            pool.retain(|server| server.id().backend == desired.backend);
            require_no_namesake(&pool, &desired)?;
            // Count from the pool before the change. Otherwise new servers would raise a percentage floor.
            desired.floor = steps::count_of(floor, &pool, &steps);
            whole.floor = desired.floor;
            let last = steps.check_floor(&pool, &whole)?;
            notices.extend(last.map(|last| Notice::LastServers(vec![last])));
            if info.processes > reached {
                notices.push(Notice::UnreachedProcesses { configured: info.processes, reached });
            }
            if steps.changes(&pool).next().is_some() {
                StateFiles::find(session.state_file(), &worker)?
                    .require_writable([desired.backend.as_str()])?;
            }
            processes.push((pool, steps));
            templates.push(template);
        }
        // A new process lacks the servers that were added, so no step may go on in it.
        session.pin(true);
        Ok(Plan {
            desired,
            session: session.clone(),
            processes,
            templates,
            worker,
            lock,
            given_floor: floor,
            clock,
        })
    }

    /// The backend as it was found.
    pub fn before(&self) -> &[Server] {
        &self.processes[0].0
    }

    /// Each server that is to change, with its settings before and after.
    pub fn changes(&self) -> Vec<(&ServerId, Option<Settings>, Option<Settings>)> {
        let changes = self.processes.iter().flat_map(|(pool, steps)| steps.changes(pool));
        let mut seen = BTreeSet::new();
        changes.filter(|(id, ..)| seen.insert(*id)).collect()
    }

    /// Of the servers that are to be present: those that somebody has taken out, and those that are seen to have
    /// other keywords.
    pub fn left_as_they_are(&self) -> (Vec<&ServerId>, Vec<&ServerId>) {
        let (pool, steps) = &self.processes[0];
        steps.left_as_they_are(pool, &self.desired)
    }

    /// Whether the next reload is seen to read the same servers.
    pub fn is_configured(&self) -> bool {
        self.worker.next_configuration().is_ok_and(|it| steps::are_declared(&self.desired, it))
    }

    /// The backend as it is now.
    pub fn observe(&self) -> Result<Vec<Server>> {
        self.pool(&self.session.clients()[0])
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (&Client, &[Server], &Steps)> {
        self.session
            .clients()
            .iter()
            .zip(&self.processes)
            .map(|(client, (pool, steps))| (client, &pool[..], steps))
    }

    pub(super) fn all(&self, of: impl Fn(&Steps) -> Vec<ServerId>) -> BTreeSet<ServerId> {
        self.processes.iter().flat_map(|(_, steps)| of(steps)).collect()
    }

    pub(super) fn moved(&self) -> BTreeSet<ServerId> {
        self.all(|steps| steps.moved.iter().map(|(id, _)| id.clone()).collect())
    }

    pub(super) fn present(&self) -> impl Iterator<Item = &ServerId> {
        self.desired.servers.iter().filter(|it| it.settings.is_some()).map(|it| &it.id)
    }

    pub(super) fn snapshot(&self, client: &Client) -> Result<Snapshot> {
        self.session.await_reload()?;
        let snapshot = patiently(PATIENCE, || Snapshot::take(client))?;
        self.session.worker(self.place_of(client), &snapshot.info)?;
        Ok(snapshot)
    }

    pub(super) fn place_of(&self, client: &Client) -> usize {
        self.session.clients().iter().position(|it| it == client).unwrap_or_default()
    }

    pub(super) fn pool(&self, client: &Client) -> Result<Vec<Server>> {
        Ok(self.pool_in(self.snapshot(client)?))
    }

    pub(super) fn pool_in(&self, Snapshot { mut servers, .. }: Snapshot) -> Vec<Server> {
        servers.retain(|server| server.id().backend == self.desired.backend);
        servers
    }

    pub(super) fn await_these(
        &self,
        mut ids: BTreeSet<ServerId>,
        deadline: &Deadline,
        outcome: &mut Outcome,
    ) -> Result<End> {
        if !ids.is_empty() {
            let is_in =
                |it: &Server| it.effective_admin() == Admin::Ready && it.state.check != Switch::Disabled;
            self.observe()?
                .iter()
                .filter(|server| !is_in(server))
                .for_each(|server| _ = ids.remove(server.id()));
        }
        let desired = state::Desired {
            wait: Wait::Healthy,
            timeout: deadline.remaining(),
            ..state::Desired::new(State::AtLeast(Admin::Ready))
        };
        self.converge_any(ids, desired, outcome)
    }

    pub(super) fn converge_any(
        &self,
        ids: BTreeSet<ServerId>,
        desired: state::Desired,
        outcome: &mut Outcome,
    ) -> Result<End> {
        if ids.is_empty() { Ok(End::Reached) } else { self.converge(ids, desired, outcome) }
    }

    pub(super) fn converge(
        &self,
        ids: BTreeSet<ServerId>,
        desired: state::Desired,
        outcome: &mut Outcome,
    ) -> Result<End> {
        self.converge_in(&self.session, ids, desired, outcome)
    }

    pub(super) fn converge_in(
        &self,
        session: &Session,
        ids: BTreeSet<ServerId>,
        desired: state::Desired,
        outcome: &mut Outcome,
    ) -> Result<End> {
        let notices = &mut outcome.notices;
        let plan = state::Plan::new(session, Selection::Exactly(ids), desired, self.clock, notices)?;
        let done = plan.apply(notices);
        outcome.has_changed |= !done.commands.is_empty();
        outcome.drained |= done.drained;
        done.end
    }
}

fn with_inherited_keywords(desired: &Desired, steps: &Steps, template: Option<&Template>) -> Result<Desired> {
    let (mut whole, new) =
        (desired.clone(), HashSet::<&ServerId>::from_iter(steps.added.iter().map(|it| &it.0)));
    for wanted in whole.servers.iter_mut().filter(|wanted| new.contains(&wanted.id)) {
        if let Some((settings, template)) = wanted.settings.as_mut().zip(template) {
            settings.keywords = template.keywords(&wanted.id.name, &settings.keywords, desired.inherits)?;
        }
    }
    Ok(whole)
}

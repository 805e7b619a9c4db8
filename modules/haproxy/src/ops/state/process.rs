//! One current HAProxy process and the task's servers in it, followed across reloads.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_sys::wait::Clock;

use super::hazards::Hazards;
use super::member::Member;
use super::proof::Leader;
use super::{Desired, Leftovers, Wait};
use crate::reply::{self, Info, Stat};
use crate::runtime::{Tracking, stat_commands, stick_tables};
use crate::state_file::StateFiles;
use crate::{Admin, Client, Command, Fault, Selection, Server, ServerId, Session, Snapshot, Worker};

/// `show sess` is costly on a busy balancer, so it gets a small share of the time.
const LISTING_SHARE: u32 = 50;
const LISTING_PAUSE: Duration = Duration::from_millis(200);
/// The bounds of what a check's interval is taken for where the configuration cannot be read.
const GUESSED_INTERVAL: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));

const LONGEST_GRACE: Duration = Duration::from_secs(300);

pub struct Process {
    session: Session,
    /// Its index among the session's clients.
    place: usize,
    pub info: Info,
    pub members: BTreeMap<ServerId, Member>,
    pub reloads: u32,
    /// Members by address from before a reload, which DNS may yet put into some slot.
    pub unplaced: Vec<Server>,
    next_listing: Option<Instant>,
    /// The reload whose grace has been waited for.
    past_grace: Option<u32>,
    state_files: OnceCell<StateFiles>,
}

impl Process {
    pub fn new(
        session: &Session,
        place: usize,
        snapshot: &Snapshot,
        selection: &Selection,
        desired: &Desired,
    ) -> Result<Self, Fault> {
        Ok(Process {
            members: members(snapshot, &*session.worker(place, &snapshot.info)?, selection, desired),
            session: session.clone(),
            place,
            info: snapshot.info.clone(),
            reloads: 0,
            unplaced: Vec::new(),
            next_listing: None,
            past_grace: None,
            state_files: OnceCell::new(),
        })
    }

    /// Those of the process as it is now.
    pub fn state_files(&self) -> Result<&StateFiles> {
        if let Some(files) = self.state_files.get() {
            return Ok(files);
        }
        StateFiles::find(self.session.state_file(), &*self.worker()?)
            .map(|files| self.state_files.get_or_init(|| files))
    }

    pub fn client(&self) -> &Client {
        &self.session.clients()[self.place]
    }

    pub fn worker(&self) -> Result<Rc<Worker>, Fault> {
        self.session.worker(self.place, &self.info)
    }

    /// During a `grace` the old worker still answers on the stats socket, and a change sent to it is lost.
    pub fn await_grace_end(&mut self, clock: &dyn Clock) -> Result<(), Fault> {
        let worker = self.worker()?;
        if let Ok(Some(grace)) = worker.next_configuration().and_then(|it| it.grace())
            && self.past_grace.replace(self.reloads) != Some(self.reloads)
        {
            let left = (grace + Duration::from_secs(1)).saturating_sub(Duration::from_secs(self.info.uptime));
            clock.sleep(left.min(LONGEST_GRACE));
        }
        Ok(())
    }

    /// Follows each observation of these servers, which began at `time`.
    pub fn watch_checks(&mut self, ids: &[ServerId], desired: &Desired, time: Instant) -> Result<(), Fault> {
        let is_watching = |member: &Member| member.leader.is_some() || member.answer.is_some();
        if !ids.iter().filter_map(|id| self.members.get(id)).any(is_watching) {
            return Ok(());
        }
        let worker = self.worker()?;
        let (shortest, longest) = GUESSED_INTERVAL;
        let guess = if desired.wait == Wait::Healthy {
            (desired.timeout / 3).clamp(shortest, longest)
        } else {
            longest
        };
        // If the files have changed, the process may run with other intervals, so assume at least the guess.
        let least = if worker.configuration().is_ok() { Duration::ZERO } else { guess };
        let intervals = |id: &ServerId| match worker.next_configuration().and_then(|it| it.server(id)) {
            Ok(Some(line)) => {
                [&line.check_interval, &line.agent_interval].map(|it| it.clone().unwrap_or(guess).max(least))
            }
            _ => [guess; 2],
        };
        for id in ids {
            self.members.get_mut(id).into_iter().for_each(|member| member.watch_checks(time, intervals));
        }
        Ok(())
    }

    /// Reads these servers again, and those that track them; after a reload, all of them.
    pub fn observe(
        &mut self,
        ids: &[ServerId],
        selection: &Selection,
        desired: &Desired,
    ) -> Result<(), Fault> {
        let asked = ids
            .iter()
            .filter_map(|id| self.members.get(id))
            .flat_map(|member| member.with_followers().chain(member.leader.iter().map(|it| &it.server)));
        let asked: Vec<&Stat> = asked.map(|server| &server.stat).collect();
        let mut snapshot = Snapshot::of(self.client(), &asked)?;
        let answered: HashSet<&ServerId> = snapshot.servers.iter().map(Server::id).collect();
        if !snapshot.info.is_same_process_as(&self.info)
            || !self.unplaced.is_empty()
            || asked.iter().any(|stat| !answered.contains(&stat.id))
        {
            snapshot = Snapshot::take_servers(self.client())?;
        }
        let worker = self.session.worker(self.place, &snapshot.info)?;
        if snapshot.info.is_same_process_as(&self.info) {
            self.update(ids, &snapshot);
            if !self.unplaced.is_empty() {
                for (id, member) in members(&snapshot, &worker, selection, desired) {
                    self.members.entry(id).or_insert(member);
                }
            }
        } else {
            if matches!(selection, Selection::At(..)) && !desired.enables() {
                self.unplaced.extend(self.members.values().map(|member| member.server.clone()));
            }
            self.start_over(members(&snapshot, &worker, selection, desired), desired);
        }
        self.unplaced.retain(|was| {
            let mut pool = self
                .members
                .values()
                .map(|it| &it.server.state)
                .filter(|it| it.id.backend == was.id().backend);
            !pool.any(|now| now.ip() == was.state.ip())
        });
        self.info = snapshot.info;
        Ok(())
    }

    /// A server that is not in the snapshot was deleted at run time.
    fn update(&mut self, ids: &[ServerId], snapshot: &Snapshot) {
        let seen: HashMap<&ServerId, &Server> =
            snapshot.servers.iter().map(|server| (server.id(), server)).collect();
        let refresh = |server: &mut Server| seen.get(server.id()).map(|now| server.clone_from(now)).is_some();
        // A follower may be a member too, and what it inherits has changed with the server it tracks.
        let followers = ids.iter().filter_map(|id| self.members.get(id)).flat_map(|member| &member.followers);
        let followers: Vec<ServerId> = followers.map(|server| server.id().clone()).collect();
        for id in ids.iter().chain(&followers) {
            let Some(member) = self.members.get_mut(id) else { continue };
            member.followers.retain_mut(refresh);
            if let Some(leader) = &mut member.leader {
                refresh(&mut leader.server);
            }
            if !refresh(&mut member.server) {
                self.members.remove(id);
            }
        }
    }

    fn start_over(&mut self, mut members: BTreeMap<ServerId, Member>, desired: &Desired) {
        let is_awaited = desired.prove_health && desired.wait == Wait::Healthy;
        for (id, member) in &mut members {
            // A new process calls every server up until it has checked it.
            member.awaits_check |=
                self.members.get(id).is_some_and(|was| (was.awaits_check || is_awaited) && !was.is_back());
        }
        self.members = members;
        self.reloads += 1;
        self.state_files.take();
    }

    /// A member's sessions, if nothing else has happened to it. This costs HAProxy less than observing.
    pub fn sessions_if_unchanged(&self, id: &ServerId) -> Result<Option<u64>, Fault> {
        let member = self
            .members
            .get(id)
            .filter(|member| member.sticky_since().is_none() && member.hazards.tables.is_empty());
        let Some(was) = member.map(|member| &member.server.stat) else { return Ok(None) };
        let is_alike =
            |now: &&Stat| (&now.id, &now.status, now.total_sessions) == (id, &was.status, was.total_sessions);
        match self.client().query(stat_commands(&[was]).remove(0), reply::stat) {
            Err(fault) if fault.is_transient() => Ok(None),
            rows => Ok(rows?.iter().find(is_alike).map(|now| now.sessions)),
        }
    }

    /// Sends the sticky clients of members that are out elsewhere, each time that a session has come or gone.
    pub fn clear_stick_tables(&mut self) -> Result<()> {
        let client = self.client().clone();
        for member in self.members.values_mut().filter(|it| !it.is_cleared()) {
            for (table, id) in &member.hazards.tables {
                let server = member.with_followers().find(|server| server.id() == id);
                server.map_or(Ok(()), |server| stick_tables::clear(&client, table, server))?;
            }
            member.cleared_at = Some(member.session_counts());
        }
        Ok(())
    }

    /// Lets members go on to MAINT once only sticky clients keep them busy, unless that is known to cut those.
    pub fn release_sticky_members(&mut self, clock: &dyn Clock, leftovers: Leftovers) -> Result<(), Fault> {
        let now = clock.now();
        let may_go = |member: &Member| {
            member.hazards.maint_cuts.is_none()
                || (leftovers == Leftovers::Cut && member.hazards.tables.is_empty())
        };
        let any_sticky =
            self.members.values().any(|it| !it.released && may_go(it) && it.sticky_since().is_some());
        if !any_sticky || self.next_listing.is_some_and(|next| now < next) {
            return Ok(());
        }
        let mut oldest = HashMap::new();
        for session in self.client().query(Command::new("show sess"), reply::sessions)? {
            let age = oldest.entry(session.server).or_insert(session.age);
            *age = session.age.max(*age);
        }
        self.next_listing = Some(now + LISTING_PAUSE.max((clock.now() - now) * LISTING_SHARE));
        self.members
            .values_mut()
            .filter(|it| may_go(it))
            .for_each(|member| member.release_if_only_sticky(&oldest, now));
        Ok(())
    }
}

fn members(
    snapshot: &Snapshot,
    worker: &Worker,
    selection: &Selection,
    desired: &Desired,
) -> BTreeMap<ServerId, Member> {
    let tracking = Tracking::new(&snapshot.servers);
    let member = |server: &Server| {
        let followers = tracking.followers(server.id()).into_iter().cloned().collect();
        let mut member = Member::new(server.clone(), followers, desired);
        if desired.takes_out() {
            member.hazards = Hazards::of(
                member.with_followers(),
                worker.next_configuration(),
                worker.configuration().is_ok(),
            );
        }
        if member.awaits_check && desired.enables() && server.state.admin != Admin::Ready {
            member.leader = tracking.leader(server).and_then(Leader::new);
        }
        (server.id().clone(), member)
    };
    snapshot.servers.iter().filter(|server| selection.picks(server)).map(member).collect()
}

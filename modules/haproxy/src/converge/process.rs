//! One current HAProxy process and the task's servers in it, followed across reloads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use sluice_sys::wait::Clock;

use super::Desired;
use super::member::Member;
use crate::reply::{self, Info, Stat};
use crate::{Client, Command, Fault, Selection, Server, ServerId, Snapshot};

/// `show sess` is costly on a busy balancer, so it gets a small share of the time.
const LISTING_SHARE: u32 = 50;
const LISTING_PAUSE: Duration = Duration::from_millis(200);

pub struct Process {
    pub client: Client,
    pub info: Info,
    pub members: BTreeMap<ServerId, Member>,
    pub reloads: u32,
    next_listing: Option<Instant>,
}

impl Process {
    pub fn new(client: Client, snapshot: &Snapshot, selection: &Selection, desired: &Desired) -> Self {
        let members = members(snapshot, selection, desired);
        Process { client, info: snapshot.info.clone(), members, reloads: 0, next_listing: None }
    }

    /// Reads these servers again, and those that track them; after a reload, all of them.
    pub fn observe(
        &mut self,
        ids: &[ServerId],
        selection: &Selection,
        desired: &Desired,
    ) -> Result<(), Fault> {
        let asked = ids.iter().filter_map(|id| self.members.get(id)).flat_map(Member::with_followers);
        let asked: Vec<&Stat> = asked.map(|server| &server.stat).collect();
        let mut snapshot = Snapshot::of(&self.client, &asked)?;
        let answered: HashSet<&ServerId> = snapshot.servers.iter().map(Server::id).collect();
        if !snapshot.info.is_same_process_as(&self.info)
            || asked.iter().any(|stat| !answered.contains(&stat.id))
        {
            snapshot = Snapshot::take(&self.client)?;
        }
        if snapshot.info.is_same_process_as(&self.info) {
            self.update(ids, &snapshot);
        } else {
            self.start_over(members(&snapshot, selection, desired));
        }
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
            if !refresh(&mut member.server) {
                self.members.remove(id);
            }
        }
    }

    fn start_over(&mut self, mut members: BTreeMap<ServerId, Member>) {
        for (id, member) in &mut members {
            // A new process calls every server up until it has checked it.
            member.held |= self.members.get(id).is_some_and(|was| was.held && !was.server.is_healthy());
        }
        self.members = members;
        self.reloads += 1;
    }

    /// Lets members go on to MAINT once only sticky clients keep them busy.
    pub fn release_sticky_members(&mut self, clock: &dyn Clock) -> Result<(), Fault> {
        let now = clock.now();
        let any_sticky =
            self.members.values().any(|member| !member.released && member.sticky_since().is_some());
        if !any_sticky || self.next_listing.is_some_and(|next| now < next) {
            return Ok(());
        }
        let mut oldest = HashMap::new();
        for session in self.client.query(Command::new("show sess"), reply::sessions)? {
            let age = oldest.entry(session.server).or_insert(session.age);
            *age = session.age.max(*age);
        }
        self.next_listing = Some(now + LISTING_PAUSE.max((clock.now() - now) * LISTING_SHARE));
        self.members.values_mut().for_each(|member| member.release_if_only_sticky(&oldest, now));
        Ok(())
    }
}

fn members(snapshot: &Snapshot, selection: &Selection, desired: &Desired) -> BTreeMap<ServerId, Member> {
    let mut trackers = HashMap::<&ServerId, Vec<&Server>>::new();
    for server in &snapshot.servers {
        if let Some(tracked) = &server.stat.tracks {
            trackers.entry(tracked).or_default().push(server);
        }
    }
    let member = |server: &Server| {
        let (mut followers, mut leaders) = (Vec::new(), vec![server.id()]);
        // HAProxy refuses a loop of trackers; the bound is for a reply that lies.
        while let Some(leader) = leaders.pop().filter(|_| followers.len() < snapshot.servers.len()) {
            for follower in trackers.get(leader).into_iter().flatten() {
                leaders.push(follower.id());
                followers.push(Server::clone(follower));
            }
        }
        (server.id().clone(), Member::new(server.clone(), followers, desired))
    };
    snapshot.servers.iter().filter(|server| selection.has(server.id())).map(member).collect()
}

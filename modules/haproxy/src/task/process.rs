//! One current HAProxy process and the task's servers in it, followed across reloads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::goal::Goal;
use super::target::Target;
use crate::reply::{self, Info, Stat};
use crate::selection::Selection;
use crate::{Client, Fault, Server, ServerId, Snapshot};

/// `show sess` is costly on a busy balancer, so it gets a small share of the time.
const LISTING_SHARE: u32 = 50;
const LISTING_PAUSE: Duration = Duration::from_millis(200);

pub struct Process {
    pub client: Client,
    pub info: Info,
    pub targets: BTreeMap<ServerId, Target>,
    pub reloads: u32,
    next_listing: Instant,
}

impl Process {
    pub fn new(client: Client, snapshot: &Snapshot, selection: &Selection, goal: &Goal) -> Self {
        let targets = targets(snapshot, selection, goal);
        Process { client, info: snapshot.info.clone(), targets, reloads: 0, next_listing: Instant::now() }
    }

    /// Reads these servers again, and those that track them; after a reload, all of them.
    pub fn look(&mut self, ids: &[ServerId], selection: &Selection, goal: &Goal) -> Result<(), Fault> {
        let asked = ids.iter().filter_map(|id| self.targets.get(id)).flat_map(Target::with_followers);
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
            self.start_over(targets(&snapshot, selection, goal));
        }
        self.info = snapshot.info;
        Ok(())
    }

    /// A server that is not in the snapshot was deleted at run time.
    fn update(&mut self, ids: &[ServerId], snapshot: &Snapshot) {
        let seen: HashMap<&ServerId, &Server> =
            snapshot.servers.iter().map(|server| (server.id(), server)).collect();
        let refresh = |server: &mut Server| seen.get(server.id()).map(|now| server.clone_from(now)).is_some();
        // A follower may be a target too, and what it inherits has changed with the server it tracks.
        let followers = ids.iter().filter_map(|id| self.targets.get(id)).flat_map(|target| &target.followers);
        let followers: Vec<ServerId> = followers.map(|server| server.id().clone()).collect();
        for id in ids.iter().chain(&followers) {
            let Some(target) = self.targets.get_mut(id) else { continue };
            target.followers.retain_mut(refresh);
            if !refresh(&mut target.server) {
                self.targets.remove(id);
            }
        }
    }

    fn start_over(&mut self, mut targets: BTreeMap<ServerId, Target>) {
        for (id, target) in &mut targets {
            // A new process calls every server up until it has checked it.
            target.held |= self.targets.get(id).is_some_and(|was| was.held && !was.server.is_healthy());
        }
        self.targets = targets;
        self.reloads += 1;
    }

    /// Only MAINT stops sticky clients. It is as safe as it will get once the sessions from before
    /// the drain have ended.
    pub fn release_sticky_targets(&mut self) -> Result<(), Fault> {
        let now = Instant::now();
        let sticky = self.targets.values_mut().filter(|target| !target.released);
        let sticky: Vec<_> =
            sticky.filter_map(|target| Some((now - target.sticky_since()?, target))).collect();
        if sticky.is_empty() || now < self.next_listing {
            return Ok(());
        }
        let mut oldest = HashMap::new();
        for session in self.client.query("show sess", reply::sessions)? {
            let age = oldest.entry(session.server).or_insert(session.age);
            *age = session.age.max(*age);
        }
        self.next_listing = now + LISTING_PAUSE.max(now.elapsed() * LISTING_SHARE);
        for (draining_for, target) in sticky {
            let all_young =
                target.with_followers().filter_map(|s| oldest.get(s.id())).all(|age| *age <= draining_for);
            target.released = all_young;
        }
        Ok(())
    }
}

fn targets(snapshot: &Snapshot, selection: &Selection, goal: &Goal) -> BTreeMap<ServerId, Target> {
    let mut trackers = HashMap::<&ServerId, Vec<&Server>>::new();
    for server in &snapshot.servers {
        if let Some(tracked) = &server.stat.tracks {
            trackers.entry(tracked).or_default().push(server);
        }
    }
    let target = |server: &Server| {
        let (mut followers, mut leaders) = (Vec::new(), vec![server.id()]);
        // HAProxy refuses a loop of trackers; the bound is for a reply that lies.
        while let Some(leader) = leaders.pop().filter(|_| followers.len() < snapshot.servers.len()) {
            for follower in trackers.get(leader).into_iter().flatten() {
                leaders.push(follower.id());
                followers.push(Server::clone(follower));
            }
        }
        (server.id().clone(), Target::new(server.clone(), followers, goal))
    };
    snapshot.servers.iter().filter(|server| selection.has(server.id())).map(target).collect()
}

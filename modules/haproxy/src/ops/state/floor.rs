//! The floor: what each backend is left with.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sluice_capacity::{LastServer, MinAvailable, Pool, Shortfall};

use super::desired::Desired;
use super::member::Member;
use super::{Notice, Thin};
use crate::reply::Operational;
use crate::{Admin, Name, Server, ServerId, Snapshot, is_empty_slot, serving};

/// The traffic that a task takes away in one process.
pub struct Loss {
    servers: HashSet<ServerId>,
    /// The backends that lose a server which gets traffic now.
    backends: HashSet<Name>,
    takes_out: bool,
    /// As in [`Desired`].
    backups: Option<BTreeSet<String>>,
}

impl Loss {
    pub(super) fn new(members: &BTreeMap<ServerId, Member>, snapshot: &Snapshot, desired: &Desired) -> Self {
        let mut servers = HashSet::new();
        for member in members.values() {
            let wanted = desired.setting(&member.server);
            if wanted.admin_state != Admin::Ready {
                servers.extend(member.with_followers().map(|server| server.id().clone()));
            } else if wanted.weight == 0 {
                servers.insert(member.server.id().clone());
            }
        }
        Loss { backups: desired.backups.clone(), ..Self::of(servers, snapshot, desired.takes_out()) }
    }

    pub fn of(servers: HashSet<ServerId>, snapshot: &Snapshot, takes_out: bool) -> Self {
        let serving_now = snapshot.pools().flat_map(|pool| serving(pool.iter().filter(|s| s.is_usable())));
        let lost = serving_now.map(Server::id).filter(|id| servers.contains(id));
        Loss { backends: lost.map(|id| id.backend.clone()).collect(), servers, takes_out, backups: None }
    }

    /// The servers that a floor is reckoned from. A percentage is of the active ones.
    pub fn size(pool: &[Server], floor: MinAvailable) -> usize {
        let counts = |server: &&Server| !server.stat.backup || floor == MinAvailable::OneOfSeveral;
        pool.iter().filter(counts).filter(|server| !is_empty_slot(server, pool)).count()
    }

    pub fn is_empty(&self) -> bool {
        self.backends.is_empty()
    }

    /// Works on a snapshot from before the change or after it.
    pub fn check(&self, snapshot: &Snapshot, floor: MinAvailable) -> Result<Vec<LastServer>, Shortfall> {
        let check =
            |pool| floor.check(&Self::counted(pool, floor, &name(pool), self.left(pool, floor).len()));
        self.pools(snapshot).filter_map(|pool| check(pool).transpose()).collect()
    }

    /// Warns where the floor is met only by backups or servers in slowstart, or does not cover a server's traffic.
    pub fn notices(&self, snapshot: &Snapshot, floor: MinAvailable) -> impl Iterator<Item = Notice> {
        let is_weak =
            |server: &&Server| server.stat.backup || server.state.operational == Operational::Starting;
        let suspects = self.pools(snapshot).filter(|pool| pool.iter().any(|server| is_weak(&server)));
        let thin = suspects.filter_map(|pool| {
            let (weak, sound): (Vec<&Server>, Vec<_>) = self.left(pool, floor).into_iter().partition(is_weak);
            let needs_them =
                !weak.is_empty() && floor.check(&Self::counted(pool, floor, "", sound.len())) != Ok(None);
            needs_them.then(|| Thin {
                backend: pool[0].id().backend.clone(),
                servers: weak.into_iter().cloned().collect(),
            })
        });
        let is_chosen_by_rule = |server: &&Server| {
            let Server { stat, state } = server;
            let is_in = server.is_up() && server.effective_admin() == Admin::Ready;
            (state.initial_weight, state.weight) == (0, 0) && is_in && stat.arrivals() > stat.balanced
        };
        let unweighted = snapshot.servers.iter().filter(is_chosen_by_rule).map(Server::id);
        let unweighted: Vec<ServerId> =
            unweighted.filter(|id| self.takes_out && self.servers.contains(id)).cloned().collect();
        let thin: Vec<Thin> = thin.collect();
        let thin = (!thin.is_empty()).then_some(Notice::ThinFloor(thin));
        thin.into_iter().chain((!unweighted.is_empty()).then_some(Notice::OutsideFloor(unweighted)))
    }

    fn pools<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a [Server]> {
        snapshot.pools().filter(|pool| self.backends.contains(&pool[0].id().backend))
    }

    fn left<'a>(&self, pool: &'a [Server], floor: MinAvailable) -> Vec<&'a Server> {
        let mut left =
            serving(pool.iter().filter(|server| server.is_usable() && !self.servers.contains(server.id())));
        let counts = |name: &Name| {
            self.backups.as_ref().map_or(floor.counts_backups(), |names| names.contains(name.as_str()))
        };
        left.retain(|server| !server.stat.backup || counts(&server.id().name));
        left
    }

    fn counted<'a>(pool: &[Server], floor: MinAvailable, name: &'a str, left: usize) -> Pool<'a> {
        let active = Self::size(pool, floor);
        // A backup that steps in does not make up for the loss: the floor still applies.
        Pool { name, servers: active.max(1), serving_before: left + 1, serving_after: left }
    }
}

fn name(pool: &[Server]) -> String {
    format!("backend {}", pool[0].id().backend)
}

//! The floor: what each backend is left with.

use std::collections::{BTreeMap, HashSet};

use sluice_capacity::{LastServer, MinAvailable, Pool, Shortfall};

use super::desired::Desired;
use super::member::Member;
use crate::server::serving;
use crate::{Admin, Name, Server, ServerId, Snapshot};

/// The traffic that a task takes away in one process.
pub struct Loss {
    servers: HashSet<ServerId>,
    /// Those that lose a server which gets traffic now.
    backends: HashSet<Name>,
}

impl Loss {
    pub fn new(members: &BTreeMap<ServerId, Member>, snapshot: &Snapshot, desired: &Desired) -> Self {
        let mut servers = HashSet::new();
        for member in members.values() {
            let wanted = desired.setting(&member.server);
            if wanted.admin_state != Admin::Ready {
                servers.extend(member.with_followers().map(|server| server.id().clone()));
            } else if wanted.weight == 0 {
                servers.insert(member.server.id().clone());
            }
        }
        let serving_now = snapshot.pools().flat_map(|pool| serving(pool.iter().filter(|s| s.is_usable())));
        let lost = serving_now.map(Server::id).filter(|id| servers.contains(id));
        Loss { backends: lost.map(|id| id.backend.clone()).collect(), servers }
    }

    pub fn is_empty(&self) -> bool {
        self.backends.is_empty()
    }

    /// Works on a snapshot from before the change or after it.
    pub fn check(&self, snapshot: &Snapshot, floor: MinAvailable) -> Result<Vec<LastServer>, Shortfall> {
        let check = |pool: &[Server]| {
            let left = serving(pool.iter().filter(|s| s.is_usable() && !self.servers.contains(s.id()))).len();
            let active = pool.iter().filter(|server| !server.stat.backup).count();
            floor.check(&Pool {
                name: &format!("backend {}", pool[0].id().backend),
                servers: active.max(1),
                // A backup that steps in does not make up for the loss: the floor still applies.
                serving_before: left + 1,
                serving_after: left,
            })
        };
        let affected = snapshot.pools().filter(|pool| self.backends.contains(&pool[0].id().backend));
        affected.filter_map(|pool| check(pool).transpose()).collect()
    }
}

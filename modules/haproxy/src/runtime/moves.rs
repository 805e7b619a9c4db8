//! Matches an old worker's servers, and so its sessions, to the current servers. Pure.
//!
//! Its names may be out of date: an edit renames a backend or a server, and DNS fills slots in another order.

use std::collections::{HashMap, HashSet};

use crate::ServerId;
use crate::reply::State;

/// The servers of an old worker whose name and address no longer go together.
#[derive(Default)]
pub struct Moves(Vec<Move>);

struct Move {
    was: State,
    /// Whether its backend has its address under another name now.
    has_heir: bool,
}

impl Moves {
    pub fn between(old: Vec<State>, current: &[State]) -> Self {
        let unmoved: HashSet<_> = current.iter().map(|it| (&it.id, &it.address, it.port)).collect();
        let served: HashSet<_> = current.iter().map(|it| (&it.id.backend, &it.address, it.port)).collect();
        let moved = old.into_iter().filter(|it| !unmoved.contains(&(&it.id, &it.address, it.port)));
        let describe = |was: State| {
            let has_heir =
                was.address.is_some() && served.contains(&(&was.id.backend, &was.address, was.port));
            Move { was, has_heir }
        };
        Moves(moved.map(describe).collect())
    }

    /// Each name under which the old worker may have sessions of these current servers, with that server's.
    pub fn names<'a>(&'a self, servers: &[&'a State]) -> HashMap<&'a ServerId, &'a ServerId> {
        let mut names: HashMap<_, _> = servers.iter().map(|server| (&server.id, &server.id)).collect();
        for Move { was, has_heir } in &self.0 {
            let is_heir = |server: &&&State| {
                (&server.address, server.port) == (&was.address, was.port)
                    && (was.address.is_some() || server.id.name == was.id.name)
                    && (!has_heir || server.id.backend == was.id.backend)
            };
            match servers.iter().find(is_heir) {
                Some(heir) => _ = names.insert(&was.id, &heir.id),
                None if *has_heir => _ = names.remove(&was.id),
                None => {}
            }
        }
        names
    }
}

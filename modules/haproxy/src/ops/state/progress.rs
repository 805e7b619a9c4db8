//! What a task remembers across processes and reloads, for its outcome.

use std::collections::HashMap;
use std::time::Duration;

use super::desired::Desired;
use crate::{Server, ServerId};

#[derive(Default)]
pub struct Progress {
    /// In HAProxy's order.
    pub entries: Vec<Entry>,
    places: HashMap<ServerId, usize>,
    /// Each command that changed something, or may have.
    pub commands: Vec<String>,
}

pub struct Entry {
    /// Where processes differ, from the first that needs a change. The sessions are the sum.
    pub before: Server,
    pub old_sessions: u64,
    /// The old sessions that only the kernel shows, and that no command can cut.
    pub out_of_reach: u64,
    /// The old sessions of the servers that track it.
    pub old_tracker_sessions: u64,
    pub cut: u64,
    /// When the wait for it ended.
    pub waited: Option<Duration>,
}

impl Progress {
    /// Adds a server that the progress does not have yet.
    pub fn enrol(&mut self, server: &Server) {
        if !self.places.contains_key(server.id()) {
            self.places.insert(server.id().clone(), self.entries.len());
            self.entries.push(Entry {
                before: server.clone(),
                old_sessions: 0,
                out_of_reach: 0,
                old_tracker_sessions: 0,
                cut: 0,
                waited: None,
            });
        }
    }

    /// Adds a server as one process has it at the start.
    pub fn merge(&mut self, server: &Server, desired: &Desired) {
        let Some(&place) = self.places.get(server.id()) else { return self.enrol(server) };
        let before = &mut self.entries[place].before;
        let sessions = before.stat.sessions + server.stat.sessions;
        if before.setting() == desired.setting(before) {
            before.clone_from(server);
        }
        before.stat.sessions = sessions;
    }

    pub fn ids(&self) -> Vec<ServerId> {
        self.entries.iter().map(|entry| entry.before.id().clone()).collect()
    }

    pub fn entry(&self, id: &ServerId) -> &Entry {
        &self.entries[self.places[id]]
    }

    pub fn entry_mut(&mut self, id: &ServerId) -> &mut Entry {
        &mut self.entries[self.places[id]]
    }
}

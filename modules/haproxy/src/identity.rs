//! Tells an HAProxy from others on its machine, whichever of its sockets reaches it.

use std::collections::BTreeSet;

use crate::{Address, Cause, Client, Fault, Session};

pub struct Identity {
    /// The first stats socket in its configuration. If that path does not lead to it from here, as with a container or
    /// another host, the first address that the task used.
    pub name: String,
    other_names: BTreeSet<String>,
    clients: Vec<Client>,
}

impl Identity {
    pub fn of(session: &Session) -> Result<Self, Fault> {
        let (clients, configured) = (session.clients(), session.configured_sockets()?);
        let reached: BTreeSet<String> = clients.iter().map(|client| client.address().canonical()).collect();
        let mut identity = Identity {
            name: reached.first().cloned().unwrap_or_default(),
            other_names: reached,
            clients: clients.into(),
        };
        if let Some(first) = configured.first() {
            // A socket that this user may not open still exists, so it counts as this HAProxy's.
            if !configured.is_disjoint(&identity.other_names) || identity.answers_at(first).unwrap_or(true) {
                identity.name.clone_from(first);
                identity.other_names.extend(configured.iter().cloned());
            }
        }
        Ok(identity)
    }

    /// Whether this name, which another task gave some HAProxy, is of this one.
    pub fn includes(&self, name: &str) -> bool {
        self.other_names.contains(name) || self.answers_at(name) == Some(true)
    }

    /// Whether this HAProxy answers at that address. `None` if permission is denied.
    fn answers_at(&self, name: &str) -> Option<bool> {
        let Ok(address) = Address::try_from(name.to_owned()) else { return Some(false) };

        let direct = Client::new(address);
        let theirs = match direct.info() {
            Err(Fault { cause: Cause::Forbidden, .. }) => return None,
            Err(Fault { cause: Cause::Unreadable(_), .. }) => direct.current_worker(1).info(),
            theirs => theirs,
        };
        let mut ours = self.clients.iter().filter_map(|client| client.info().ok());
        Some(theirs.is_ok_and(|theirs| ours.any(|ours| ours.is_same_process_now(&theirs))))
    }
}

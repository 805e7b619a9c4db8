//! Tells an HAProxy from others on its machine, whichever of its sockets reaches it.

use std::collections::BTreeSet;
use std::fs;

use crate::{Address, Cause, Client, Command, Fault, first_contact, reply};

/// Two questions may fall on either side of a second.
const UPTIME_SLACK: u64 = 2;

pub struct Identity {
    /// The first of the sockets in its configuration. Where those are not places on this machine,
    /// as from a container or over the network, the first that it was reached by.
    pub name: String,
    other_names: BTreeSet<String>,
    clients: Vec<Client>,
}

impl Identity {
    pub fn of(clients: &[Client]) -> Result<Self, Fault> {
        let reached: BTreeSet<String> = clients.iter().map(|client| spelled(client.address())).collect();
        let mut configured = BTreeSet::new();
        for client in clients {
            configured.extend(first_contact(|| {
                client.query(Command::new("show cli sockets"), |reply| Ok(sockets(reply)))
            })?);
        }
        let mut identity = Identity {
            name: reached.first().cloned().unwrap_or_default(),
            other_names: reached,
            clients: clients.into(),
        };
        if let Some(first) = configured.first() {
            // A socket that is closed to us is at least there.
            if !configured.is_disjoint(&identity.other_names) || identity.answers_at(first).unwrap_or(true) {
                identity.name.clone_from(first);
                identity.other_names.extend(configured);
            }
        }
        Ok(identity)
    }

    /// Whether this name, which another task gave some HAProxy, is of this one.
    pub fn includes(&self, name: &str) -> bool {
        self.other_names.contains(name) || self.answers_at(name) == Some(true)
    }

    /// `None` if we may not ask.
    fn answers_at(&self, name: &str) -> Option<bool> {
        let Ok(address) = Address::try_from(name.to_owned()) else { return Some(false) };
        let info = |client: &Client| client.query(Command::new("show info"), reply::info);
        let direct = Client::new(address);
        let theirs = match info(&direct) {
            Err(Fault { cause: Cause::Forbidden, .. }) => return None,
            Err(Fault { cause: Cause::Unreadable(_), .. }) => info(&direct.current_worker(1)),
            theirs => theirs,
        };
        let mut ours = self.clients.iter().filter_map(|client| info(client).ok());
        Some(theirs.is_ok_and(|theirs| {
            ours.any(|ours| {
                (ours.pid, &ours.version) == (theirs.pid, &theirs.version)
                    && ours.uptime.abs_diff(theirs.uptime) <= UPTIME_SLACK
            })
        }))
    }
}

fn spelled(address: &Address) -> String {
    match address {
        Address::Unix(path) => fs::canonicalize(path).unwrap_or(path.clone()).display().to_string(),
        tcp => tcp.to_string(),
    }
}

/// The addresses in `show cli sockets`. A version or a level that lacks the command has none.
fn sockets(reply: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(reply.strip_prefix(b"# socket").unwrap_or_default());
    let address = |line: &str| {
        let word = line.split(' ').next()?;
        // HAProxy 2.2 prints a TCP address bare.
        Address::try_from(word.to_owned()).or_else(|_| Address::try_from(format!("tcp://{word}"))).ok()
    };
    text.lines().skip(1).filter_map(address).map(|address| spelled(&address)).collect()
}

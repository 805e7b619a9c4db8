//! Where the new workers of a master without a socket will answer.

use anyhow::{Context, Result};

use crate::{Address, Client, Session, Worker};

/// The session's clients, with another admin socket for each that the new configuration drops or demotes.
pub fn successors(session: &Session, worker: &Worker) -> Result<Vec<Client>> {
    let Ok(next) = worker.next_configuration().and_then(|it| it.admin_sockets()) else {
        return Ok(session.clients().into());
    };
    let reach = |text: &String| match Address::of_listener(text)? {
        Address::Unix(path) => worker.path(&path).map(Address::Unix),
        tcp => Some(tcp),
    };
    let now = Vec::from_iter(session.configured_sockets()?.iter().filter_map(reach));
    let next = Vec::from_iter(next.iter().filter_map(reach));
    let mut spare = next.iter().filter(|it| session.clients().iter().all(|own| !is_same(own.address(), it)));
    let successor = |client: &Client| {
        let is_among = |all: &[Address]| all.iter().any(|it| is_same(it, client.address()));
        if is_among(&next) || !is_among(&now) {
            return Ok(client.clone());
        }
        spare.next().cloned().map(Client::new).with_context(|| {
            format!(
                "nothing was reloaded, since the new configuration has no `stats socket` of level admin in place of {}, \
                 and the new worker could not be given its state. Keep one, or start HAProxy with -S",
                client.address()
            )
        })
    };
    session.clients().iter().map(successor).collect()
}

/// HAProxy shows a TCP socket's host in another way than it is written, so only the port counts.
fn is_same(one: &Address, other: &Address) -> bool {
    match (one, other) {
        (Address::Tcp { port, .. }, Address::Tcp { port: other, .. }) => port == other,
        _ => one.canonical() == other.canonical(),
    }
}

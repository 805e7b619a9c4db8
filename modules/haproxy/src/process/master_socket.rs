//! Finds the master of a process that cannot be seen from here, by asking the process. From HAProxy 3.1 a
//! worker no longer knows.

use std::time::Duration;

use sluice_sys::wait::Deadline;

use crate::reply::{self, Info};
use crate::runtime::if_answered;
use crate::{Address, Client, Command, Fault};

/// For this long after it has started a worker, a master may not answer.
const BUSY_WITH_RELOAD: Duration = Duration::from_secs(2);

/// `None` unless it is reachable and shows this very process as its worker.
pub fn by_asking(client: &Client, info: &Info) -> Result<Option<Client>, Fault> {
    // Without the variable, HAProxy 2.6 does not end its reply.
    let said =
        client.send_unframed(&[Command::new("show env HAPROXY_MASTER_CLI")], crate::runtime::SILENCE)?;
    for address in reply::master_sockets(&said) {
        let master = Client::new(match (address, client.address()) {
            // It may listen on all of its host's addresses, or on one that has another name here.
            (Address::Tcp { port, .. }, Address::Tcp { host, .. }) => {
                Address::Tcp { host: host.clone(), port }
            }
            (Address::Unix(path), Address::Unix(_)) => Address::Unix(path),
            _ => continue,
        });
        let shows_it = || {
            // Another program may listen there, so a failure only means that this is not the master.
            let Ok(theirs) = master.current_worker(1).info() else { return Ok::<_, Fault>(false) };
            Ok(if_answered(client.info())?
                .is_some_and(|ours| ours.pid == info.pid && ours.is_same_process_now(&theirs)))
        };
        if Deadline::after(BUSY_WITH_RELOAD.saturating_sub(Duration::from_secs(info.uptime)))
            .until(shows_it)?
        {
            return Ok(Some(master));
        }
    }
    Ok(None)
}

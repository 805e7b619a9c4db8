//! Reads one process, and what old workers still hold of its servers. Changes nothing.

use std::collections::HashMap;

use crate::{Cause, Fault, Selection, Server, ServerId, Snapshot, Sockets, first_contact};

pub struct Survey {
    pub snapshot: Snapshot,
    /// For each selected server, if there is a master to ask.
    pub old_sessions: HashMap<ServerId, u64>,
}

impl Survey {
    pub fn take(mut sockets: Sockets, selection: &Selection) -> Result<Self, Fault> {
        first_contact(|| {
            let snapshot = Snapshot::take_with_counters(&sockets.clients[0])?;
            let mut old_sessions = HashMap::new();
            for master in &mut sockets.masters {
                let selected = snapshot.servers.iter().filter(|s| selection.picks(s)).map(Server::id);
                old_sessions.extend(selected.map(|id| (id.clone(), 0)));
                if !master.count_old(&mut old_sessions)?.contains(&snapshot.info.pid) {
                    return Err(master.client().fault(Cause::OtherMaster));
                }
            }
            Ok(Survey { snapshot, old_sessions })
        })
    }
}

//! Reads one process, and old workers' sessions on its servers. Changes nothing.

use std::collections::HashMap;

use crate::runtime::Master;
use crate::{Cause, Fault, Selection, ServerId, Session, Snapshot, first_contact};

pub struct Survey {
    pub snapshot: Snapshot,
    /// For each selected server, if there is a master to ask.
    pub old_sessions: HashMap<ServerId, u64>,
}

impl Survey {
    pub fn take(session: &Session, selection: &Selection) -> Result<Self, Fault> {
        let mut masters = Vec::from_iter(session.given_masters().iter().cloned().map(Master::new));
        first_contact(|| {
            let snapshot = Snapshot::take_with_counters(&session.clients()[0])?;
            let selected = snapshot.servers.iter().filter(|server| selection.picks(server));
            let selected: Vec<_> = selected.map(|server| &server.state).collect();
            let (mut old_sessions, mut fault) = (HashMap::new(), None);
            for master in &mut masters {
                old_sessions.extend(selected.iter().map(|state| (state.id.clone(), 0)));
                if master.count_old(&selected, &mut old_sessions)?.contains(&snapshot.info.pid) {
                    return Ok(Survey { snapshot, old_sessions });
                }
                fault = Some(master.client().fault(Cause::OtherMaster));
            }
            fault.map_or(Ok(Survey { snapshot, old_sessions }), Err)
        })
    }
}

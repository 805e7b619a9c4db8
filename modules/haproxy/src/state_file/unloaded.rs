//! What the next reload would not take from any state file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::StateFile;
use crate::config::{StateSource, Unknown};
use crate::{Name, ServerId, Worker};

/// Each `.if` is a reason of its own.
const MAX_REASONS: usize = 8;

#[derive(Debug)]
pub enum Unloaded {
    /// The task was given this file, and these backends load none.
    Backends { file: PathBuf, backends: Vec<Name>, why: NotLoaded },
    /// It cannot be told which file these backends load.
    Unsure(Vec<Name>, Unknown),
    /// These slots would get their state from the file, and their address from DNS alone.
    Addresses(Vec<ServerId>),
}

#[derive(Debug, PartialEq)]
pub enum NotLoaded {
    /// There is no `load-server-state-from-file`.
    NoLoadLine,
    /// There is no `server-state-file`.
    NoFileLine,
    /// The configuration cannot be read.
    Unread(Unknown),
}

pub fn unloaded(choice: &StateFile, worker: &Worker, servers: &[&ServerId]) -> Vec<Unloaded> {
    let given = |why, backends| match choice {
        StateFile::Given(file) => Some(Unloaded::Backends { file: file.clone(), backends, why }),
        _ => None,
    };
    let configuration = match worker.next_configuration() {
        _ if *choice == StateFile::None => return Vec::new(),
        Ok(configuration) => configuration,
        Err(why) => return Vec::from_iter(given(NotLoaded::Unread(why), Vec::new())),
    };
    let (mut reasons, mut loading) = (Vec::<(_, Vec<Name>)>::new(), BTreeSet::new());
    for backend in BTreeSet::from_iter(servers.iter().map(|id| &id.backend)) {
        let why = match configuration.state_source(backend.as_str()) {
            Ok(Some(StateSource::Nowhere)) => Ok(NotLoaded::NoLoadLine),
            Ok(Some(StateSource::Unnamed)) => Ok(NotLoaded::NoFileLine),
            Ok(_) => {
                loading.insert(backend);
                continue;
            }
            Err(why) => Err(why),
        };
        match reasons.iter_mut().find(|(known, _)| *known == why) {
            Some((_, backends)) => backends.push(backend.clone()),
            None => reasons.push((why, vec![backend.clone()])),
        }
    }
    let is_loose = |id: &&ServerId| {
        let line = || configuration.server(id).ok().flatten();
        loading.contains(&id.backend)
            && line().is_some_and(|line| line.is_dns_slot() && line.ignores_saved_address())
    };
    let loose = Vec::from_iter(servers.iter().copied().filter(is_loose).cloned());
    let reasons = reasons.into_iter().take(MAX_REASONS).filter_map(|(why, backends)| match why {
        Ok(why) => given(why, backends),
        Err(why) => Some(Unloaded::Unsure(backends, why)),
    });
    reasons.chain((!loose.is_empty()).then_some(Unloaded::Addresses(loose))).collect()
}

//! What the old process had. It is on disk until the new one has it, so that a rerun can finish a killed task's work.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::tables;
use crate::added::Note;
use crate::deleted::Deleted;
use crate::reply::{self, Info, Table};
use crate::runtime::PATIENCE;
use crate::{Cause, Client, Command, Server, patiently};

/// A process that began later than this after the saving came from some other reload.
const LONGEST_RELOAD: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub time: SystemTime,
    pub processes: Vec<Dumps>,
    pub added: Vec<Note>,
    #[serde(default)]
    pub deleted: Vec<Deleted>,
}

/// One process's replies, as HAProxy gave them.
#[derive(Serialize, Deserialize)]
pub struct Dumps {
    pub pid: u32,
    states: String,
    statistics: String,
    pub tables: Vec<String>,
    /// The tables to fill only if the local peer has not done so.
    #[serde(default)]
    pub doubtful_tables: Vec<String>,
}

impl Saved {
    fn age(&self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(|it| it.pid).collect()
    }

    /// Whether this process came from the reload for which it was saved.
    pub fn is_for(&self, info: &Info) -> bool {
        !self.pids().contains(&info.pid) && self.age() < Duration::from_secs(info.uptime) + LONGEST_RELOAD
    }
}

impl Dumps {
    pub fn take(client: &Client, tables: &[Table], doubtful: &[Table]) -> Result<Self> {
        // One that is too large to read is left to its peer.
        let doubtful_tables = doubtful.iter().filter_map(|table| tables::dump(client, table).ok()).collect();
        let tables = tables.iter().map(|table| tables::dump(client, table)).collect::<Result<_>>()?;
        let (pid, replies) = patiently(PATIENCE, || {
            let replies = client
                .exchange(&["show info", "show servers state", "show stat -1 4 -1"].map(Command::new))?;
            match reply::info(&replies[0]).map_err(|why| client.unreadable(why))? {
                info if info.stopping => Err(client.fault(Cause::Stopping)),
                info => Ok((info.pid, replies)),
            }
        })?;
        let text = |place: usize| String::from_utf8_lossy(&replies[place]).into_owned();
        Ok(Dumps { pid, states: text(1), statistics: text(2), tables, doubtful_tables })
    }

    pub fn servers(&self) -> reply::Result<Vec<Server>> {
        let states = reply::state(self.states.as_bytes())?.into_iter();
        let mut states: HashMap<_, _> = states.map(|state| (state.id.clone(), state)).collect();
        let stats = reply::stat(self.statistics.as_bytes())?.into_iter();
        Ok(stats.filter_map(|stat| Some(Server { state: states.remove(&stat.id)?, stat })).collect())
    }
}

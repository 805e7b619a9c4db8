//! Old workers that no master socket shows.

use std::fs;

use super::Notice;
use super::instances::Instances;
use super::process::Process;
use crate::Address;

/// Why sessions may remain where they cannot be counted.
pub fn hidden_sessions(instances: &Instances) -> Option<Notice> {
    let mut unmastered =
        instances.processes.iter().filter(|process| !instances.mastered.contains(&process.info.pid));
    let process = unmastered.find(|process| process.reloads > 0 || has_old_workers(process))?;
    Some(Notice::HiddenOldWorkers { reloaded: process.reloads > 0 })
}

/// A hint from the process table, which works for a local HAProxy outside a container.
fn has_old_workers(process: &Process) -> bool {
    let read = |pid: &str, file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let is_haproxy = |pid: &&str| read(pid, "comm").is_some_and(|name| name.starts_with("haproxy"));
    let workers = || {
        let status = read(Some(process.info.pid.to_string().as_str()).filter(is_haproxy)?, "status")?;
        let master =
            status.lines().find_map(|line| line.strip_prefix("PPid:")).map(str::trim).filter(is_haproxy)?;
        Some(read(master, &format!("task/{master}/children"))?.split_whitespace().filter(is_haproxy).count())
    };
    matches!(process.client.address(), Address::Unix(_))
        && workers().is_some_and(|n| n > process.info.processes)
}

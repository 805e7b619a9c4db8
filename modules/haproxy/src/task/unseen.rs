//! Sessions and clients that may be beyond the task's sight or reach.

use std::fs;

use anyhow::Result;

use super::fleet::Fleet;
use super::process::Process;
use crate::Address;

/// Why sessions may remain where they cannot be counted.
pub fn hidden_sessions(fleet: &Fleet) -> Option<String> {
    let mut unmastered = fleet.processes.iter().filter(|process| !fleet.mastered.contains(&process.info.pid));
    let cause = unmastered.find_map(|process| match process.reloads {
        0 => has_old_workers(process).then_some("HAProxy has old workers from an earlier reload"),
        _ => Some("HAProxy reloaded during the task, and the state was set again in the new process"),
    })?;
    Some(format!(
        "{cause}. Old workers may still hold sessions on the server, and the stats socket cannot see them: set \
         master_socket to count them"
    ))
}

pub fn undecided_clients(fleet: &Fleet) -> Result<Option<String>> {
    let clients = fleet.undecided_clients()?;
    Ok((clients > 0).then(|| {
        format!(
            "old workers hold {clients} idle client connection(s). An old worker takes no change of state, so it \
             may still send their next request to the server; hard-stop-after limits for how long"
        )
    }))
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

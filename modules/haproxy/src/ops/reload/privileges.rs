//! What the new configuration needs, and the master has no right to. `haproxy -c` passes all of it, and before 3.1 some
//! of it fails only after the old worker was told to stop.

use std::fs;
use std::path::Path;

use sluice_sys::proc;
use sluice_sys::process::{Capability, Rights};

use crate::config::Configuration;
use crate::{Running, Worker};

/// The first release that exits when it has too few file descriptors.
const STRICT_LIMITS: [u32; 2] = [2, 3];
/// The first release that makes a user namespace for its `chroot`.
const CHROOTS_UNAIDED: [u32; 2] = [3, 4];

/// One sentence for each privilege that the master lacks.
pub fn lacking(worker: &Worker) -> Vec<String> {
    let (Some(running), Ok(next)) = (&worker.running, worker.next_configuration()) else { return Vec::new() };
    let Some(rights) = running.master().as_ref().and_then(Rights::of) else { return Vec::new() };
    let setting = |keyword| next.setting(keyword).ok().flatten();
    let mut needs = Vec::new();
    if let Some(folder) = setting("chroot").filter(|_| !worker.info.is_at_least(CHROOTS_UNAIDED)) {
        needs.push((format!("`chroot {folder}`"), Capability::SysChroot, "CAP_SYS_CHROOT"));
    }
    for (by_number, by_name, file, own, capability, name) in [
        ("uid", "user", "/etc/passwd", rights.user, Capability::SetUid, "CAP_SETUID"),
        ("gid", "group", "/etc/group", rights.group, Capability::SetGid, "CAP_SETGID"),
    ] {
        let numbered = setting(by_number).map(|number| (by_number, number, number.parse().ok()));
        let named = || setting(by_name).map(|name| (by_name, name, number_in(worker, file, name)));
        // HAProxy takes 0 for no setting.
        if let Some((keyword, value, Some(number @ 1..))) = numbered.or_else(named)
            && number != own
        {
            needs.push((format!("`{keyword} {value}`"), capability, name));
        }
    }
    if let Some(port) = new_privileged_port(running, next) {
        needs.push((format!("port {port}"), Capability::NetBindService, "CAP_NET_BIND_SERVICE"));
    }
    let lacks = needs.into_iter().filter(|(_, capability, _)| !rights.has(*capability));
    let lacks = lacks.map(|(what, _, name)| format!("{what} needs {name}, which HAProxy's master lacks"));
    let is_strict = worker.info.is_at_least(STRICT_LIMITS) && next.setting("no") != Ok(Some("strict-limits"));
    let number = |keyword| setting(keyword)?.parse().ok();
    let files = too_few_files(&rights, number("maxconn"), number("ulimit-n"));
    lacks.chain(files.filter(|_| is_strict)).collect()
}

/// The number of a user or group, in HAProxy's own copy of that file.
fn number_in(worker: &Worker, file: &str, name: &str) -> Option<u32> {
    let text = fs::read_to_string(worker.path(Path::new(file))?).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok())
}

/// A privileged port that HAProxy must newly bind. One that it already has is inherited, and needs no privilege.
fn new_privileged_port(running: &Running, next: &Configuration) -> Option<u16> {
    running.worker.shares_namespace("net").filter(|is_ours| *is_ours)?;
    let free_from: u16 = proc::setting("net.ipv4.ip_unprivileged_port_start")?.trim().parse().ok()?;
    let binds = next.binds().into_iter().filter(|bind| !bind.is_udp);
    let ports = binds.filter_map(|bind| bind.ports.split('-').next()?.parse().ok());
    let mut ports = ports.filter(|port| (1..free_from).contains(port)).peekable();
    let bound = ports.peek().map(|_| running.listeners())?;
    ports.find(|port| bound.iter().all(|address| address.port() != *port))
}

/// Each connection takes two descriptors. HAProxy needs a few more, so this refuses only what is sure to fail.
fn too_few_files(rights: &Rights, maxconn: Option<u64>, ulimit: Option<u64>) -> Option<String> {
    let ((soft, hard), needed) = (rights.open_files, maxconn.unwrap_or(0).saturating_mul(2));
    if ulimit.is_some_and(|ulimit| ulimit.max(soft) <= needed) {
        return Some(format!(
            "`maxconn` needs more than {needed} open files. Raise `ulimit-n`, or remove it"
        ));
    }
    let (keyword, wanted) = ulimit.map_or(("maxconn", needed + 1), |ulimit| ("ulimit-n", ulimit));
    (wanted > hard && !rights.has(Capability::SysResource)).then(|| {
        format!("`{keyword}` needs more open files than the {hard} that HAProxy may have. Lower it, or raise LimitNOFILE")
    })
}

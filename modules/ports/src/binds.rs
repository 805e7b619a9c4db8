//! What would keep a reloading HAProxy from binding its addresses. It pauses all its listeners while it tries.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;
use sluice_haproxy::Running;
use sluice_haproxy::config::Bind;

use crate::address::{Binding, Protocol, parse_ports};
use crate::claim::{self, Claim};
use crate::entry::{Entry, Target};
use crate::forwarding::Allowed;
use crate::haproxy::Haproxy;
use crate::survey::Survey;
use crate::verdict::{Cause, Judge};

/// How many of the worker's open files to search. Its listeners come first, before any connection.
const LISTENING_FILES: usize = 16_384;

/// One line for each obstacle. `None` if HAProxy's sockets cannot be told from others' here.
pub fn obstacles(binds: &[Bind], running: &Running) -> Result<Option<Vec<String>>> {
    if running.worker.shares_namespace("net") != Some(true) {
        return Ok(None);
    }
    let (binds, entries): (Vec<&Bind>, Vec<Entry>) =
        binds.iter().filter_map(|it| Some((it, entry(it)?))).unzip();
    let mut claims = claim::expand(&entries)?;
    let bind_of =
        |claim: &Claim| binds[entries.iter().position(|it| std::ptr::eq(it, claim.entry)).unwrap_or(0)];
    for claim in &mut claims {
        if let Some(v6_only) = bind_of(claim).v6_only {
            claim.bindings.iter_mut().for_each(|binding| binding.v6_only = v6_only);
        }
    }
    let haproxy = Haproxy::default();
    let mut survey = Survey::take(&claims, &haproxy, None)?;
    survey.haproxy_masters.insert(running.worker.master);
    // A reload passes on the ports that HAProxy has already, even if another program shares them.
    let own = running.worker.sockets(LISTENING_FILES)?;
    let is_haproxys = |binding: &Binding| {
        survey
            .table
            .blocking(binding)
            .any(|socket| socket.binding.address == binding.address && own.contains(&socket.inode))
    };
    claims.retain(|claim| !claim.bindings.iter().all(is_haproxys));

    let verdicts = Judge {
        survey: &survey,
        haproxy: &haproxy,
        allowed_processes: &[],
        allowed_forwarding: Allowed::default(),
    }
    .verdicts(&claims);
    let mut obstacles = Vec::new();
    for (claim, verdict) in claims.iter().zip(verdicts) {
        let place = format!("{} of {}", claim.host.with_port(claim.port), claim.entry.place);
        let in_use = verdict.conflicts.iter().filter(|conflict| matches!(conflict.cause, Cause::InUse(..)));
        obstacles.extend(in_use.map(|conflict| format!("{place} {}", conflict.cause)));
        if !bind_of(claim).is_transparent && claim.bindings.iter().all(|binding| is_foreign(binding.address))
        {
            obstacles.push(format!("{place} is not an address of this host"));
        }
    }
    Ok(Some(obstacles))
}

fn entry(bind: &Bind) -> Option<Entry> {
    let target = Target {
        host: if bind.host.is_empty() { "*" } else { &bind.host }.parse().ok()?,
        ports: parse_ports(&bind.ports).ok()?,
        protocol: if bind.is_udp { Protocol::Udp } else { Protocol::Tcp },
    };
    Some(Entry { place: bind.section.clone(), name: None, target: Some(target) })
}

/// Tries a bind, because with `ip_nonlocal_bind` any address works. Port 0 keeps the test from blocking a
/// real port.
fn is_foreign(mut address: SocketAddr) -> bool {
    address.set_port(0);
    UdpSocket::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}

//! One look at the host: who uses the claimed ports, and which of the others answer.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use sluice_sys::process::Owners;
use sluice_sys::wait::Deadline;

use crate::address::{Binding, Protocol};
use crate::claim::Claim;
use crate::forwarding::Forwarding;
use crate::haproxy::Haproxy;
use crate::probe::{self, Probed};
use crate::sockets::Table;

/// A socket can close or change hands during the search, as in a reload. So an owner that is not
/// found is looked for again, for this long.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Survey {
    pub table: Table,
    pub owners: Owners,
    /// The masters of HAProxy's processes. Empty when it does not run, or cannot be seen.
    pub haproxy_masters: BTreeSet<u32>,
    pub probed: Probed,
    /// Left empty by [`Survey::take`], since forwarding does not block a bind.
    pub forwarding: Forwarding,
    pub as_root: bool,
}

impl Survey {
    /// Probes only when given a timeout for it.
    pub fn take(claims: &[Claim], haproxy: &Haproxy, connect_timeout: Option<Duration>) -> Result<Self> {
        let mut survey = Survey { as_root: nix::unistd::geteuid().is_root(), ..Survey::default() };
        let wanted: Vec<Binding> = claims.iter().flat_map(|claim| &claim.bindings).copied().collect();
        Deadline::after(SETTLING).until(|| survey.find_owners(&wanted, haproxy))?;
        if let Some(timeout) = connect_timeout {
            let addresses = claims
                .iter()
                .filter(|claim| claim.protocol == Protocol::Tcp && !haproxy.serves(claim.entry))
                .flat_map(|claim| &claim.bindings)
                .filter(|binding| survey.table.blocking(binding).next().is_none())
                .map(|binding| binding.address);
            survey.probed = probe::all(addresses.collect(), timeout)?;
        }
        Ok(survey)
    }

    /// Says whether every socket's owner was found, and HAProxy if it runs.
    fn find_owners(&mut self, wanted: &[Binding], haproxy: &Haproxy) -> Result<bool> {
        self.table = Table::read(wanted)?;
        let blocking = wanted.iter().flat_map(|binding| self.table.blocking(binding));
        let mut inodes: BTreeSet<_> = blocking.map(|socket| socket.inode).collect();
        if inodes.is_empty() {
            return Ok(true);
        }
        let stats_sockets = haproxy.stats_sockets()?;
        inodes.extend(&stats_sockets);
        self.owners = Owners::find(&inodes);
        let behind_socket = stats_sockets.iter().flat_map(|inode| self.owners.of(*inode));
        self.haproxy_masters = behind_socket.filter(|p| haproxy.could_be(p)).map(|p| p.master).collect();
        let haproxy_is_lost = haproxy.is_running() && self.haproxy_masters.is_empty();
        Ok(!haproxy_is_lost && inodes.iter().all(|inode| !self.owners.of(*inode).is_empty()))
    }
}

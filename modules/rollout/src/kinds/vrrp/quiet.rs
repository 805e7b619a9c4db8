//! Waits, behind a fence, for the connections on some addresses to end.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_sys::text::{counted, listed};
use sluice_sys::wait::Deadline;

use super::connections::{self, Connections};
use super::service::Service;
use crate::journal::{Journal, Notice, VrrpNotice};

/// Where connections are short, they end sooner than a reload would.
const BEFORE_A_RELOAD: Duration = Duration::from_millis(200);

/// What was still open at the deadline.
#[derive(Debug, thiserror::Error)]
#[error("not drained: after {:.0}s, {}", waited.as_secs_f64(), by_address(open))]
pub struct Busy {
    waited: Duration,
    open: Connections,
}

fn by_address(open: &Connections) -> String {
    let mut counts = BTreeMap::<SocketAddr, u64>::new();
    open.iter().for_each(|(own, _)| *counts.entry(*own).or_default() += 1);
    listed(counts, |(own, count)| format!("{own} has {}", counted(count, "connection")))
}

/// With `force`, what is left at the deadline is no error.
pub fn await_quiet(
    service: &Service,
    addresses: &[IpAddr],
    deadline: &Deadline,
    force: bool,
    journal: &mut Journal,
) -> Result<()> {
    let mut open = Connections::new();
    let mut wait = |deadline: &Deadline| {
        deadline.until(|| -> Result<bool> {
            open = connections::on(addresses)?;
            Ok(open.is_empty())
        })
    };
    if wait(&Deadline::on(deadline.clock(), BEFORE_A_RELOAD.min(deadline.remaining())))? {
        return Ok(());
    }
    // Only a stopping HAProxy ends keep-alive connections. A reload stops one, and leaves another to serve.
    if !deadline.remaining().is_zero() {
        let mut notices = Vec::new();
        let failure = service.reload(&mut notices).err().map(VrrpNotice::NotReloaded);
        journal.notices.extend(notices.into_iter().map(VrrpNotice::Reload).chain(failure).map(Notice::Vrrp));
    }
    let is_quiet = wait(deadline)?;
    ensure!(is_quiet || force, Busy { waited: deadline.budget(), open });
    Ok(())
}

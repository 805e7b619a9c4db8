//! What internal_rolling_step does for VRRP besides taking a machine out, and its wording.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use sluice_protocol::Report;
use sluice_rollout::kinds::vrrp::{Busy, Vrrp};
use sluice_rollout::{Journal, VrrpNotice};
use sluice_sys::text::{counted, listed};
use sluice_sys::wait::Deadline;
use sluice_vrrp::{NoHold, NoNft};

use super::reply::Reply;
use crate::shared::Attended;

/// These leave the record alone.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PeerStep {
    Inspect,
    Yield,
    Resume,
}

pub struct Peer {
    pub step: PeerStep,
    pub vrrp: Vrrp,
    pub timeout: Duration,
    pub addresses: Vec<IpAddr>,
    pub force: bool,
}

impl Peer {
    pub fn inspect(&self, report: &mut Report) -> Result<()> {
        if self.step != PeerStep::Yield {
            let vrrp = Some(self.vrrp.inspect(&Deadline::on(&Attended, self.timeout))?);
            report.set_each(Reply { vrrp, ..Reply::default() });
        }
        Ok(())
    }

    pub fn apply(&self, journal: &mut Journal) -> Result<()> {
        match self.step {
            PeerStep::Inspect => Ok(()),
            PeerStep::Yield => self.vrrp.give_way(&self.addresses, self.timeout, self.force, journal),
            PeerStep::Resume => self.vrrp.lift_fence(),
        }
    }
}

pub fn warning(notice: &VrrpNotice) -> String {
    match notice {
        VrrpNotice::Lost(count, addresses) => format!(
            "moving {} loses {}, unless IPVS's sync daemon has passed them on. See hold_connections",
            listed(addresses, ToString::to_string),
            counted(*count, "open connection")
        ),
        VrrpNotice::Volatile(file) => {
            format!("the hold will not last through a reboot: {} is in memory", file.display())
        }
        VrrpNotice::NotReloaded(cause) => {
            format!("HAProxy could not be reloaded, which is what ends its keep-alive connections: {cause:#}")
        }
        VrrpNotice::Reload(notice) => crate::haproxy_reload::result::warning(notice),
    }
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    let cure = match error.downcast_ref() {
        Some(NoHold::Missing(_)) => {
            "Add this to keepalived.conf, and reload keepalived:\n\
             track_file maintenance {\n  file /etc/keepalived/maintenance\n}\n\
             and in each vrrp_instance:\n  track_file {\n    maintenance weight 0\n  }\n\
             If sluice_balancers names a track_file, it must be that file. keepalived 2.0 declares it with \
             vrrp_track_file"
        }
        Some(NoHold::Several(_)) => {
            "In sluice_balancers, name as track_file the one that nothing else writes"
        }
        Some(NoHold::Overwritten(_)) => "Remove `overwrite` from its init_file, and reload keepalived",
        None if error.is::<NoNft>() => {
            "Without it an address loses its open connections as it moves. Install nftables, or set \
             hold_connections: false in sluice_balancers to accept that"
        }
        None if error.is::<Busy>() => {
            "New connections were delayed meanwhile, and the address stays where it was. Raise hold_timeout in \
             sluice_balancers, or set take_out_shutdown_sessions to move it regardless"
        }
        None => return None,
    };
    Some(format!("{error}. {cure}"))
}

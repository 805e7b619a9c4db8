//! What a step has done and seen, for the module to report.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::decide::Surprise;
use crate::reading::Reading;
use crate::record::Key;
use crate::survey::{Listed, RecordedHost, ServerStatus, Standing};

/// What a step has done so far. It outlasts an error.
#[derive(Default)]
pub struct Journal {
    pub changed: bool,
    pub notices: Vec<Notice>,
    /// What was not as the step's owner had left it, by host.
    pub surprises: Vec<(String, Surprise)>,
    /// What a survey found, or the hosts that the step was refused.
    pub recorded_hosts: Vec<RecordedHost>,
    /// As last observed. `None` if the step could not tell.
    pub standing: Option<Standing>,
    /// What a status found.
    pub servers: Vec<ServerStatus>,
    /// The balancer's backup servers, or all of them if the step asks for that.
    pub roster: BTreeSet<Listed>,
    pub reading: Reading,
    pub unfinished: crate::record::unfinished::Hosts,
}

#[derive(Debug)]
pub enum Notice {
    /// It is out, and no rollout took it out.
    StaysDisabled(Key),
    /// Another run left it drained, and it did not stay out.
    LetIn(Key),
    /// Something had put it back, and the guard has taken it out.
    OutAgain(Key),
    /// The wait ended with what this describes, and the balancer cannot cut it.
    NotCut(String),
    /// It is healthy, and the deadline came before its full weight.
    StillRamping(Key),
    Haproxy(sluice_haproxy::ops::state::Notice),
    Ipvs(sluice_ipvs::Notice),
    Vrrp(VrrpNotice),
}

impl Notice {
    /// Whether the server may get requests although its drain has ended.
    pub fn casts_doubt_on_drain(&self) -> bool {
        match self {
            Self::Haproxy(notice) => notice.casts_doubt_on_drain(),
            Self::Ipvs(notice) => notice.casts_doubt_on_drain(),
            Self::StaysDisabled(_)
            | Self::LetIn(_)
            | Self::OutAgain(_)
            | Self::NotCut(_)
            | Self::StillRamping(_)
            | Self::Vrrp(_) => false,
        }
    }
}

#[derive(Debug)]
pub enum VrrpNotice {
    /// The number of connections that were open on these addresses as they moved.
    Lost(u64, Vec<IpAddr>),
    /// The track file is on a tmpfs, so the hold will not survive a reboot.
    Volatile(PathBuf),
    /// Why HAProxy was not asked to end its keep-alive connections.
    NotReloaded(anyhow::Error),
    Reload(sluice_haproxy::ops::reload::Notice),
}

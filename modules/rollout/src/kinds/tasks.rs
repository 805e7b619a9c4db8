//! A balancer that the user's own tasks drive. All that can be done for it from here is to probe its servers.

use anyhow::{Result, bail};
use sluice_sys::wait::{Clock, Deadline};

use crate::decide::Step;
use crate::journal::Journal;
use crate::member::Member;
use crate::record::{Key, Setting};
use crate::request::{Desired, End};
use crate::{health, watch};

pub struct Probes {
    desired: Desired,
    members: Vec<Member>,
}

impl Probes {
    pub fn new(desired: Desired) -> Result<Self> {
        if !matches!(desired.step, Step::Check | Step::Restore | Step::Watch) {
            bail!("the type tasks has only the steps check, restore and watch, which probe its servers");
        }
        let mut members = Vec::new();
        for host in &desired.hosts {
            let key = Key { balancer: "tasks".into(), pool: "its probe".into(), server: host.server.clone() };
            members.push(Member {
                probe: host.probe_by_name()?,
                serving: true,
                ..host.member(key, Setting::Ready)
            });
        }
        members.retain(|member| member.probe.is_some());
        Ok(Probes { desired, members })
    }

    pub fn run(self, clock: &dyn Clock, journal: &mut Journal) -> Result<End> {
        let (members, deadline) = (Vec::from_iter(&self.members), Deadline::on(clock, self.desired.timeout));
        match self.desired.step {
            Step::Restore => {
                let waiting = members.into_iter().map(|member| (member, ())).collect();
                return health::restore_once_probed(waiting, &deadline, |_| Ok(())).map(End::BackExcept);
            }
            Step::Watch => journal.reading = watch::probe(&self.members, self.desired.probes),
            _ => {}
        }
        Ok(End::Reached)
    }
}

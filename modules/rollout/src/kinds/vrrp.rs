//! keepalived's VRRP as a rollout's balancer. Its one member is this machine, which is out while it is held.

mod connections;
mod quiet;
mod service;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use serde::Serialize;
use sluice_capacity::MinAvailable;
use sluice_sys::text::listed;
use sluice_sys::wait::{Clock, Deadline};
use sluice_vrrp::{Fence, Instance, Router, State, handover};

pub use self::quiet::Busy;
pub use self::service::{Pool, Service};
use crate::balancer::{Balancer, DrainPolicy, Traffic, Unavailable};
use crate::journal::{Journal, Notice, VrrpNotice};
use crate::member::{Host, Member};
use crate::record::{Key, Record, Setting};

const NAME: &str = "vrrp";
/// Each look at a machine that is starting is a line in keepalived's log.
const READINESS_PAUSE: Duration = Duration::from_millis(200);

pub struct Vrrp {
    pub service: Service,
    /// The `track_file` that the user named. Without one, it is found in keepalived's configuration.
    pub track_file: Option<PathBuf>,
    /// How long new connections may be delayed while the open ones finish. `None` is not at all.
    pub delay: Option<Duration>,
    /// For a machine that is returning: the instances that were in FAULT before the hold, and are not waited for.
    pub faulted: Option<Vec<String>>,
    /// What keepalived's checks added to the priorities of all its instances before the hold.
    pub boost: Option<i32>,
    pub record_folder: PathBuf,
    pub clock: &'static dyn Clock,
}

/// Whether this machine could take over from another.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Inspection {
    pub instances: Vec<Instance>,
    #[schemars(with = "Vec<String>")]
    pub pools: Vec<Pool>,
    /// Why it could not serve the clients that an address would bring.
    pub unfit: Option<String>,
    /// Whether a rollout's hold is set, so that a FAULT says nothing of how the machine was before.
    pub held: bool,
}

impl Vrrp {
    /// Waits until the deadline for it to be fit. Changes nothing.
    pub fn inspect(&self, deadline: &Deadline) -> Result<Inspection> {
        // A peer needs the fence too, before an address moves back.
        self.delay.map(|_| Fence::find()).transpose()?;
        loop {
            let (pools, unfit) = self.service.judge();
            let is_last = deadline.remaining().is_zero();
            if unfit.is_none() || is_last {
                let instances = match Router::settled() {
                    Ok(router) => router.instances,
                    Err(error) if is_last => return Err(error),
                    // It may be restarting.
                    Err(_) => Vec::new(),
                };
                let unfit = match instances.is_empty() {
                    true => Some("keepalived runs no VRRP instance".into()),
                    false => unfit.or(self.failing_check(&instances)?),
                };
                // A priority that rises later would take the address back when nobody expects it.
                let boost =
                    instances.iter().map(|it| i32::from(it.effective_priority) - i32::from(it.priority));
                let has_risen = self.boost.is_none_or(|before| boost.sum::<i32>() >= before);
                if (unfit.is_none() && has_risen) || is_last {
                    let held = self.recorded_file()?.map_or(Ok(false), |file| handover::is_held(&file))?;
                    return Ok(Inspection { instances, pools, unfit, held });
                }
            }
            deadline.clock().sleep(READINESS_PAUSE.min(deadline.remaining()));
        }
    }

    /// Prepares for another machine to take these addresses within `lease`. The fence, an nftables rule that delays new
    /// connections, stays up for that time.
    pub fn give_way(
        &self,
        addresses: &[IpAddr],
        lease: Duration,
        force: bool,
        journal: &mut Journal,
    ) -> Result<()> {
        let Some(delay) = self.delay else { return note_losses(addresses, journal) };
        let (fence, deadline) = (Fence::find()?, Deadline::on(self.clock, delay));
        journal.changed = true;
        let quiet = fence.during(addresses, || {
            quiet::await_quiet(&self.service, addresses, &deadline, force, journal)?;
            note_losses(addresses, journal)
        });
        if quiet.is_ok() { fence.raise(addresses, lease) } else { fence.lift().and(quiet) }
    }

    pub fn lift_fence(&self) -> Result<()> {
        self.delay.map_or(Ok(()), |_| Fence::find()?.lift())
    }

    fn recorded_file(&self) -> Result<Option<PathBuf>> {
        let mut entries = Record::peek(&self.record_folder)?.into_iter();
        Ok(entries.find(|entry| entry.key.balancer == NAME).map(|entry| entry.key.server.into()))
    }

    /// The record names the file while keepalived cannot, as when it is stopped.
    fn file(&self, router: &Router) -> Result<PathBuf> {
        match (self.recorded_file()?, router.hold(self.track_file.as_deref())) {
            (Some(file), current) if current.is_err() || handover::is_held(&file)? => Ok(file),
            (_, Err(_)) if router.instances.is_empty() => self.track_file.clone().ok_or_else(not_running),
            (_, current) => Ok(current?),
        }
    }

    fn hold(&self, file: &Path, journal: &mut Journal) -> Result<()> {
        let router = Router::observe()?;
        if !(router.is_out() && handover::is_held(file)?) {
            note_losses(&router.addresses(), journal)?;
            journal.changed = true;
            handover::hold(&router, file)?;
        }
        Ok(())
    }

    fn was_faulted(&self, instance: &Instance) -> bool {
        self.faulted.iter().flatten().any(|name| *name == instance.name)
    }

    /// For a machine that is returning: what would keep it in FAULT once its hold has ended.
    fn failing_check(&self, instances: &[Instance]) -> Result<Option<String>> {
        let file = self.recorded_file()?;
        for instance in instances.iter().filter(|it| self.faulted.is_some() && !self.was_faulted(it)) {
            let hold = instance.holds.iter().find(|hold| file.as_ref().is_none_or(|file| *file == hold.path));
            let is_held = hold.map_or(Ok(false), |hold| handover::is_held(&hold.path))?;
            if instance.faults > is_held.into() {
                return Ok(Some(format!(
                    "something that {} tracks is failing: see keepalived's log",
                    instance.name
                )));
            }
        }
        Ok(None)
    }

    fn is_awaited(&self, instance: &Instance) -> bool {
        let has_faulted_as_before = instance.state == State::Fault && self.was_faulted(instance);
        !(instance.state == State::Master || instance.hears_adverts || has_faulted_as_before)
    }
}

fn not_running() -> anyhow::Error {
    anyhow::Error::msg("keepalived runs no VRRP instance here. Start it, or name its track_file")
        .context(Unavailable)
}

fn note_losses(addresses: &[IpAddr], journal: &mut Journal) -> Result<()> {
    let count = connections::on(addresses)?.len() as u64;
    journal.notices.extend((count > 0).then(|| Notice::Vrrp(VrrpNotice::Lost(count, addresses.into()))));
    Ok(())
}

fn file_of(member: &Member) -> &Path {
    Path::new(&member.key.server)
}

impl Balancer for Vrrp {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let [host] = hosts else { bail!("a step for VRRP takes one host: the machine that it runs on") };
        let router = Router::observe()?;
        router.require_apart(&host.server)?;
        let file = self.file(&router)?;
        let setting = match (handover::is_held(&file)?, router.is_out()) {
            (false, _) => Setting::Ready,
            (true, true) => Setting::Maint,
            // A new configuration does not heed the file.
            (true, false) => Setting::Drain,
        };
        let key = Key { balancer: NAME.into(), pool: NAME.into(), server: file.display().to_string() };
        let priorities = router.instances.iter().map(|instance| instance.effective_priority);
        Ok(vec![Member {
            serving: !router.is_out(),
            weight: priorities.max().unwrap_or(0).into(),
            ..host.member(key, setting)
        }])
    }

    /// The floor is a fit peer, which only the controller can see.
    fn check(&self, members: &[&Member], _: MinAvailable, journal: &mut Journal) -> Result<()> {
        for member in members.iter().filter(|member| member.setting != self.out()) {
            let (router, file) = (Router::observe()?, file_of(member));
            if !router.instances.is_empty() {
                router.hold(Some(file))?;
            }
            if file.parent().is_some_and(|it| statfs(it).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC))
            {
                journal.notices.push(Notice::Vrrp(VrrpNotice::Volatile(file.into())));
            }
            self.delay.map_or(Ok(()), |_| Fence::find()?.check())?;
        }
        Ok(())
    }

    fn set(&self, members: &[(&Member, Traffic)], _: MinAvailable, journal: &mut Journal) -> Result<()> {
        for (member, traffic) in members {
            match traffic {
                // A virtual address can refuse new clients for only a few seconds, so `await_empty` does that.
                Traffic::Stopped => {}
                Traffic::Restored { setting, .. } if *setting != self.out() => {
                    // A killed run may have left its nftables table, which is empty by now.
                    self.lift_fence()?;
                    journal.changed = true;
                    handover::release(file_of(member))?;
                }
                Traffic::Out | Traffic::Restored { .. } => self.hold(file_of(member), journal)?,
            }
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        DrainPolicy { force, .. }: DrainPolicy,
        journal: &mut Journal,
    ) -> Result<Vec<String>> {
        for file in members.iter().map(|member| file_of(member)) {
            let addresses = Router::observe()?.addresses();
            let Some(delay) = self.delay.filter(|_| !addresses.is_empty()) else {
                self.hold(file, journal)?;
                continue;
            };
            let (fence, deadline) =
                (Fence::find()?, Deadline::on(self.clock, delay.min(deadline.remaining())));
            journal.changed = true;
            let moved = fence.during(&addresses, || {
                quiet::await_quiet(&self.service, &addresses, &deadline, force, journal)?;
                self.hold(file, journal)
            });
            moved.and(fence.lift())?;
        }
        Ok(Vec::new())
    }

    /// The machine must be fit first: if it preempts, it has the address seconds after its hold ends.
    fn await_ready(&self, members: &[&Member], deadline: &Deadline) -> Result<Vec<(Key, String)>> {
        let unfit = self.inspect(deadline)?.unfit;
        Ok(members.iter().filter_map(|member| Some((member.key.clone(), unfit.clone()?))).collect())
    }

    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(Key, String)>> {
        let deadline =
            Deadline::on(self.clock, deadline.remaining().max(Router::observe()?.down_timer() * 2));
        let router = Router::watch(&deadline, |it| !it.instances.iter().any(|it| self.is_awaited(it)))?;
        ensure!(!router.instances.is_empty(), not_running());
        let late = Vec::from_iter(router.instances.iter().filter(|instance| self.is_awaited(instance)));
        let why = listed(&late, |instance| match instance.state {
            State::Backup => format!("{} receives no adverts", instance.name),
            State::Init => format!("{} has not started", instance.name),
            _ => format!("{} is in FAULT", instance.name),
        });
        Ok(members
            .iter()
            .filter(|_| !late.is_empty())
            .map(|(member, _)| (member.key.clone(), why.clone()))
            .collect())
    }

    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>> {
        Ok(vec![Some(connections::on(&Router::observe()?.addresses())?.len() as u64); members.len()])
    }
}

//! What is checked before the first change, and what is worth a notice.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};

use super::instances::Instances;
use super::member::Member;
use super::process::Process;
use super::{Agent, Desired, Hidden, Leftovers, Notice, Wait, Weight};
use crate::reply::Switch;
use crate::state_file::lines;
use crate::{Admin, Exposure, Refusal, Selection, Server, ServerId, Snapshot, is_empty_slot, state_file};

/// A slot that loses its address while it is out stays out, and no address chooses it any more.
pub fn stranded_slots(snapshots: &[Snapshot], selection: &Selection, desired: &Desired) -> Option<Notice> {
    let is_unchosen = |server: &&Server| selection.has(server.id()) && !selection.picks(server);
    let stranded = snapshots.iter().flat_map(Snapshot::pools).flat_map(|pool| {
        pool.iter().filter(|it| it.is_stranded() && is_empty_slot(it, pool)).filter(is_unchosen)
    });
    let by_id: BTreeMap<_, _> = stranded.map(|server| (server.id(), server.clone())).collect();
    let stranded = Vec::from_iter(by_id.into_values());
    (desired.enables() && !stranded.is_empty()).then_some(Notice::StillOut(stranded))
}

/// HAProxy refuses to switch on a check that is not configured. Servers without it are passed
/// over as long as one has it, since trackers never do.
pub(super) fn require_checks(instances: &Instances) -> Result<(), Refusal> {
    let desired = &instances.desired;
    let Some(all) = ids(instances, |_| desired.must_have_checks) else { return Ok(()) };
    if desired.agent == Agent::Switched(true) && instances.servers().all(|s| s.state.agent == Switch::None) {
        return Err(Refusal::NoAgent(all));
    }
    let is_unchecked = |server: &Server| server.state.check == Switch::None && server.stat.tracks.is_none();
    if desired.health == Some(true) && instances.servers().all(is_unchecked) {
        return Err(Refusal::NoHealthCheck(all));
    }
    Ok(())
}

/// Why requests would be lost although the task ended well.
pub(super) fn exposure(instances: &Instances, first: &Snapshot) -> Option<Exposure> {
    let desired = &instances.desired;
    if desired.allow_exposure || !desired.stops_traffic() {
        return None;
    }
    let members = instances.processes.iter().flat_map(|process| process.members.values());
    let applies = |exposure: &&Exposure| {
        desired.ends_in_maint()
            && (desired.leftovers != Leftovers::Cut || matches!(exposure, Exposure::Forced { .. }))
    };
    let reached = instances.processes.len();
    let unreached =
        instances.short_of_processes().map(|configured| Exposure::UnreachedProcesses { configured, reached });
    let is_unseen = desired.must_be_certain
        && desired.wait == Wait::Empty
        && instances.old_workers.hidden() == Some(Hidden::OutOfSight);
    let configured = members.filter_map(|member| member.hazards.exposure.as_ref()).find(applies).cloned();
    // A task that names backends means only those, so the same address in another backend is fine.
    let twin = matches!(instances.selection, Selection::Named { backends: None, .. })
        .then(|| Exposure::of_twin(first, |server| instances.selection.picks(server)));
    configured.or(unreached).or(is_unseen.then_some(Exposure::OutOfSight)).or(twin.flatten())
}

/// Processes that share a state file must have the same servers, or each would erase the other's lines.
pub(super) fn require_own_state_files(processes: &[Process], snapshots: &[Snapshot]) -> Result<()> {
    let ids = |place: usize| snapshots[place].servers.iter().map(Server::id);
    for (place, process) in processes.iter().enumerate() {
        let shared = process.state_files()?.shared_with(processes[0].state_files()?);
        if let Some(path) = shared.filter(|_| place > 0 && !ids(place).eq(ids(0))) {
            bail!(Refusal::SharedStateFile(path.clone()));
        }
    }
    Ok(())
}

pub(super) fn require_writable_state_files(instances: &Instances) -> Result<()> {
    instances.processes.iter().try_for_each(|process| {
        let servers = process.members.values().map(|member| &member.server);
        let changing = servers.filter(|server| instances.desired.setting(server) != server.setting());
        process.state_files()?.require_writable(changing.map(|server| server.id().backend.as_str()))
    })
}

pub(super) fn notices_before(instances: &Instances, notices: &mut Vec<Notice>) -> Result<()> {
    let desired = &instances.desired;
    if desired.takes_out() && desired.agent == Agent::Unchanged {
        notices
            .extend(ids(instances, |server| server.state.agent == Switch::Enabled).map(Notice::AgentMayUndo));
    }
    if !desired.takes_out() && desired.weight != Weight::Unchanged {
        let keeps_agent = |server: &Server| desired.setting(server).agent == Switch::Enabled;
        notices.extend(ids(instances, keeps_agent).map(Notice::AgentMayReweigh));
    }
    let (choice, first) = (instances.session.state_file(), &instances.processes[0]);
    let unloaded = state_file::unloaded(choice, &*first.worker()?, &Vec::from_iter(first.members.keys()));
    notices.extend(unloaded.into_iter().map(Notice::StateFile));
    if desired.enables() && !first.state_files()?.is_empty() {
        let worker = first.worker()?;
        let is_pinned =
            |it: &Server| worker.configuration().is_ok_and(|all| lines::has_other_port(&it.state, all));
        notices.extend(ids(instances, is_pinned).map(Notice::OtherPort));
    }
    let reached = instances.processes.len();
    notices.extend(
        instances.short_of_processes().map(|configured| Notice::UnreachedProcesses { configured, reached }),
    );
    Ok(())
}

pub(super) fn notices_after_enabling(instances: &Instances, notices: &mut Vec<Notice>) {
    // A server that its agent keeps out while it comes back is left to the wait for health.
    let members = instances.processes.iter().flat_map(|process| process.members.values());
    let by_agent = members.filter(|it| instances.desired.prove_health && it.is_out_by_agent());
    let by_agent: HashSet<&ServerId> = by_agent.flat_map(Member::with_followers).map(Server::id).collect();
    let is_blocked =
        |server: &&Server| server.effective_admin() != Admin::Ready && !by_agent.contains(server.id());
    let blocked: Vec<Server> = instances.servers().filter(is_blocked).cloned().collect();
    notices.extend((!blocked.is_empty()).then_some(Notice::StillOut(blocked)));
    if instances.desired.prove_health || instances.desired.wait == Wait::Healthy {
        let is_unchecked =
            |server: &Server| server.state.check != Switch::None && !server.has_running_check();
        notices.extend(ids(instances, is_unchecked).map(Notice::Unchecked));
    }
}

/// `None` if it applies to none.
fn ids(instances: &Instances, applies: impl Fn(&Server) -> bool) -> Option<Vec<ServerId>> {
    let ids: Vec<_> =
        instances.servers().filter(|server| applies(server)).map(|server| server.id().clone()).collect();
    (!ids.is_empty()).then_some(ids)
}

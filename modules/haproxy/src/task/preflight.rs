//! What is checked before the first change, and what is worth a warning.

use anyhow::{Result, ensure};
use sluice_protocol::Report;

use super::fleet::Fleet;
use super::goal::Wait;
use super::waiting::why_not_serving;
use crate::reply::{self, Switch};
use crate::selection::listed;
use crate::sockets::first_contact;
use crate::{Admin, Client, Server};

pub fn require_admin(client: &Client) -> Result<()> {
    let level = first_contact(|| client.query("show cli level", |reply| Ok(reply::excerpt(reply))))?;
    // HAProxy 1.8 has no such command, and refuses the change itself.
    ensure!(
        level != "user" && level != "operator",
        "Permission denied: the socket {} has level {level}, and changes need `level admin` on its line in \
         HAProxy's configuration",
        client.address()
    );
    Ok(())
}

/// HAProxy refuses to switch on a check that is not configured. Servers without it are passed
/// over as long as one has it, since trackers never do.
pub fn require_checks(fleet: &Fleet) -> Result<()> {
    let goal = &fleet.goal;
    let lacking = |switch: fn(&Server) -> Switch| {
        goal.admin == Admin::Ready
            && servers(fleet).next().is_some()
            && servers(fleet).all(|s| switch(s) == Switch::None)
    };
    let tracking = servers(fleet).any(|server| server.stat.tracks.is_some());
    for (option, what, refused) in [
        ("agent", "Agent", goal.agent && lacking(|server| server.state.agent)),
        ("health", "Health check", goal.health && !tracking && lacking(|server| server.state.check)),
    ] {
        let names = || listed(servers(fleet), |server| server.id().to_string());
        ensure!(
            !refused,
            "{what} was not configured on {}, so it cannot be enabled. Leave out {option}: true",
            names()
        );
    }
    Ok(())
}

pub fn warn_before(fleet: &Fleet, report: &mut Report) {
    let goal = &fleet.goal;
    if goal.admin != Admin::Ready && !goal.agent {
        let advice = "has an agent check, which undoes this state if it answers `ready`. Set agent: true to switch \
                      it off while the server is out";
        warn_of(fleet, report, |server| server.state.agent == Switch::Enabled, advice);
    }
    if let Some(configured) = fleet.short_of_processes() {
        report.warn(format!(
            "HAProxy runs {configured} processes (nbproc) and this task reaches {}. List each process's socket in \
             socket, or give master_socket alone",
            fleet.processes.len()
        ));
    }
}

pub fn warn_after_enabling(fleet: &Fleet, report: &mut Report) {
    let mut blocked = servers(fleet).filter(|server| server.effective_admin() != Admin::Ready).peekable();
    if blocked.peek().is_some() {
        report.warn(format!("enabled, but still out of rotation: {}", listed(blocked, why_not_serving)));
    }
    if fleet.goal.wait == Wait::Healthy {
        let advice = "was not checked: its health check is switched off or paused. Take it out and put it back \
                      with health: true";
        warn_of(
            fleet,
            report,
            |server| server.state.check != Switch::None && !server.has_running_check(),
            advice,
        );
    }
}

fn warn_of(fleet: &Fleet, report: &mut Report, applies: impl Fn(&Server) -> bool, advice: &str) {
    let names = listed(servers(fleet).filter(|server| applies(server)), |server| server.id().to_string());
    if !names.is_empty() {
        report.warn(format!("{names} {advice}"));
    }
}

fn servers(fleet: &Fleet) -> impl Iterator<Item = &Server> {
    fleet.processes.iter().flat_map(|process| process.targets.values()).map(|target| &target.server)
}

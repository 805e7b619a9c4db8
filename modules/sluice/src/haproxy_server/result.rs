//! The result of the haproxy_server module.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Serialize;
use sluice_haproxy::ops::servers::Settings;
use sluice_haproxy::{Admin, Name, Server};
use sluice_protocol::Shape::{Bool, Int, List, Str};
use sluice_protocol::{Report, Returned};

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::new("added", List(&Str), "The names of the servers that were added; after a failure, so far."),
    Returned::new("updated", List(&Str), "Those whose address, weight or maxconn changed."),
    Returned::new("removed", List(&Str), "Those that were deleted."),
    Returned::dicts("servers", "The backend's servers after the task. In check mode, before it.", &[
        Returned::new("server", Str, "Its name."),
        Returned::new("address", Str, "V(IP:PORT). Null if it has none."),
        Returned::new("weight", Int, "The weight as set."),
        Returned::new("maxconn", Int, "V(0) for no limit."),
        Returned::new("admin_state", Str, "V(ready), V(drain) or V(maint)."),
        Returned::new("status", Str, "The status in C(show stat)."),
    ]),
    Returned::new("drained", Bool, "Whether servers were to go, and it is certain that no session of theirs is left."),
    Returned::new("survives_reload", Bool, "Whether the configuration's files have these servers with these addresses, weights and limits, and none that is to go. False too if they cannot be read."),
    Returned::new("msg", Str, "Says that a reload would undo it.").when("unless RV(survives_reload)"),
];

#[derive(Serialize)]
struct Row<'a> {
    server: &'a Name,
    address: Option<SocketAddr>,
    weight: u16,
    maxconn: u32,
    admin_state: Admin,
    status: &'a str,
}

/// A server's settings before and after; `None` where it does not exist.
pub type Difference<'a> = (&'a Name, Option<Settings>, Option<Settings>);

pub fn differences<'a>(before: &'a [Server], after: &'a [Server]) -> Vec<Difference<'a>> {
    let mut sides = BTreeMap::<&Name, [Option<Settings>; 2]>::new();
    for (side, pool) in [before, after].into_iter().enumerate() {
        pool.iter().for_each(|it| sides.entry(&it.id().name).or_default()[side] = Some(Settings::of(it)));
    }
    sides.into_iter().map(|(name, [before, after])| (name, before, after)).collect()
}

pub fn write(differences: &[Difference], pool: &[Server], drained: bool, report: &mut Report) {
    for (key, existed, exists) in [("added", false, true), ("updated", true, true), ("removed", true, false)]
    {
        let is_it = |(_, before, after): &&Difference| {
            (before.is_some(), after.is_some()) == (existed, exists) && before != after
        };
        report.set(key, Vec::from_iter(differences.iter().filter(is_it).map(|(name, ..)| name)));
    }
    let rows = pool.iter().map(|server| Row {
        server: &server.id().name,
        address: server.address(),
        weight: server.state.weight,
        maxconn: server.stat.maxconn,
        admin_state: server.state.admin,
        status: &server.stat.status,
    });
    report.set("servers", Vec::from_iter(rows));
    report.set("drained", drained);
}

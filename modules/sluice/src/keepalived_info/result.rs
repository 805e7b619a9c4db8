//! The result of the keepalived_info module.

use anyhow::Result;
use serde_json::json;
use sluice_ipvs::keepalived::Keepalived;
use sluice_protocol::Shape::{Bool, Float, Int, List, Str};
use sluice_protocol::{Report, Returned};
use sluice_vrrp::{Router, handover};

pub const RETURNS: &[Returned] = &[
    Returned::dicts(
        "instances",
        "The VRRP instances.",
        &[
            Returned::new("name", Str, "As in the configuration."),
            Returned::new("state", Str, "V(master), V(backup), V(fault) or V(init)."),
            Returned::new("router_id", Int, "Its C(virtual_router_id)."),
            Returned::new("interface", Str, "Where it sends its adverts."),
            Returned::new("sync_group", Str, "Its sync group, or null."),
            Returned::new("priority", Int, "As configured."),
            Returned::new("effective_priority", Int, "With the weights of what it tracks."),
            Returned::new("preempts", Bool, "Whether it takes over from a master of lower priority."),
            Returned::new("preempt_delay", Float, "Seconds that it waits before that."),
            Returned::new("advert_interval", Float, "Seconds between its adverts."),
            Returned::new("addresses", List(&Str), "Its virtual addresses, with the excluded ones."),
            Returned::new("source_address", Str, "Where its adverts come from, or null."),
            Returned::new(
                "master_address",
                Str,
                "For a backup, the master whose advert it last received. Otherwise null.",
            ),
            Returned::new("master_priority", Int, "That master's priority, or null."),
            Returned::new(
                "hears_adverts",
                Bool,
                "Whether it is a backup that received an advert. See O(listen).",
            ),
            TRACK_FILES,
            HELD,
        ],
    ),
    Returned::dicts(
        "servers",
        "The real servers, once for each service.",
        &[
            Returned::new("service", Str, "Such as V(tcp 192.0.2.1:80) or V(fwmark 5)."),
            Returned::new("server_address", Str, "The address and port in the IPVS table."),
            Returned::new("weight", Int, "As configured."),
            Returned::new(
                "effective_weight",
                Int,
                "What keepalived gives it now. 0 while it is down or held.",
            ),
            Returned::new(
                "inhibit_on_failure",
                Bool,
                "Whether a failure leaves it in the table, at weight 0.",
            ),
            Returned::dicts(
                "checks",
                "Its checks.",
                &[
                    Returned::new("type", Str, "Such as V(HTTP_GET) or V(FILE_CHECK)."),
                    Returned::new("up", Bool, "Whether it passes."),
                ],
            ),
            TRACK_FILES,
            HELD,
        ],
    ),
];

const TRACK_FILES: Returned = Returned::new("track_files", List(&Str), "The files that can hold it out.");
const HELD: Returned = Returned::new("held", Bool, "Whether one of them does.");

pub fn write(router: &Router, keepalived: &Keepalived, report: &mut Report) -> Result<()> {
    let mut instances = Vec::new();
    for instance in &router.instances {
        let (mut shown, mut is_held) = (json!(instance), false);
        for hold in &instance.holds {
            is_held |= handover::is_held(&hold.path)?;
        }
        shown["track_files"] = instance.holds.iter().map(|hold| hold.path.to_string_lossy()).collect();
        shown["held"] = is_held.into();
        instances.push(shown);
    }
    let servers = keepalived.reals().map(|((service, address), real)| {
        let holds = real.tracks.iter().filter(|track| track.takes_out(real, 1));
        json!({
            "service": service.to_string(),
            "server_address": address,
            "weight": real.weight,
            "effective_weight": real.given,
            "inhibit_on_failure": real.inhibits,
            "checks": real.checks,
            "track_files": Vec::from_iter(holds.map(|track| track.file.to_string_lossy())),
            "held": keepalived.holding(real).next().is_some(),
        })
    });
    report.set("instances", instances);
    report.set("servers", Vec::from_iter(servers));
    Ok(())
}

//! Verdicts as the task's result: its keys, and the words for what is in the way.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Serialize;
use sluice_ports::address::Protocol;
use sluice_ports::claim::Claim;
use sluice_ports::entry::Entry;
use sluice_ports::forwarding::Kind;
use sluice_ports::verdict::{Cause, Conflict, Doubt, Owner, Status, Verdict};
use sluice_protocol::Shape::{Bool, Float, Int, Str};
use sluice_protocol::{Report, Returned};

const WHEN: &str = "success, and failure by a conflict or an unchecked port";
const NAME: Returned = Returned::new("name", Str, "The entry's name, or else its C(host:port).");
const HOST: Returned = Returned::new("host", Str, "The entry's host.");
const PORT: Returned = Returned::new("port", Int, "The port.");
const PROTOCOL: Returned = Returned::new("protocol", Str, "V(tcp) or V(udp).");

pub const RETURNS: &[Returned] = &[
    Returned::dicts(
        "ports",
        "Every entry, in order. A range gives one item for each port, and a disabled entry only its name and status.",
        &[NAME, HOST, PORT, PROTOCOL, Returned::new("status", Str, "V(free), V(haproxy), V(allowed), V(unchecked), V(conflict) or V(skipped).")],
    )
    .when(WHEN),
    Returned::dicts(
        "conflicts",
        "Every conflict, in the order of the entries. A port with several causes has an item for each.",
        &[
            NAME,
            HOST,
            PORT,
            PROTOCOL,
            Returned::new("address", Str, "The IP address and port in question."),
            Returned::new("reason", Str, "V(held) by a local socket, taken by V(ipvs) or V(nat), V(answers) a probe, or V(duplicate) of another entry."),
            Returned::new("process", Str, "The name of the process that uses the port, or null."),
            Returned::new("pid", Int, "Its process id, or null."),
            Returned::new("uid", Int, "The user who opened the socket, or null."),
            Returned::new("msg", Str, "The conflict's line in the failure message."),
        ],
    )
    .when(WHEN),
    Returned::new("haproxy_running", Bool, "Whether an HAProxy answered on O(haproxy_socket).").when(WHEN),
    Returned::new("elapsed", Float, "Seconds spent on checking and waiting.").when(WHEN),
];

#[derive(Default, Serialize)]
struct Subject {
    name: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    protocol: Option<Protocol>,
}

impl Subject {
    fn of(claim: &Claim) -> Self {
        Subject {
            name: Some(claim.name()),
            host: Some(claim.host.to_string()),
            port: Some(claim.port),
            protocol: Some(claim.protocol),
        }
    }
}

#[derive(Serialize)]
struct PortItem {
    #[serde(flatten)]
    subject: Subject,
    status: Status,
}

#[derive(Serialize)]
struct ConflictItem<'a> {
    #[serde(flatten)]
    subject: Subject,
    address: SocketAddr,
    reason: &'static str,
    process: Option<&'a str>,
    pid: Option<u32>,
    uid: Option<u32>,
    msg: String,
}

impl<'a> ConflictItem<'a> {
    fn new(claim: &Claim, Conflict { address, cause }: &'a Conflict) -> Self {
        let (reason, uid, process) = match cause {
            Cause::InUse(socket, Owner::Known(process)) => ("held", Some(socket.uid), Some(process)),
            Cause::InUse(socket, _) => ("held", Some(socket.uid), None),
            Cause::Diverted(by) => (if by.kind == Kind::Ipvs { "ipvs" } else { "nat" }, None, None),
            Cause::Answers => ("answers", None, None),
            Cause::Duplicate(_) => ("duplicate", None, None),
        };
        let name = claim.name();
        let label = if name == address.to_string() { String::new() } else { format!("{name}: ") };
        ConflictItem {
            subject: Subject::of(claim),
            address: *address,
            reason,
            process: process.map(|process| process.name.as_str()),
            pid: process.map(|process| process.pid),
            uid,
            msg: format!("{label}{address}/{} {cause}", claim.protocol),
        }
    }
}

/// Fills in `ports` and `conflicts`, and returns the message for the conflicts, if there are any.
pub fn report(
    entries: &[Entry],
    claims: &[Claim],
    verdicts: &[Verdict],
    report: &mut Report,
) -> Option<String> {
    let mut judged = claims.iter().zip(verdicts);
    let mut ports = Vec::new();
    for entry in entries {
        match &entry.target {
            Some(target) => ports.extend(
                (judged.by_ref().take(target.ports.len()))
                    .map(|(claim, verdict)| PortItem { subject: Subject::of(claim), status: verdict.status }),
            ),
            None => ports.push(PortItem {
                subject: Subject { name: entry.name.clone(), ..Subject::default() },
                status: Status::Skipped,
            }),
        }
    }
    report.set("ports", ports);

    let judged = claims.iter().zip(verdicts);
    let conflicts: Vec<_> =
        judged.flat_map(|(claim, v)| v.conflicts.iter().map(|c| ConflictItem::new(claim, c))).collect();
    report.set("conflicts", &conflicts);
    let lines: Vec<_> = conflicts.iter().map(|conflict| conflict.msg.as_str()).collect();
    (!lines.is_empty())
        .then(|| format!("{}:\n- {}", counted(lines.len(), "port conflict"), lines.join("\n- ")))
}

/// The message for the ports that could not be checked, with a line for each cause and its cure.
pub fn unchecked(claims: &[Claim], verdicts: &[Verdict], as_root: bool) -> Option<String> {
    let mut causes: BTreeMap<&Doubt, Vec<&Claim>> = BTreeMap::new();
    for (claim, verdict) in claims.iter().zip(verdicts) {
        verdict.doubts.iter().for_each(|doubt| causes.entry(doubt).or_default().push(claim));
    }
    let line = |(doubt, claims): (&Doubt, Vec<&Claim>)| {
        let others = if claims.len() > 1 { format!(" and {} more", claims.len() - 1) } else { String::new() };
        let cure = match doubt {
            Doubt::Forwarding(Kind::Nat, _) | Doubt::Owner if !as_root => "Set become: true",
            Doubt::Probe(_) => "To do without probes, set probe: false",
            _ => "To go on without knowing, set allow_unchecked: true",
        };
        format!("{}{others}: {doubt}. {cure}", claims[0].name())
    };
    let lines: Vec<_> = causes.into_iter().map(line).collect();
    let count = verdicts.iter().filter(|verdict| verdict.status == Status::Unchecked).count();
    (count > 0).then(|| format!("{} could not be checked:\n- {}", counted(count, "port"), lines.join("\n- ")))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use compact_str::CompactString;
use serde::Serialize;

use super::{Result, number, unexpected};
use crate::ServerId;

/// In order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Admin {
    Ready,
    Drain,
    Maint,
}

impl fmt::Display for Admin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Admin::Ready => "ready",
            Admin::Drain => "drain",
            Admin::Maint => "maint",
        })
    }
}

/// A row of `show servers state`: the truth behind the status.
#[derive(Clone, Debug)]
pub struct State {
    pub id: ServerId,
    /// `None` for a Unix socket, or a name that is not resolved.
    pub address: Option<CompactString>,
    pub port: Option<u16>,
    /// The host name that its address comes from.
    pub fqdn: Option<CompactString>,
    /// Whether that name was set at run time. Only HAProxy 2 tells.
    pub renamed: bool,
    /// Whether it is a slot for DNS SRV records.
    pub from_srv_record: bool,
    /// `disabled` in the configuration, whatever has been set since.
    pub configured_disabled: bool,
    pub operational: Operational,
    /// What an operator has set on this very server.
    pub admin: Admin,
    /// What comes from the server that it tracks.
    pub inherited: Admin,
    /// In maintenance because its name does not resolve.
    pub unresolved: bool,
    pub weight: u16,
    pub initial_weight: u16,
    pub check: Switch,
    /// Maintenance pauses checks, and HAProxy resumes only those that are switched on when it ends.
    pub check_paused: bool,
    pub agent: Switch,
    /// Its check has had no result yet, also before a reload that kept its state.
    pub is_unchecked: bool,
    /// Where its check goes, if `addr` says so. HAProxy 2.2 does not tell.
    pub check_ip: Option<IpAddr>,
}

impl State {
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.as_ref()?.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// Whether both are slots of one `server-template` that DNS fills, as far as the state tells.
    pub fn shares_name_with(&self, other: &State) -> bool {
        self.fqdn.is_some() && self.id != other.id && (&self.fqdn, self.port) == (&other.fqdn, other.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operational {
    Down,
    /// Up, and in slowstart.
    Starting,
    Up,
    /// NOLB: only sticky clients reach it.
    Stopping,
}

/// A health check or an agent check.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    None,
    Disabled,
    Enabled,
}

const FORCED_MAINT: u32 = 0x01;
const INHERITED_MAINT: u32 = 0x02;
const CONFIGURED_MAINT: u32 = 0x04;
const FORCED_DRAIN: u32 = 0x08;
const INHERITED_DRAIN: u32 = 0x10;
const UNRESOLVED: u32 = 0x20;
const RENAMED: u32 = 0x40;
const CHECK_CONFIGURED: u32 = 0x02;
const CHECK_ENABLED: u32 = 0x04;
const CHECK_PAUSED: u32 = 0x08;
const CHECK_INITIALIZING: &str = "1";

const COLUMNS: [&str; 11] = [
    "be_name",
    "srv_name",
    "srv_addr",
    "srv_port",
    "srv_op_state",
    "srv_admin_state",
    "srv_uweight",
    "srv_iweight",
    "srv_check_state",
    "srv_agent_state",
    "srv_fqdn",
];

pub fn state(reply: &[u8]) -> Result<Vec<State>> {
    state_of(reply, None)
}

/// With `names`, the rows of servers of other names are passed over unread.
pub fn state_of(reply: &[u8], names: Option<&BTreeSet<&str>>) -> Result<Vec<State>> {
    let text = super::text(reply);
    let mut lines = text.lines().skip(1);
    let header = lines.next().and_then(|line| line.strip_prefix("# "));
    let header = header.ok_or_else(|| unexpected("show servers state", reply))?;
    let places = super::columns("show servers state", header.split(' ').map(str::as_bytes), COLUMNS)?;
    let width = places.iter().max().map_or(0, |last| last + 1);
    // HAProxy 1.8 has no `srvrecord`.
    let optional = ["srvrecord", "srv_check_status", "srv_check_addr"]
        .map(|name| header.split(' ').position(|it| it == name));
    let reach = optional.iter().flatten().fold(width, |reach, place| reach.max(place + 1));
    let mut fields = Vec::new();
    let parse = |line| {
        fields.clear();
        fields.extend(str::split_ascii_whitespace(line).take(reach));
        if fields.len() < width {
            return Err(unexpected("show servers state", str::as_bytes(line)));
        }
        row(places.map(|place| fields[place]), optional.map(|place| fields.get(place?).copied()))
    };
    let [_, name_place, ..] = places;
    let is_wanted = |line: &&str| {
        names.is_none_or(|names| {
            line.split_ascii_whitespace().nth(name_place).is_none_or(|it| names.contains(it))
        })
    };
    lines.filter(is_wanted).map(parse).collect()
}

fn row(
    fields: [&str; COLUMNS.len()],
    [srv_record, check_status, check_ip]: [Option<&str>; 3],
) -> Result<State> {
    let [backend, name, address, port, operational, admin, weight, initial_weight, check, agent, fqdn] =
        fields;
    let (flags, check): (u32, u32) = (number("srv_admin_state", admin)?, number("srv_check_state", check)?);
    let admin = |maint, drain| match (flags & maint != 0, flags & drain != 0) {
        (true, _) => Admin::Maint,
        (false, true) => Admin::Drain,
        (false, false) => Admin::Ready,
    };
    Ok(State {
        id: ServerId::new(backend, name)?,
        address: (address != "-").then(|| address.into()),
        port: port.parse().ok().filter(|port| *port != 0),
        fqdn: (fqdn != "-").then(|| fqdn.into()),
        renamed: flags & RENAMED != 0,
        from_srv_record: srv_record.is_some_and(|record| record != "-"),
        configured_disabled: flags & CONFIGURED_MAINT != 0,
        operational: match operational {
            "0" => Operational::Down,
            "1" => Operational::Starting,
            "2" => Operational::Up,
            "3" => Operational::Stopping,
            _ => return Err(unexpected("show servers state", fields.join(" ").as_bytes())),
        },
        admin: admin(FORCED_MAINT, FORCED_DRAIN),
        inherited: admin(INHERITED_MAINT, INHERITED_DRAIN),
        unresolved: flags & UNRESOLVED != 0,
        weight: number("srv_uweight", weight)?,
        initial_weight: number("srv_iweight", initial_weight)?,
        check: switch(check),
        check_paused: check & CHECK_PAUSED != 0,
        agent: switch(number("srv_agent_state", agent)?),
        is_unchecked: check_status == Some(CHECK_INITIALIZING),
        check_ip: check_ip.filter(|ip| *ip != "-").and_then(|ip| ip.parse().ok()),
    })
}

fn switch(flags: u32) -> Switch {
    match (flags & CHECK_CONFIGURED != 0, flags & CHECK_ENABLED != 0) {
        (false, _) => Switch::None,
        (true, false) => Switch::Disabled,
        (true, true) => Switch::Enabled,
    }
}

use std::borrow::Cow;

use compact_str::CompactString;
use csv::{ByteRecord, ReaderBuilder};

use super::{Counters, Result, number, unexpected};
use crate::ServerId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Frontend,
    Backend,
    Server,
}

/// A row of `show stat`.
#[derive(Clone, Debug)]
pub struct Stat {
    pub kind: Kind,
    /// A proxy's own row has the name `FRONTEND` or `BACKEND`.
    pub id: ServerId,
    /// The proxy's and the server's numbers. They may change at a reload.
    pub numbers: (i64, i64),
    /// For people. Decisions rest on `show servers state`.
    pub status: CompactString,
    pub sessions: u64,
    pub queue: u64,
    pub total_sessions: u64,
    /// How often the balancing algorithm chose it.
    pub balanced: u64,
    pub retries: u64,
    /// Since its last session began. `None` if it has had none.
    pub idle_seconds: Option<u32>,
    /// Since its state last changed.
    pub unchanged_seconds: u32,
    /// Whether a check has failed while it was up.
    pub has_failed_check: bool,
    /// The effective weight, which is low during slowstart.
    pub weight: u64,
    /// 0 for none.
    pub maxconn: u32,
    pub backup: bool,
    pub tracks: Option<ServerId>,
    pub check: Probe,
    pub check_code: Option<u32>,
    pub check_detail: String,
    pub agent: Probe,
    /// Of a backend: its algorithm takes no weight at run time, or does not share clients out by it.
    pub has_fixed_shares: bool,
    /// Only from [`stat_with_counters`].
    pub counters: Option<Box<Counters>>,
}

/// Where a health check or an agent check stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    /// The last result, such as `L7OK`; empty unless the check is running.
    pub status: CompactString,
    pub milliseconds: Option<u32>,
    pub in_progress: bool,
    /// Whether its results so far allow the server to be up.
    pub has_risen: bool,
}

impl Probe {
    fn new(status: &str, [duration, health, rise]: [Option<u64>; 3]) -> Self {
        // The star marks a check in progress, before the result of the last one.
        let last = status.strip_prefix("* ");
        Probe {
            status: last.unwrap_or(status).into(),
            milliseconds: duration.and_then(|time| time.try_into().ok()),
            in_progress: last.is_some(),
            has_risen: health >= rise,
        }
    }
}

impl Stat {
    /// The sessions that were sent to it, without the retries that HAProxy counts in the total.
    pub fn arrivals(&self) -> u64 {
        self.total_sessions.saturating_sub(self.retries)
    }

    /// The status has a count, as in `UP 1/3`: `rise` or `fall` has not been reached yet.
    pub fn in_transition(&self) -> bool {
        self.status.split(' ').nth(1).is_some_and(|word| word.ends_with(|c: char| c.is_ascii_digit()))
    }

    pub fn check_passed(&self) -> bool {
        matches!(self.check.status.as_str(), "L4OK" | "L6OK" | "L7OK" | "L7OKC" | "PROCOK")
    }
}

const COLUMNS: [&str; 17] = [
    "type",
    "pxname",
    "svname",
    "iid",
    "sid",
    "status",
    "scur",
    "qcur",
    "stot",
    "weight",
    "bck",
    "tracked",
    "check_status",
    "check_code",
    "agent_status",
    "check_desc",
    "last_chk",
];

/// Numbers that a row may leave empty.
const FIGURES: [&str; 12] = [
    "lastchg",
    "chkfail",
    "slim",
    "lbtot",
    "wretr",
    "lastsess",
    "check_duration",
    "check_health",
    "check_rise",
    "agent_duration",
    "agent_health",
    "agent_rise",
];

pub fn stat(reply: &[u8]) -> Result<Vec<Stat>> {
    table(reply, false)
}

pub fn stat_with_counters(reply: &[u8]) -> Result<Vec<Stat>> {
    table(reply, true)
}

fn table(reply: &[u8], with_counters: bool) -> Result<Vec<Stat>> {
    let table = reply.strip_prefix(b"# ").ok_or_else(|| unexpected("show stat", reply))?;
    let mut reader = ReaderBuilder::new().flexible(true).from_reader(table);
    let header = reader.byte_headers().map_err(|error| error.to_string())?.clone();
    let places = super::columns("show stat", &header, COLUMNS)?;
    let place_of = |column: &str| header.iter().position(|name| name == column.as_bytes());
    let (figures, counters) = (FIGURES.map(place_of), Counters::COLUMNS.map(place_of));
    let algorithm = place_of("algo");
    let (mut record, mut rows) = (ByteRecord::new(), Vec::new());
    while reader.read_byte_record(&mut record).map_err(|error| error.to_string())? {
        if places.iter().any(|place| *place >= record.len()) {
            return Err(unexpected("show stat", &Vec::from_iter(&record).join(&b',')));
        }
        // One check of the row's encoding is quicker than one of each field's.
        let whole = str::from_utf8(record.as_slice()).ok();
        let checked = |place| whole?.get(record.range(place)?);
        let texts =
            places.map(|place| checked(place).map_or_else(|| super::text(&record[place]), Cow::Borrowed));
        let Some(mut stat) = row(texts, figures.map(|place| figure(&record, place)))? else { continue };
        if stat.kind == Kind::Backend {
            stat.has_fixed_shares =
                matches!(algorithm.and_then(|place| record.get(place)), Some(b"first" | b"static-rr"));
        } else if with_counters && stat.kind == Kind::Server {
            stat.counters = Some(Box::new(Counters::new(counters.map(|place| figure(&record, place)))));
        }
        rows.push(stat);
    }
    Ok(rows)
}

fn figure(record: &ByteRecord, place: Option<usize>) -> Option<u64> {
    // Straight from the bytes, since a large table has a hundred thousand of these.
    let add = |sum: u64, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
    record.get(place?).filter(|field| !field.is_empty())?.iter().try_fold(0, add)
}

fn row(fields: [Cow<str>; COLUMNS.len()], figures: [Option<u64>; FIGURES.len()]) -> Result<Option<Stat>> {
    let [kind, proxy, name, iid, sid, status, scur, qcur, stot, weight, bck, tracked, check @ ..] = fields;
    let [check_status, check_code, agent_status, check_desc, last_chk] = check;
    let [lastchg, chkfail, figures @ ..] = figures;
    let [slim, lbtot, wretr, lastsess, check_duration, check_health, check_rise, agent @ ..] = figures;
    let kind = match &*kind {
        "0" => Kind::Frontend,
        "1" => Kind::Backend,
        "2" => Kind::Server,
        _ => return Ok(None),
    };
    let unless_frontend = |field, text| if kind == Kind::Frontend { Ok(0) } else { number(field, text) };
    Ok(Some(Stat {
        kind,
        id: ServerId::new(&proxy, &name)?,
        numbers: (number("iid", &iid)?, number("sid", &sid)?),
        status: status.into(),
        sessions: number("scur", &scur)?,
        queue: unless_frontend("qcur", &qcur)?,
        total_sessions: number("stot", &stot)?,
        balanced: lbtot.unwrap_or(0),
        retries: wretr.unwrap_or(0),
        idle_seconds: lastsess.and_then(|seconds| seconds.try_into().ok()),
        unchanged_seconds: lastchg.and_then(|seconds| seconds.try_into().ok()).unwrap_or(u32::MAX),
        has_failed_check: chkfail > Some(0),
        weight: unless_frontend("weight", &weight)?,
        maxconn: slim.and_then(|limit| limit.try_into().ok()).unwrap_or(0),
        backup: kind == Kind::Server && bck == "1",
        tracks: tracked.split_once('/').map(|(backend, name)| ServerId::new(backend, name)).transpose()?,
        check: Probe::new(&check_status, [check_duration, check_health, check_rise]),
        // HAProxy clears it to 0 when the next check begins.
        check_code: check_code.parse().ok().filter(|code| *code != 0),
        agent: Probe::new(&agent_status, agent),
        has_fixed_shares: false,
        counters: None,
        check_detail: if last_chk.is_empty() {
            check_desc.into_owned()
        } else {
            format!("{check_desc}: {last_chk}")
        },
    }))
}

//! Reads `keepalived.data`, which keepalived's VRRP process writes on SIGUSR1. Pure.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use sluice_keepalived::dump::{Section, sections};

/// A weight that takes this much off a priority is a fault too.
const FAULT_WEIGHT: i32 = -254;
/// The lines that count an instance's faults. keepalived 2.3 renamed the first to the second.
const FAULT_COUNTS: [&str; 4] = [
    "Number of interface and track script faults = ",
    "Number of tracker faults = ",
    "Number of track scripts init = ",
    "Number of config faults = ",
];
/// keepalived 2.3 gives an interface's faults a line each, and no longer counts them with the others.
const INTERFACE_FAULTS: [&str; 5] =
    ["i/f down", "base i/f down", "duplicate VRID", "no source IP address", "config error"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has just started, or waits for a script's first result.
    #[default]
    Init,
    Backup,
    Master,
    Fault,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Instance {
    pub name: String,
    pub state: State,
    pub router_id: u8,
    pub interface: String,
    pub sync_group: Option<String>,
    pub priority: u8,
    pub effective_priority: u8,
    pub preempts: bool,
    pub preempt_delay: f64,
    pub advert_interval: f64,
    pub addresses: Vec<IpAddr>,
    /// Where its adverts come from.
    pub source_address: Option<IpAddr>,
    /// This and `master_priority` come from the last advert that a backup received, however long ago.
    pub master_address: Option<IpAddr>,
    pub master_priority: Option<u8>,
    /// Not in the dump: whether a backup has received an advert while it was watched.
    pub hears_adverts: bool,
    /// How many of the things that it tracks put it in FAULT, or have yet to give a result.
    #[serde(skip)]
    pub faults: u8,
    /// Those of its track files in which a 1 is a fault.
    #[serde(skip)]
    pub holds: Vec<Hold>,
    /// When it will take over, in seconds of keepalived's clock. Each advert that it accepts delays that.
    #[serde(skip)]
    pub takes_over_at: Option<f64>,
    /// Only its sync group keeps it from being master.
    #[serde(skip)]
    pub wants_to_be_master: bool,
    /// How long a backup waits without adverts before it takes over.
    #[serde(skip)]
    pub down_timer: Duration,
    /// Its adverts go inside IPsec's authentication header.
    #[serde(skip)]
    pub uses_ah: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub name: String,
    pub path: PathBuf,
}

impl Instance {
    /// Whether it has accepted an advert since the dump that `earlier` came from.
    pub fn has_received_since(&self, earlier: &Instance) -> bool {
        // An advert that it discards moves the time by microseconds.
        let was_put_off = |(now, then): (f64, f64)| now - then > 0.005;
        [self, earlier].iter().all(|it| it.state == State::Backup)
            && !self.wants_to_be_master
            && self.takes_over_at.zip(earlier.takes_over_at).is_some_and(was_put_off)
    }
}

pub fn parse(text: &str) -> Result<Vec<Instance>> {
    let sections = sections(text)?;
    let parts = |title, start: &'static str| {
        let titled = sections.iter().filter(move |section| section.title == title);
        titled.flat_map(move |section| section.parts(|line| line.strip_prefix(start)))
    };
    let instances = parts("VRRP Topology", "VRRP Instance = ").map(|part| instance(&part));
    let mut instances = instances.collect::<Result<Vec<_>>>().context("cannot understand its dump")?;
    // Unlike an instance's own list, a file's has the members of a sync group too.
    // keepalived 2.0 has the longer title.
    for file in
        ["Track file = ", "VRRP Track file = "].into_iter().flat_map(|it| parts("VRRP Track files", it))
    {
        let path = file.need("File = ")?;
        for (name, weight) in file.lines.iter().filter_map(|line| line.rsplit_once(", weight ")) {
            let faults = weight.parse().is_ok_and(|weight: i32| weight == 0 || weight <= FAULT_WEIGHT);
            for instance in instances.iter_mut().filter(|instance| faults && instance.name == name) {
                instance.holds.push(Hold { name: file.title.into(), path: path.into() });
            }
        }
    }
    Ok(instances)
}

fn instance(part: &Section) -> Result<Instance> {
    let word = |start| part.get(start).and_then(|rest| rest.split([' ', ',']).next());
    let byte = |start| word(start).and_then(|word| word.parse::<u8>().ok());
    let number = |start| word(start).and_then(|word| word.parse::<f64>().ok()).filter(|it| it.is_finite());
    let address = |start| word(start).and_then(|word| word.parse::<IpAddr>().ok());
    let lacks = |what| format!("the instance {:.40?} lacks its {what}", part.title);
    let state = match part.need("State = ")? {
        "INIT" => State::Init,
        "BACKUP" => State::Backup,
        "MASTER" => State::Master,
        "FAULT" | "STOP" | "DELETED" => State::Fault,
        other => bail!("{other:.40?} is not a VRRP state"),
    };
    let interval = number("Advert interval = ").with_context(|| lacks("advert interval"))?;
    let advert_interval =
        if part.need("Advert interval = ")?.ends_with("milli-sec") { interval / 1000.0 } else { interval };
    // keepalived's own figure is what is left of the timer.
    let missed = number("Down timer adverts = ").unwrap_or(3.0) + 1.0;
    // Under version 3 a backup goes by its master's interval. Some versions give that in seconds.
    let masters_interval =
        number("Master advert interval = ").map(|it| it / 1000.0).or(number("Master advert int = "));
    let slowest = advert_interval.max(masters_interval.unwrap_or(0.0));
    let interface_faults = INTERFACE_FAULTS.iter().map(|line| part.lines.contains(line).into());
    let master_address = address("Master router = ");
    Ok(Instance {
        name: part.title.into(),
        state,
        router_id: byte("Virtual Router ID = ").with_context(|| lacks("router id"))?,
        interface: word("Interface = ").unwrap_or("").into(),
        sync_group: part.get("Sync group = ").map(Into::into),
        priority: byte("Priority = ").with_context(|| lacks("priority"))?,
        effective_priority: byte("Effective priority = ").with_context(|| lacks("effective priority"))?,
        preempts: part.need("Preempt = ")? == "enabled",
        preempt_delay: number("Preempt delay = ").unwrap_or(0.0),
        advert_interval,
        addresses: addresses(part),
        source_address: address("Using src_ip = "),
        master_address,
        master_priority: master_address.and(byte("Master priority = ")),
        hears_adverts: false,
        faults: FAULT_COUNTS.into_iter().filter_map(byte).chain(interface_faults).fold(0, u8::saturating_add),
        holds: Vec::new(),
        takes_over_at: number("Read timeout = "),
        wants_to_be_master: part.get("Wantstate = ") == Some("MASTER"),
        down_timer: Duration::from_secs_f64((slowest * missed).clamp(0.0, 3600.0)),
        uses_ah: part.get("Authentication type = ") == Some("IPSEC_AH"),
    })
}

/// Each "Virtual IP" list ends at the first line that is not an address.
fn addresses(part: &Section) -> Vec<IpAddr> {
    let address = |line: &&str| line.split([' ', '/']).next()?.parse::<IpAddr>().ok();
    let lists = part.lines.split(|line| line.starts_with("Virtual IP")).skip(1);
    lists.flat_map(|lines| lines.iter().map_while(address)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn dump(lines: &str, tracking: &str) -> String {
        format!(
            "------< VRRP Topology >------\n VRRP Instance = www\n{lines}\n   State = BACKUP\n\
             Master router = 192.0.2.2\n Master priority = 150\n Read timeout = 100.5 (Thu)\n\
             Interface = vrrp.3, vmac on eth0\n Using src_ip = 192.0.2.1 (from configuration)\n\
             Virtual Router ID = 3\n Priority = 100\n Effective priority = 90\n Advert interval = 200 milli-sec\n\
             Preempt = disabled\n Virtual IP (1):\n 192.0.2.100/24 dev eth0\n Virtual IP Excluded :\n\
             2001:db8::100 dev eth0\n Unicast Peer :\n 192.0.2.2 min_ttl 0\n\
             ------< VRRP Track files >------\n Track file = hold\n File = /etc/a b\n Weight = 1\n\
             Tracking instances :\n{tracking}\n"
        )
    }

    #[test]
    fn an_instance_is_read_whole() {
        let ip = |text: &str| text.parse().unwrap();
        let expected = Instance {
            name: "www".into(),
            state: State::Backup,
            router_id: 3,
            interface: "vrrp.3".into(),
            priority: 100,
            effective_priority: 90,
            advert_interval: 0.2,
            addresses: vec![ip("192.0.2.100"), ip("2001:db8::100")],
            source_address: Some(ip("192.0.2.1")),
            master_address: Some(ip("192.0.2.2")),
            master_priority: Some(150),
            takes_over_at: Some(100.5),
            down_timer: Duration::from_millis(800),
            ..Instance::default()
        };
        assert_eq!(parse(&dump("", "")).unwrap(), [expected]);
    }

    #[test]
    fn only_a_file_in_which_1_is_a_fault_can_hold() {
        for (tracking, holds) in [
            ("www, weight 0", 1),
            ("www, weight -254", 1),
            ("www, weight -100", 0),
            ("www, weight 1", 0),
            ("www, weight 0 reverse", 0),
            ("api, weight 0", 0),
        ] {
            assert_eq!(parse(&dump("", tracking)).unwrap()[0].holds.len(), holds, "{tracking}");
        }
    }

    #[test]
    fn a_backup_receives_adverts_when_an_advert_has_put_its_takeover_off() {
        let read = |lines| parse(&dump(lines, "")).unwrap().remove(0);
        for (lines, expected) in [
            ("Read timeout = 100.7", true),
            ("Read timeout = 100.500020", false),
            ("Read timeout = DISABLED", false),
            ("Read timeout = 100.7\nWantstate = MASTER", false),
            ("Read timeout = 100.7\nState = MASTER", false),
        ] {
            assert_eq!(read(lines).has_received_since(&read("")), expected, "{lines}");
        }
    }

    #[test]
    fn each_version_words_faults_and_the_masters_interval_in_its_own_way() {
        for (lines, faults, seconds) in [
            ("Number of interface and track script faults = 2", 2, 0.8),
            ("Number of tracker faults = 1\nFlags of interface faults:\n unspecified\n i/f down", 2, 0.8),
            ("Number of tracker faults = 1\nFlags of interface faults - (none)", 1, 0.8),
            ("Master advert interval = 2000 milli-sec", 0, 8.0),
            ("Master advert int = 2.00 sec", 0, 8.0),
        ] {
            let read = parse(&dump(lines, "")).unwrap().remove(0);
            assert_eq!((read.faults, read.down_timer), (faults, Duration::from_secs_f64(seconds)), "{lines}");
        }
        let old = dump("", "www, weight 0").replace(" Track file = ", " VRRP Track file = ");
        assert_eq!(parse(&old).unwrap()[0].holds.len(), 1);
    }

    #[test]
    fn what_is_not_understood_is_an_error() {
        let whole = dump("", "");
        for text in ["", whole.trim_end(), &dump("State = NEW", ""), &whole.replace("Router ID", "Number")] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]
        #[test]
        fn no_value_makes_it_panic(
            key in "Advert interval|Down timer adverts|Read timeout|Priority|State",
            value in "-?[0-9]{0,30}(e[0-9]{1,3})?|inf|NaN|.{0,8}",
        ) {
            let _ = parse(&dump(&format!("{key} = {value}"), ""));
        }
    }
}

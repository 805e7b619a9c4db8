//! `PARSERS` names the group to fuzz. A refusal is fine; a panic, a hang or a broken round trip is not.

#![no_main]

use std::sync::LazyLock;

use serde_json::Value;
use sluice_haproxy::ops::certificates::{Bundle, Pem};
use sluice_haproxy::ops::patterns::{File, Kind, Listing};
use sluice_haproxy::{Address, reply};
use sluice_ipvs::address::{Endpoint, Netmask, Protocol, ServiceKey};
use sluice_ipvs::keepalived::dump;
use sluice_ipvs::kernel::{codec, flows::Flow};
use sluice_keepalived::config;
use sluice_keepalived::track_file::Holders;
use sluice_ports as precheck;
use sluice_ports::forwarding::nat::{decode, rule, saved::Saved, walk};
use sluice_protocol::input::Input;
use sluice_protocol::{Opt, validate};
use sluice_rollout::record;

static GROUP: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSERS").as_deref() {
    Ok("arguments") => arguments,
    Ok("replies") => replies,
    Ok("addresses") => addresses,
    Ok("netlink") => netlink,
    Ok("files") => files,
    other => panic!("no group of parsers is called {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| GROUP(bytes));

fn arguments(bytes: &[u8]) {
    static DECLARED: LazyLock<Vec<Vec<Opt>>> =
        LazyLock::new(|| sluice::MODULES.iter().map(|module| (module.options)()).collect());
    // Valid values for the options that some module requires.
    const REQUIRED: &str = r#"{"state": "drain", "host": "a", "service_address": "1", "server_address": "::1",
        "backend": "b", "ports": [], "step": "check", "balancer": {}, "servers": [], "path": "a"}"#;
    let required: Value = serde_json::from_str(REQUIRED).unwrap();
    // Chance would rarely spell an option's name, so each gets the input as its value.
    let value = serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    for (module, options) in sluice::MODULES.iter().zip(&*DECLARED) {
        let _ = Input::parse(bytes).and_then(|input| validate(options, input.arguments));
        for option in options {
            let others = options
                .iter()
                .filter(|other| other.required)
                .map(|other| (other.name, &required[other.name]));
            let given =
                others.chain([(option.name, &value)]).map(|(name, value)| (name.to_owned(), value.clone()));
            let _ = validate(options, given.collect()).and_then(|valid| (module.accepts)(&valid.into()));
        }
    }
    let _ = sluice::parse_port_entries(vec![value], &"::".parse().unwrap());
}

fn replies(bytes: &[u8]) {
    const STAT: &[u8] =
        b"# type,pxname,svname,iid,sid,status,scur,qcur,stot,weight,bck,tracked,check_status,\
                          check_code,agent_status,check_desc,last_chk\n";
    const STATE: &[u8] = b"1\n# be_name srv_name srv_addr srv_port srv_op_state srv_admin_state srv_uweight \
                           srv_iweight srv_check_state srv_agent_state srv_fqdn\n";
    let mut framer = reply::Framer::default();
    framer.feed(bytes, 3);
    assert!(framer.replies.len() <= 3);
    let beginnings: [&[u8]; 11] = [
        b"",
        STAT,
        &[STAT, b"2,a,b,1,1,UP,0,0,0,1,"].concat(),
        STATE,
        b"#<PID>\n# workers\n",
        b"Version: 3\nPid: 1\nUptime_sec: 1\nCurrConns: ",
        b"0x1: be=a srv=b age=",
        b"# id (file)\n1 (",
        b"# transaction\n",
        b"Status: Used\nnotAfter: Jan ",
        b"New version created: ",
    ];
    // The first byte chooses the beginning, and whether to try CSV, whose parser is slow to set up.
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let text = [beginnings[usize::from(choice) % beginnings.len()], bytes].concat();
    if usize::from(choice) < beginnings.len() {
        let _ = reply::stat_with_counters(&text);
    }
    let _ = (reply::state(&text), reply::workers(&text), reply::info(&text), reply::sessions(&text));
    let _ = (reply::pattern_files(&text), reply::version(&text), reply::store(&text));
    let _ = (reply::certificate(&text), reply::crt_list(&text));
    let _ = reply::entries(text).map(|entries| (entries.lines().count(), entries.pointers()));
}

fn addresses(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(address @ Address::Tcp { .. }) = Address::try_from(text.to_string()) {
        assert_eq!(Address::try_from(address.to_string()), Ok(address));
    }
    for protocol in [Protocol::Tcp, Protocol::Fwmark] {
        if let Ok(key) = ServiceKey::parse(protocol, &text) {
            assert_eq!(ServiceKey::parse(protocol, &key.address()).ok(), Some(key));
        }
    }
    for service in ["192.0.2.1:80", "[2001:db8::1]:80"] {
        let _ = Netmask::parse(ServiceKey::parse(Protocol::Tcp, service).unwrap(), &text);
    }
    let _ = (text.parse::<Endpoint>(), text.parse::<precheck::address::Host>());
    let _ = precheck::address::parse_ports(&text);
}

fn netlink(bytes: &[u8]) {
    let mut datagram = bytes;
    while !datagram.is_empty() && sluice_sys::netlink::next_reply(&mut datagram).is_ok() {}
    let _ = (codec::decode_service(bytes), codec::decode_server(bytes));
    let _ = precheck::sockets::parse("tcp".parse().unwrap(), bytes);
    let _ = sluice_sys::sockets::unix::parse(bytes);
    follow(&mut Encoded(bytes));
    // Chance would rarely spell an expression's name.
    for name in
        ["meta", "payload", "bitwise", "cmp", "range", "lookup", "immediate", "nat", "match", "target"]
    {
        let mut writer = sluice_sys::netlink::Writer::default();
        writer.nest(1, |writer| {
            writer.put_text(1, name);
            writer.put(2, bytes);
        });
        follow(&mut Encoded(&writer.0));
    }
}

/// The same bytes as every chain's one rule, and as every set.
struct Encoded<'a>(&'a [u8]);

impl walk::Source for Encoded<'_> {
    fn chain(&mut self, _: &str) -> anyhow::Result<Vec<rule::Rule>> {
        let lookup =
            |set: &str| rule::Step::Lookup { at: rule::PORT, set: set.into(), to: Some(16), negated: false };
        Ok(vec![decode::rule(self.0).unwrap_or_default(), vec![lookup("plain")], vec![lookup("intervals")]])
    }

    fn set(&mut self, name: &str) -> anyhow::Result<rule::Set> {
        let mut set = rule::Set { has_intervals: name == "intervals", elements: Vec::new() };
        decode::elements(self.0, &mut set.elements).map(|()| set)
    }
}

fn follow(rules: &mut dyn walk::Source) {
    let deadline = sluice_sys::wait::Deadline::after(std::time::Duration::from_secs(1));
    for to in ["192.0.2.1:80", "[2001:db8::1]:80"] {
        let _ = walk::Walker::new(rules, &deadline).follow("a", "tcp".parse().unwrap(), to.parse().unwrap());
    }
}

fn haproxy_configuration(text: &str) {
    use sluice_haproxy::config::{Configuration, File, Start};

    let text = format!("global\n{text}\nlisten b\nbind {text}\nserver s {text}\n.if {text}\n.endif");
    let start = Start { environment: Some([("A".into(), "1 2".into())].into()), ..Default::default() };
    if let Ok(it) = Configuration::parse(vec![File { path: "cfg".into(), text }], start) {
        let _ = (it.binds(), it.servers().count(), it.state_files(), it.paths_of("a"));
    }
}

fn files(bytes: &[u8]) {
    let _ = (Flow::parse(bytes), sluice_sys::resolve::parse_hosts(bytes, Some("a")));
    let text = String::from_utf8_lossy(bytes);
    let _ = sluice_sys::sockets::tcp::parse(&text);
    haproxy_configuration(&text);
    let _ = sluice_haproxy::CommandLine::parse(&Vec::from_iter(text.split(' ').map(String::from)));
    precheck::forwarding::ipvs::Table::parse(&format!("TCP  {text}"));
    follow(&mut Saved(format!("-A a {text}")));
    keepalived(&text);
    patterns(bytes);
    for text in [&text, &format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----")[..]] {
        let _ = Pem::new(text).and_then(Bundle::parse);
    }
    let entry = br#"{"version":1,"servers":[{"balancer":"a","pool":"b","server":"c","run":"d","was":"#;
    for text in [bytes, &[entry, bytes, b"}]}"].concat()] {
        if let Ok(entries) = record::parse(text) {
            assert_eq!(record::parse(&record::render(&entries)).unwrap(), entries);
        }
    }
}

/// What a task writes into a file comes back from it.
fn patterns(bytes: &[u8]) {
    for kind in [Kind::Map, Kind::Acl] {
        let (given, own) = bytes.split_at(bytes.len() / 2);
        let given = Listing::parse(kind, &String::from_utf8_lossy(given));
        if let (Ok(given), Ok(file)) = (given, File::parse(kind, own)) {
            let written = file.render(&Vec::from_iter(given.lines()));
            assert_eq!(File::parse(kind, &written).unwrap().entries, given);
        }
    }
}

fn keepalived(text: &str) {
    const SERVICE: &str = "------< Virtual server >------\nprotocol = TCP\nquorum = 1, hysteresis = 0\n";
    const SERVER: &str = "VS FWMARK = 1\n------< Real server >------\nforwarding method = NAT\nalive = 1\n\
                          Inhibit on failure is ON\ninitial weight = 1\nRIP = ";
    const GROUP: &str = "VS GROUP = [g]:0\n------< Virtual server group >------\nVirtual Server Group = g\n";
    for [service, rest] in [["", ""], [SERVICE, ""], [SERVICE, SERVER], [SERVICE, GROUP]] {
        let _ = dump::parse(&format!("{service}{rest}{text}\n"));
    }
    const INSTANCE: &str = "------< VRRP Topology >------\nVRRP Instance = a\n";
    const REST: &str = "State = BACKUP\nVirtual Router ID = 1\nPriority = 1\nEffective priority = 1\n\
                        Advert interval = 1\nPreempt = enabled\n------< VRRP Track files >------\nTrack file = a\nFile = ";
    for key in ["", "Advert interval = ", "Down timer adverts = ", "Virtual IP :\n"] {
        for instance in
            sluice_vrrp::dump::parse(&format!("{INSTANCE}{key}{text}\n{REST}{text}\n")).iter().flatten()
        {
            sluice_vrrp::adverts::is_masters(instance, [192, 0, 2, 1].into(), text.as_bytes());
        }
    }
    for beginning in ["", "vrrp_sync_group g {\n", "FILE_CHECK {\ntrack_file a\n}\ntrack_file a {\n$A="] {
        config::track_files(&format!("{beginning}{text}\nfile $A"), "a");
    }
    for beginning in ["", "1\nheld by sluice.lb for "] {
        Holders::parse(format!("{beginning}{text}").as_bytes());
    }
}

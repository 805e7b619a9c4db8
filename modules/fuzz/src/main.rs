//! `PARSERS` names the group to fuzz. A refusal is fine; a panic, a hang or a broken round trip is not.

#![no_main]

use std::sync::LazyLock;

use serde_json::Value;
use sluice_haproxy::task::{Params, Task};
use sluice_haproxy::{Address, reply};
use sluice_lvs::address::{Endpoint, Netmask, Protocol, ServiceKey};
use sluice_lvs::kernel::{codec, flows::Flow};
use sluice_port_precheck as precheck;
use sluice_protocol::input::Input;
use sluice_protocol::{Module, Opt, Type, parse, validate};
use sluice_rolling::record;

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
    const NESTED: &[Opt] = &[Opt::new("it", Type::Dict(Task::SPEC.options), &[])];
    let _ = Input::parse(bytes).and_then(|input| validate(Task::SPEC.options, input.arguments));
    // Chance would rarely spell an option's name, so each gets the input as its value.
    let value = serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    for option in Task::SPEC.options {
        let given = [("state", "drain".into()), ("host", "a".into()), (option.name, value.clone())];
        let given = given.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let _ = validate(Task::SPEC.options, given).and_then(|valid| parse::<Params>(&valid.into()));
    }
    let _ = validate(NESTED, [("it".to_owned(), value.clone())].into_iter().collect());
    let _ = precheck::entry::parse(vec![value], &"::".parse().unwrap());
}

fn replies(bytes: &[u8]) {
    const STAT: &[u8] =
        b"# type,pxname,svname,iid,sid,status,scur,qcur,stot,weight,bck,tracked,check_status,\
                          check_code,check_duration,check_desc,last_chk\n";
    const STATE: &[u8] = b"1\n# be_name srv_name srv_addr srv_port srv_op_state srv_admin_state srv_uweight \
                           srv_iweight srv_check_state srv_agent_state\n";
    let _ = sluice_rolling::probe::status(bytes);
    let mut framer = reply::Framer::default();
    framer.feed(bytes, 3);
    assert!(framer.replies.len() <= 3);
    let beginnings: [&[u8]; 7] = [
        b"",
        STAT,
        &[STAT, b"2,a,b,1,1,UP,0,0,0,1,"].concat(),
        STATE,
        b"#<PID>\n# workers\n",
        b"Version: 3\nPid: 1\nUptime_sec: 1\nCurrConns: ",
        b"0x1: be=a srv=b age=",
    ];
    for beginning in beginnings {
        let text = [beginning, bytes].concat();
        let _ = (reply::stat(&text), reply::state(&text), reply::workers(&text));
        let _ = (reply::info(&text), reply::sessions(&text));
    }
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
    while !datagram.is_empty() && sluice_netlink::next_reply(&mut datagram).is_ok() {}
    let _ = (codec::decode_service(bytes), codec::decode_server(bytes));
    let _ = precheck::sockets::parse("tcp".parse().unwrap(), bytes);
    let _ = precheck::sockets::unix::parse(bytes);
}

fn files(bytes: &[u8]) {
    let _ = (Flow::parse(bytes), sluice_resolve::parse_hosts(bytes, Some("a")));
    let entry = br#"{"version":1,"servers":[{"balancer":"a","pool":"b","server":"c","run":"d","was":"#;
    for text in [bytes, &[entry, bytes, b"}]}"].concat()] {
        if let Ok(entries) = record::parse(text) {
            assert_eq!(record::parse(&record::render(&entries)).unwrap(), entries);
        }
    }
}

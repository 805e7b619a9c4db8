//! Seeded property tests of the parsers and of planning.

use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;
use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use sluice_ipvs::address::{Endpoint, Netmask, Protocol, ServiceKey};
use sluice_ipvs::kernel::flows::{Flow, scan_table};
use sluice_ipvs::kernel::{Servers, codec};
use sluice_ipvs::plan::{Desired, DesiredServer, Plan, State};
use sluice_ipvs::table::{Live, Method, SchedulerFlags, Server, Service, Tunnel};
use sluice_sys::netlink::{Attributes, Writer};
use sluice_sys::wait::Deadline;

fn socket() -> impl Strategy<Value = SocketAddr> {
    any::<(IpAddr, u16)>().prop_map(SocketAddr::from)
}

fn key() -> impl Strategy<Value = ServiceKey> {
    prop_oneof![
        socket().prop_map(ServiceKey::Tcp),
        socket().prop_map(ServiceKey::Udp),
        socket().prop_map(ServiceKey::Sctp),
        (1u32.., any::<bool>()).prop_map(|(mark, ipv6)| ServiceKey::Fwmark { mark, ipv6 }),
    ]
}

fn method() -> impl Strategy<Value = Method> {
    select(&[Method::Dr, Method::Tunnel, Method::Nat][..])
}

prop_compose! {
    fn service()(
        key in key(),
        scheduler in "[a-z]{1,15}",
        (flags, persistence, one_packet) in any::<([bool; 3], Option<u32>, bool)>(),
        length in 1..=32u32,
        persistence_engine in option::of("[a-z]{1,15}"),
    ) -> Service {
        let netmask = Netmask::parse(key, &length.to_string()).unwrap();
        let (scheduler, scheduler_flags) = (scheduler.parse().unwrap(), SchedulerFlags(flags));
        Service { key, scheduler, scheduler_flags, persistence, netmask, persistence_engine, one_packet }
    }
}

prop_compose! {
    fn server()(
        address in socket(),
        method in method(),
        [weight, upper_threshold, lower_threshold] in any::<[u32; 3]>(),
        tunnel in option::of(any::<(u8, u16, u16)>()),
    ) -> Server {
        let (kind, port, flags) = tunnel.unwrap_or_default();
        Server { address, method, weight, upper_threshold, lower_threshold, tunnel: Tunnel { kind, port, flags } }
    }
}

prop_compose! {
    /// From few addresses, so that requests meet each other's entries.
    fn wanted()(
        host in 1..3u8,
        port in option::of(80..82u16),
        state in select(&[State::Present, State::Present, State::Absent][..]),
        packet_forward_method in option::of(method()),
        weight in option::of(0..3u32),
    ) -> DesiredServer {
        let address = Endpoint { ip: [198, 51, 100, host].into(), port };
        DesiredServer { state, packet_forward_method, weight, ..DesiredServer::at(address) }
    }
}

/// An encoded entry with what the kernel adds to it: counters, and the `counts` of connections.
fn as_reply(encode: impl FnOnce(&mut Writer), counts: &[u16]) -> Vec<u8> {
    let (mut request, mut reply) = (Writer::default(), Writer::default());
    encode(&mut request);
    reply.nest(u16::from_ne_bytes([request.0[2], request.0[3]]), |reply| {
        reply.0.extend(&request.0[4..]);
        counts.iter().for_each(|kind| reply.put(*kind, &u32::from(*kind).to_ne_bytes()));
        reply.nest(12, |stats| (1..=10).for_each(|kind| stats.put(kind, &u64::from(kind).to_ne_bytes())));
        reply.put(99, b"from a newer kernel");
    });
    reply.0
}

fn server_reply(server: &Server) -> Vec<u8> {
    as_reply(|writer| codec::encode_server(writer, server), &[7, 8, 9])
}

fn service_reply(service: &Service) -> Vec<u8> {
    as_reply(|writer| codec::encode_service(writer, service), &[])
}

proptest! {
    #![proptest_config(sluice_sys::testing::seeded())]

    #[test]
    fn a_key_reads_back_from_its_text(key in key()) {
        prop_assert_eq!(ServiceKey::parse(key.protocol(), &format!(" {}\r\n", key.address())).unwrap(), key);
    }

    #[test]
    fn spellings_of_one_address_are_equal(segments in any::<[u16; 8]>(), port in any::<u16>()) {
        let long = segments.map(|segment| format!("{segment:04X}")).join(":");
        let ip = IpAddr::from(segments);
        prop_assert_eq!(format!("[{long}]:{port}").parse::<Endpoint>().unwrap(), Endpoint { ip, port: Some(port) });
        for portless in [format!("[{long}]"), long] {
            prop_assert_eq!(portless.parse::<Endpoint>().unwrap(), Endpoint { ip, port: None });
        }
    }

    #[test]
    fn any_text_is_refused_or_keeps_its_value(
        text in prop_oneof!["[0-9a-fx:.\\[\\]/% -]{0,12}", "([0-9]{1,3}\\.){3}[0-9]{1,2}(:[0-9]{0,6})?", "\\PC{0,20}"],
        key in key(),
    ) {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>().unwrap(), endpoint);
        }
        if let Ok(parsed) = ServiceKey::parse(key.protocol(), &text) {
            prop_assert_eq!(ServiceKey::parse(key.protocol(), &parsed.address()).unwrap(), parsed);
        }
        if let Ok(mask) = Netmask::parse(key, &text) {
            prop_assert_eq!(Netmask::parse(key, &mask.to_string()).unwrap(), mask);
        }
    }

    #[test]
    fn entries_decode_as_they_were_encoded(service in service(), server in server()) {
        prop_assert_eq!(codec::decode_service(&service_reply(&service)).unwrap().entry, service);
        let Live { entry, connections, counters } = codec::decode_server(&server_reply(&server)).unwrap();
        prop_assert_eq!((entry, connections.active, connections.persistent, counters.bytes_out), (server, 7, 9, 5));
    }

    #[test]
    fn a_server_that_is_cut_short_or_has_no_count_is_an_error(server in server(), cut in any::<Index>()) {
        let reply = server_reply(&server);
        prop_assert!(codec::decode_server(&reply[..cut.index(reply.len())]).is_err());
        prop_assert!(codec::decode_server(&as_reply(|writer| codec::encode_server(writer, &server), &[8, 9])).is_err());
    }

    #[test]
    fn damaged_replies_never_panic_or_loop(
        mut bytes in prop_oneof![
            server().prop_map(|server| server_reply(&server)),
            service().prop_map(|service| service_reply(&service)),
            vec(prop_oneof![Just(0), 0..24u8], 1..100),
        ],
        damage in vec(any::<(Index, u8)>(), 1..6),
    ) {
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if codec::decode_server(&bytes).is_ok() || codec::decode_service(&bytes).is_ok() {
            prop_assert!(Attributes::parse(&bytes).is_ok());
        }
    }

    #[test]
    fn a_line_of_the_connection_table_reads_back(sockets in [socket(), socket(), socket()], tail in any::<Vec<u8>>()) {
        let words = sockets.map(|socket| match socket.ip() {
            IpAddr::V4(ip) => format!("{:08X} {:04X}", ip.to_bits(), socket.port()),
            IpAddr::V6(ip) => format!("{} {:04X}", ip.segments().map(|s| format!("{s:04x}")).join(":"), socket.port()),
        });
        let flow = Flow::parse(&[format!("UDP {} UDP     42 ", words.join(" ")).as_bytes(), &tail].concat()).unwrap();
        prop_assert_eq!([flow.client_address, flow.virtual_address, flow.server_address], sockets);
        prop_assert_eq!((flow.protocol, flow.expires), (Protocol::Udp, 42));
        prop_assert_eq!(Flow::parse(&tail), None);
    }

    #[test]
    fn a_plan_once_applied_leaves_nothing_to_do(requests in vec((wanted(), prop::bool::weighted(0.2)), 1..12)) {
        let key = ServiceKey::parse(Protocol::Tcp, "192.0.2.1:80").unwrap();
        let mut table = Servers::new();
        for (server, exclusive) in requests {
            let request = Desired { exclusive, ..Desired::servers(key, vec![server]) };
            let Ok(plan) = Plan::new(&request, Some(Service::new(key)), &table, &Default::default()) else { continue };
            for (address, step) in plan.servers {
                prop_assert!(step.after.is_none_or(|server| server.method == Method::Nat || address.port() == 80));
                table.remove(&address);
                let live = |entry| Live { entry, connections: Default::default(), counters: Default::default() };
                table.extend(step.after.map(|entry| (address, live(entry))));
            }
            let again = Plan::new(&request, Some(Service::new(key)), &table, &Default::default()).unwrap();
            prop_assert!(again.servers.iter().all(|(_, step)| !step.changes()), "{again:?}");
        }
    }
}

#[test]
fn an_endless_line_of_the_connection_table_is_refused() {
    let endless = std::io::BufReader::new(std::io::repeat(b'0'));
    let error =
        scan_table(endless, &Deadline::after(Duration::MAX), |_| ControlFlow::Continue(())).unwrap_err();
    assert!(error.to_string().contains("over the limit of 4096 bytes"));
}

#[test]
fn an_endless_connection_table_stops_at_the_deadline() {
    let endless = std::io::BufReader::new(std::io::repeat(b'\n'));
    let deadline = Deadline::after(Duration::from_millis(10));
    let error = scan_table(endless, &deadline, |_| ControlFlow::Continue(())).unwrap_err();
    assert!(error.to_string().contains("too large to read within 10ms"));
}

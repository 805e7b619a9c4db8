//! Services and servers as netlink attributes. The numbers are those of `linux/ip_vs.h`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Result, bail};
use sluice_sys::netlink::{Attributes, Writer};

use crate::address::{Netmask, ServiceKey};
use crate::table::{Connections, Counters, Live, Method, Scheduler, SchedulerFlags, Server, Service, Tunnel};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
const IPPROTO_UDP: u16 = 17;
const IPPROTO_SCTP: u16 = 132;

mod svc {
    pub const NEST: u16 = 1;

    pub const AF: u16 = 1;
    pub const PROTOCOL: u16 = 2;
    pub const ADDR: u16 = 3;
    pub const PORT: u16 = 4;
    pub const FWMARK: u16 = 5;
    pub const SCHED_NAME: u16 = 6;
    pub const FLAGS: u16 = 7;
    pub const TIMEOUT: u16 = 8;
    pub const NETMASK: u16 = 9;
    pub const PE_NAME: u16 = 11;
    pub const STATS64: u16 = 12;

    pub const F_PERSISTENT: u32 = 0x01;
    pub const F_ONEPACKET: u32 = 0x04;
    pub const F_SCHED: [u32; 3] = [0x08, 0x10, 0x20];
}

mod dest {
    pub const NEST: u16 = 2;

    pub const ADDR: u16 = 1;
    pub const PORT: u16 = 2;
    pub const FWD_METHOD: u16 = 3;
    pub const WEIGHT: u16 = 4;
    pub const U_THRESH: u16 = 5;
    pub const L_THRESH: u16 = 6;
    pub const ACTIVE_CONNS: u16 = 7;
    pub const INACT_CONNS: u16 = 8;
    pub const PERSIST_CONNS: u16 = 9;
    pub const ADDR_FAMILY: u16 = 11;
    pub const STATS64: u16 = 12;
    pub const TUN_TYPE: u16 = 13;
    pub const TUN_PORT: u16 = 14;
    pub const TUN_FLAGS: u16 = 15;

    pub const MASQ: u32 = 0;
    pub const TUNNEL: u32 = 2;
    pub const DROUTE: u32 = 3;
}

/// Names a service.
pub fn encode_key(writer: &mut Writer, key: ServiceKey) {
    writer.nest(svc::NEST, |writer| put_key(writer, key));
}

fn put_key(writer: &mut Writer, key: ServiceKey) {
    writer.put(svc::AF, &family(key.is_ipv6()));
    let (protocol, socket) = match key {
        ServiceKey::Tcp(socket) => (IPPROTO_TCP, socket),
        ServiceKey::Udp(socket) => (IPPROTO_UDP, socket),
        ServiceKey::Sctp(socket) => (IPPROTO_SCTP, socket),
        ServiceKey::Fwmark { mark, .. } => return writer.put(svc::FWMARK, &mark.to_ne_bytes()),
    };
    writer.put(svc::PROTOCOL, &protocol.to_ne_bytes());
    put_socket(writer, [svc::ADDR, svc::PORT], socket);
}

pub fn encode_service(writer: &mut Writer, service: &Service) {
    let [first, second, third] = service.scheduler_flags.0;
    let switches = [
        (svc::F_PERSISTENT, service.persistence.is_some()),
        (svc::F_ONEPACKET, service.one_packet),
        (svc::F_SCHED[0], first),
        (svc::F_SCHED[1], second),
        (svc::F_SCHED[2], third),
    ];
    // Flags outside the mask stay as they are.
    let mask: u32 = switches.iter().map(|(bit, _)| bit).sum();
    let flags: u32 = switches.iter().filter(|(_, on)| *on).map(|(bit, _)| bit).sum();
    let netmask = match service.netmask {
        Netmask::V4(mask) => mask.octets(),
        Netmask::V6(length) => length.to_ne_bytes(),
    };
    writer.nest(svc::NEST, |writer| {
        put_key(writer, service.key);
        writer.put_text(svc::SCHED_NAME, service.scheduler.name());
        writer.put(svc::FLAGS, [flags.to_ne_bytes(), mask.to_ne_bytes()].as_flattened());
        writer.put(svc::TIMEOUT, &service.persistence.unwrap_or(0).to_ne_bytes());
        writer.put(svc::NETMASK, &netmask);
        if let Some(engine) = &service.persistence_engine {
            writer.put_text(svc::PE_NAME, engine);
        }
    });
}

/// Reads the attributes of one `IPVS_CMD_NEW_SERVICE` message.
pub fn decode_service(bytes: &[u8]) -> Result<Live<Service>> {
    let fields = Attributes::parse(bytes)?.nested(svc::NEST)?;
    let ipv6 = is_ipv6(fields.u16(svc::AF)?)?;
    let key = if fields.get(svc::FWMARK).is_some() {
        ServiceKey::Fwmark { mark: fields.u32(svc::FWMARK)?, ipv6 }
    } else {
        let socket = socket(&fields, [svc::ADDR, svc::PORT], ipv6)?;
        match fields.u16(svc::PROTOCOL)? {
            IPPROTO_TCP => ServiceKey::Tcp(socket),
            IPPROTO_UDP => ServiceKey::Udp(socket),
            IPPROTO_SCTP => ServiceKey::Sctp(socket),
            other => bail!("the service at {socket} has IP protocol {other}, which IPVS does not balance"),
        }
    };
    let flags = fields.u32(svc::FLAGS)?;
    let netmask = fields.bytes(svc::NETMASK)?;
    let entry = Service {
        key,
        scheduler: Scheduler(fields.text(svc::SCHED_NAME)?),
        scheduler_flags: SchedulerFlags(svc::F_SCHED.map(|bit| flags & bit != 0)),
        persistence: (flags & svc::F_PERSISTENT != 0).then_some(fields.u32(svc::TIMEOUT)?),
        netmask: if ipv6 { Netmask::V6(u32::from_ne_bytes(netmask)) } else { Netmask::V4(netmask.into()) },
        persistence_engine: fields.get(svc::PE_NAME).map(|_| fields.text(svc::PE_NAME)).transpose()?,
        one_packet: flags & svc::F_ONEPACKET != 0,
    };
    Ok(Live { entry, connections: Connections::default(), counters: counters(&fields, svc::STATS64)? })
}

pub fn encode_server(writer: &mut Writer, server: &Server) {
    let method = match server.method {
        Method::Nat => dest::MASQ,
        Method::Tunnel => dest::TUNNEL,
        Method::Dr => dest::DROUTE,
        Method::Other(number) => number,
    };
    writer.nest(dest::NEST, |writer| {
        writer.put(dest::ADDR_FAMILY, &family(server.address.is_ipv6()));
        put_socket(writer, [dest::ADDR, dest::PORT], server.address);
        writer.put(dest::FWD_METHOD, &method.to_ne_bytes());
        writer.put(dest::WEIGHT, &server.weight.to_ne_bytes());
        writer.put(dest::U_THRESH, &server.upper_threshold.to_ne_bytes());
        writer.put(dest::L_THRESH, &server.lower_threshold.to_ne_bytes());
        if server.tunnel != Tunnel::default() {
            writer.put(dest::TUN_TYPE, &[server.tunnel.kind]);
            writer.put(dest::TUN_PORT, &server.tunnel.port.to_be_bytes());
            writer.put(dest::TUN_FLAGS, &server.tunnel.flags.to_ne_bytes());
        }
    });
}

/// Reads the attributes of one `IPVS_CMD_NEW_DEST` message.
pub fn decode_server(bytes: &[u8]) -> Result<Live<Server>> {
    let fields = Attributes::parse(bytes)?.nested(dest::NEST)?;
    let entry = Server {
        address: socket(&fields, [dest::ADDR, dest::PORT], is_ipv6(fields.u16(dest::ADDR_FAMILY)?)?)?,
        method: match fields.u32(dest::FWD_METHOD)? {
            dest::MASQ => Method::Nat,
            dest::TUNNEL => Method::Tunnel,
            dest::DROUTE => Method::Dr,
            other => Method::Other(other),
        },
        weight: fields.u32(dest::WEIGHT)?,
        upper_threshold: fields.u32(dest::U_THRESH)?,
        lower_threshold: fields.u32(dest::L_THRESH)?,
        tunnel: Tunnel {
            kind: u8::from_ne_bytes(fields.bytes_or_zero(dest::TUN_TYPE)?),
            port: u16::from_be_bytes(fields.bytes_or_zero(dest::TUN_PORT)?),
            flags: u16::from_ne_bytes(fields.bytes_or_zero(dest::TUN_FLAGS)?),
        },
    };
    // These three are required: a count that is missing must never pass for an empty server.
    let connections = Connections {
        active: fields.u32(dest::ACTIVE_CONNS)?,
        inactive: fields.u32(dest::INACT_CONNS)?,
        persistent: fields.u32(dest::PERSIST_CONNS)?,
    };
    Ok(Live { entry, connections, counters: counters(&fields, dest::STATS64)? })
}

fn counters(fields: &Attributes, kind: u16) -> Result<Counters> {
    let stats = fields.nested(kind)?;
    let counter = |kind| stats.bytes(kind).map(u64::from_ne_bytes);
    Ok(Counters {
        connections: counter(1)?,
        packets_in: counter(2)?,
        packets_out: counter(3)?,
        bytes_in: counter(4)?,
        bytes_out: counter(5)?,
        connections_per_second: counter(6)?,
        packets_in_per_second: counter(7)?,
        packets_out_per_second: counter(8)?,
        bytes_in_per_second: counter(9)?,
        bytes_out_per_second: counter(10)?,
    })
}

fn family(ipv6: bool) -> [u8; 2] {
    if ipv6 { AF_INET6 } else { AF_INET }.to_ne_bytes()
}

fn is_ipv6(family: u16) -> Result<bool> {
    match family {
        AF_INET | AF_INET6 => Ok(family == AF_INET6),
        other => bail!("the kernel's reply has the unknown address family {other}"),
    }
}

/// An address always takes 16 bytes, of which IPv4 uses the first four.
fn put_socket(writer: &mut Writer, [address, port]: [u16; 2], socket: SocketAddr) {
    let octets = match socket.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    writer.put(address, &octets);
    writer.put(port, &socket.port().to_be_bytes());
}

fn socket(fields: &Attributes, [address, port]: [u16; 2], ipv6: bool) -> Result<SocketAddr> {
    let ip = match ipv6 {
        true => IpAddr::from(fields.bytes::<16>(address)?),
        false => Ipv4Addr::from(fields.bytes::<4>(address)?).into(),
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes(fields.bytes(port)?)))
}

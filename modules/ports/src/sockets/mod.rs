//! The kernel's socket tables. The layouts are those of linux/inet_diag.h.

mod filter;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use nix::libc::{AF_INET, AF_INET6, IPPROTO_UDP};
use sluice_sys::netlink::{Attributes, Writer, field};
use sluice_sys::sockets::{LISTEN, SOCK_DIAG_BY_FAMILY, UNREADABLE, ask_kernel};

use crate::address::{Binding, Protocol};

const TCPDIAG_GETSOCK: u16 = 18;

const CLOSE: u8 = 7;
const SYN_RECV: u8 = 3;
const TIME_WAIT: u8 = 6;
const NEW_SYN_RECV: u8 = 12;
/// This includes the bit for TCP sockets that are only bound, which kernels before 6.8 ignore.
const ALL_STATES: u32 = !0;

const SOCKET_ID_BYTES: usize = 48;
const MESSAGE_BYTES: usize = 72;
const INET_DIAG_REQ_BYTECODE: u16 = 1;
const INET_DIAG_SKV6ONLY: u16 = 11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Listening,
    Bound,
    Connected(SocketAddr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Socket {
    pub binding: Binding,
    pub state: State,
    pub uid: u32,
    /// 0 when no file stands for the socket.
    pub inode: u32,
}

#[derive(Default)]
pub struct Table(BTreeMap<(Protocol, u16), Vec<Socket>>);

impl Table {
    /// Reads the sockets that could keep a server, which sets `SO_REUSEADDR`, from these bindings.
    pub fn read(wanted: &[Binding]) -> Result<Self> {
        let mut table = Table::default();
        let ports = |protocol, keep: &dyn Fn(&Binding) -> bool| -> BTreeSet<u16> {
            wanted.iter().filter(|b| b.protocol == protocol && keep(b)).map(|b| b.address.port()).collect()
        };
        table.extend(dump(Protocol::Udp, ALL_STATES, &ports(Protocol::Udp, &|_| true), None)?);
        table.extend(listeners(&ports(Protocol::Tcp, &|_| true))?);
        // Skip ports that have a listener: they are in use anyway, and may have very many connections.
        let open = ports(Protocol::Tcp, &|binding| table.blocking(binding).next().is_none());
        table.extend(other_tcp_sockets(&open)?);
        Ok(table)
    }

    pub fn blocking(&self, binding: &Binding) -> impl Iterator<Item = &Socket> {
        self.0
            .get(&binding.key())
            .into_iter()
            .flatten()
            .filter(|socket| socket.binding.collides_with(binding))
    }
}

impl Extend<Socket> for Table {
    fn extend<I: IntoIterator<Item = Socket>>(&mut self, sockets: I) {
        sockets.into_iter().for_each(|socket| self.0.entry(socket.binding.key()).or_default().push(socket));
    }
}

pub fn listeners(ports: &BTreeSet<u16>) -> Result<Vec<Socket>> {
    dump(Protocol::Tcp, 1 << LISTEN, ports, None)
}

/// A TCP socket that is not listening blocks a bind unless it has `SO_REUSEADDR`, which the kernel
/// does not report. Connections that a server accepted inherit it, so they are left out. They can
/// be told from outgoing ones, whose port is either ephemeral or was bound by number.
fn other_tcp_sockets(ports: &BTreeSet<u16>) -> Result<Vec<Socket>> {
    let states =
        [LISTEN, SYN_RECV, NEW_SYN_RECV, TIME_WAIT].iter().fold(ALL_STATES, |all, s| all & !(1 << s));
    let mut sockets = dump(Protocol::Tcp, states, ports, Some(ephemeral_ports()))?;
    // Sockets without an inode are closed, and disappear by themselves.
    sockets.retain(|socket| socket.inode != 0);
    Ok(sockets)
}

fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = sluice_sys::proc::setting("net.ipv4.ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|word| word.parse().ok());
    bounds.next().unwrap_or(32768)..=bounds.next().unwrap_or(60999)
}

fn dump(
    protocol: Protocol,
    states: u32,
    ports: &BTreeSet<u16>,
    ephemeral: Option<RangeInclusive<u16>>,
) -> Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    if ports.is_empty() {
        return Ok(sockets);
    }
    let mut filter = Writer::default();
    filter.put(INET_DIAG_REQ_BYTECODE, &filter::compile(ports, ephemeral));
    let (states, any_socket) = (states.to_ne_bytes(), [0; SOCKET_ID_BYTES]);
    let mut ask = |kind, request: &[&[u8]]| {
        ask_kernel(kind, request, |payload| parse(protocol, payload).map(|s| sockets.push(s)))
    };
    match protocol {
        // This older request covers both families, so the kernel walks its connections only once.
        Protocol::Tcp => ask(TCPDIAG_GETSOCK, &[&[0; 4], &any_socket, &states, &[0; 4], &filter.0]),
        Protocol::Udp => [AF_INET, AF_INET6].into_iter().try_for_each(|family| {
            ask(
                SOCK_DIAG_BY_FAMILY,
                &[&[family as u8, IPPROTO_UDP as u8, 0, 0], &states, &any_socket, &filter.0],
            )
        }),
    }
    .with_context(|| format!("{UNREADABLE} {protocol}_diag"))?;
    Ok(sockets)
}

/// Parses an `inet_diag_msg` and its attributes.
pub fn parse(protocol: Protocol, payload: &[u8]) -> Result<Socket> {
    let [family, state] = field(payload, 0)?;
    let number = |offset| field(payload, offset).map(u32::from_ne_bytes);
    let address = |ip_offset, port_offset| {
        let ip = match family.into() {
            AF_INET => IpAddr::from(field::<4>(payload, ip_offset)?),
            AF_INET6 => IpAddr::from(field::<16>(payload, ip_offset)?).to_canonical(),
            _ => bail!("the kernel sent a socket of the unknown family {family}"),
        };
        Ok(SocketAddr::new(ip, u16::from_be_bytes(field(payload, port_offset)?)))
    };
    let v6_only = Attributes::after(MESSAGE_BYTES, payload)?.get(INET_DIAG_SKV6ONLY) == Some(&[1]);
    Ok(Socket {
        binding: Binding { protocol, address: address(8, 4)?, interface: number(40)?, v6_only },
        state: match state {
            LISTEN => State::Listening,
            CLOSE => State::Bound,
            _ => State::Connected(address(24, 6)?),
        },
        uid: number(64)?,
        inode: number(68)?,
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::OwnedFd;
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_real_listener_is_read_as_it_is_among_any_number_of_ports() {
        let listener = TcpListener::bind("127.6.6.6:0").unwrap();
        let binding = Binding::tcp(&listener.local_addr().unwrap().to_string());
        let file = std::fs::File::from(OwnedFd::from(listener));
        let (uid, inode) = file.metadata().map(|about| (about.uid(), about.ino() as u32)).unwrap();
        for step in [2, 700, 65535] {
            let ports = (1..=65535).step_by(step).chain([binding.address.port()]).collect();
            let expected = Socket { binding, state: State::Listening, uid, inode };
            assert!(listeners(&ports).unwrap().contains(&expected), "{step}");
        }
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn only_a_whole_message_is_a_socket(family in prop_oneof![Just(2), Just(10), any::<u8>()], rest: Vec<u8>) {
            let payload = [&[family], &rest[..]].concat();
            if let Ok(socket) = parse(Protocol::Tcp, &payload) {
                prop_assert!(payload.len() >= MESSAGE_BYTES);
                prop_assert_eq!(socket.binding.address.port().to_be_bytes(), [payload[4], payload[5]]);
            }
            prop_assert!(sluice_sys::sockets::unix::parse(&payload).is_err() || payload.len() >= 16);
        }
    }
}

//! Finds out which addresses answer a TCP connection, many at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::linger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, connect, getsockopt, setsockopt, socket, sockopt,
};
use sluice_sys::wait::Deadline;

/// Leaves most of the host's ephemeral ports to others.
const AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct Probed {
    pub answered: BTreeSet<SocketAddr>,
    /// Addresses to which this host could not even send, and why.
    pub unsent: BTreeMap<SocketAddr, Errno>,
}

/// Gives every address at least `timeout` to answer.
pub fn all(addresses: BTreeSet<SocketAddr>, timeout: Duration) -> Result<Probed> {
    raise_file_limit();
    let (mut probed, mut pending) = (Probed::default(), Vec::new());
    for address in addresses {
        let mut attempt = start(address);
        // Out of file descriptors or source ports. Finishing the pending probes frees some.
        if matches!(attempt, Err(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL)) && !pending.is_empty()
        {
            probed.finish(&mut pending, timeout)?;
            attempt = start(address);
        }
        match attempt {
            Ok(stream) => pending.push((address, stream)),
            Err(Errno::ECONNREFUSED) => {}
            Err(cause @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS)) => {
                return Err(cause).with_context(|| format!("cannot probe {address}"));
            }
            // Only this host could answer for a wildcard, and its sockets have been read.
            Err(_) if address.ip().is_unspecified() => {}
            Err(cause) => {
                probed.unsent.insert(address, cause);
            }
        }
        if pending.len() == AT_ONCE {
            probed.finish(&mut pending, timeout)?;
        }
    }
    probed.finish(&mut pending, timeout)?;
    Ok(probed)
}

/// An error is ignored: a lower limit only makes the batches smaller.
fn raise_file_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

fn start(mut address: SocketAddr) -> nix::Result<TcpStream> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let stream = socket(family, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    // A probe's source port must not block anyone's bind, now or in TIME_WAIT.
    setsockopt(&stream, sockopt::ReuseAddr, &true)?;
    setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?;
    match connect(stream.as_raw_fd(), &SockaddrStorage::from(address)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(stream.into()),
        Err(cause) => Err(cause),
    }
}

impl Probed {
    fn finish(&mut self, pending: &mut Vec<(SocketAddr, TcpStream)>, timeout: Duration) -> Result<()> {
        let deadline = Deadline::after(timeout);
        while !pending.is_empty() {
            let remaining = deadline.remaining();
            let mut polled: Vec<_> =
                pending.iter().map(|(_, s)| PollFd::new(s.as_fd(), PollFlags::POLLOUT)).collect();
            let millis = remaining.as_micros().div_ceil(1000);
            match poll(&mut polled, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
                Err(Errno::EINTR) => continue,
                outcome => outcome.context("cannot wait for the probes")?,
            };
            let settled: Vec<bool> = polled.iter().map(|polled| polled.any() != Some(false)).collect();
            let mut settled = settled.into_iter();
            let done = pending.extract_if(.., |_| settled.next() == Some(true));
            self.answered.extend(done.filter(|(_, stream)| was_answered(stream)).map(|(address, _)| address));
            if remaining.is_zero() {
                pending.clear();
            }
        }
        Ok(())
    }
}

fn was_answered(stream: &TcpStream) -> bool {
    match getsockopt(stream, sockopt::SocketError).map(Errno::from_raw) {
        // Accepted and then dropped; a refusal is ECONNREFUSED.
        Ok(Errno::ECONNRESET | Errno::EPIPE) => true,
        // A probe of a free local port connects to itself if it is given that port as its source.
        Ok(Errno::UnknownErrno) => stream.peer_addr().ok() != stream.local_addr().ok(),
        _ => false,
    }
}

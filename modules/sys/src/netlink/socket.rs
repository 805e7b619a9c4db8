//! A netlink socket: requests out, answers in.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use crate::wait::Deadline;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;

use super::wire::{Reply, Writer, next_reply};

/// The kernel fills datagrams of at most 32 KiB, or of one page if that is larger.
const DATAGRAM_BYTES: usize = 64 << 10;
/// Room for about 700,000 servers in one IPVS service.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// How the answers to a request end. The values are `NLM_F_ACK` and `NLM_F_DUMP`.
#[derive(Clone, Copy)]
pub enum Expect {
    Ack = 4,
    Dump = 0x300,
}

/// A request that the kernel refused, by its place among those sent together.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub index: usize,
    pub errno: Errno,
}

pub struct Socket {
    fd: OwnedFd,
    sequence: u32,
    datagram: Vec<u8>,
}

impl Socket {
    pub fn open(protocol: SockProtocol) -> Result<Self> {
        let fd = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol);
        Self::on(fd.context("cannot open a netlink socket")?)
    }

    fn on(fd: OwnedFd) -> Result<Self> {
        let timeout = TimeVal::new(TIMEOUT.as_secs() as _, 0);
        socket::setsockopt(&fd, sockopt::ReceiveTimeout, &timeout)?;
        socket::setsockopt(&fd, sockopt::SendTimeout, &timeout)?;
        Ok(Socket { fd, sequence: 0, datagram: vec![0; DATAGRAM_BYTES] })
    }

    /// Sends one request, and passes on the payload of each answer. The kernel's refusal is an [`Errno`].
    pub fn dump(&mut self, kind: u16, request: &[u8], answer: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let refusals = self.exchange(kind, Expect::Dump, 1, |writer, _| writer.0.extend(request), answer)?;
        refusals.first().map_or(Ok(()), |refusal| Err(refusal.errno.into()))
    }

    /// Sends `count` requests at once, and passes on each answer. The kernel tries them all, whatever fails.
    ///
    /// `write` adds the payload of the request with an index. Only the last is confirmed, as `expect` says.
    pub fn exchange(
        &mut self,
        kind: u16,
        expect: Expect,
        count: usize,
        mut write: impl FnMut(&mut Writer, usize),
        mut answer: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<Refusal>> {
        let first = self.sequence;
        let mut writer = Writer::default();
        for index in 0..count {
            let flags = if index + 1 == count { expect as u16 } else { 0 };
            writer.message(kind, flags, self.sequence, |writer| write(writer, index));
            self.sequence = self.sequence.wrapping_add(1);
        }
        socket::send(self.fd.as_raw_fd(), &writer.0, MsgFlags::empty())
            .context("cannot send to the kernel")?;

        let (deadline, mut refusals, mut received) = (Deadline::after(TIMEOUT), Vec::new(), 0);
        loop {
            ensure!(!deadline.remaining().is_zero(), "the kernel's reply did not end within {TIMEOUT:?}");
            let mut datagram = self.receive()?;
            received += datagram.len();
            ensure!(
                received <= MAX_ANSWER_BYTES,
                "the kernel's reply is over the limit of {} MiB",
                MAX_ANSWER_BYTES >> 20
            );
            while !datagram.is_empty() {
                let (sequence, reply) = next_reply(&mut datagram)?;
                let index = sequence.wrapping_sub(first) as usize;
                match reply {
                    Reply::Data(payload) if index < count => answer(payload)?,
                    Reply::End(errno) if index < count => {
                        refusals
                            .extend((errno != 0).then(|| Refusal { index, errno: Errno::from_raw(errno) }));
                        if index + 1 == count {
                            return Ok(refusals);
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    fn receive(&mut self) -> Result<&[u8]> {
        loop {
            // With MSG_TRUNC the length is the datagram's own, even if it did not fit.
            match socket::recv(self.fd.as_raw_fd(), &mut self.datagram, MsgFlags::MSG_TRUNC) {
                Ok(length @ 1..=DATAGRAM_BYTES) => return Ok(&self.datagram[..length]),
                Ok(length) => bail!("the kernel's reply is cut short: it sent a datagram of {length} bytes"),
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => bail!("the kernel did not answer within {TIMEOUT:?}"),
                Err(errno) => return Err(errno).context("cannot read the kernel's reply"),
            }
        }
    }
}

/// Faults that a real kernel does not produce come from the other end of a socket pair.
#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;
    use std::thread;

    use super::*;

    fn message(kind: u16, sequence: u32, body: &[u8]) -> Vec<u8> {
        let length = 16 + body.len() as u32;
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 2], &sequence.to_ne_bytes(), &[0; 4], body]
            .concat()
    }

    fn end(sequence: u32, errno: i32) -> Vec<u8> {
        message(2, sequence, &(-errno).to_ne_bytes())
    }

    fn exchange(count: usize, datagrams: impl IntoIterator<Item = Vec<u8>> + Send) -> Result<Vec<Refusal>> {
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                theirs.recv(&mut [0]).unwrap();
                datagrams.into_iter().try_for_each(|datagram| theirs.send(&datagram).map(drop))
            });
            let mut socket = Socket::on(ours.into()).unwrap();
            socket.exchange(20, Expect::Ack, count, |_, _| {}, |_| Ok(()))
        })
    }

    #[test]
    fn tells_which_requests_were_refused_and_ignores_answers_to_others() {
        let refusals = exchange(3, [end(9, 1), end(1, 17), end(2, 0)]).unwrap();
        assert_eq!(refusals, [Refusal { index: 1, errno: Errno::EEXIST }]);
    }

    #[test]
    fn a_dump_that_ends_in_an_error_is_refused() {
        let refusals = exchange(1, [message(3, 0, &(-12i32).to_ne_bytes())]).unwrap();
        assert_eq!(refusals, [Refusal { index: 0, errno: Errno::ENOMEM }]);
    }

    /// A kernel that lacks a protocol's diag module says so only at the end of an empty dump.
    #[test]
    fn the_kernels_refusal_is_not_an_empty_table() {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        const UNASSIGNED_PROTOCOL: u8 = 253;
        let mut request = [0; 56];
        request[..2].copy_from_slice(&[AddressFamily::Inet as u8, UNASSIGNED_PROTOCOL]);
        let mut socket = Socket::open(SockProtocol::NetlinkSockDiag).unwrap();
        for (request, errno) in [(&request[..], Errno::ENOENT), (&request[..8], Errno::EINVAL)] {
            let error = socket.dump(SOCK_DIAG_BY_FAMILY, request, |_| Ok(())).unwrap_err();
            assert_eq!(error.downcast().ok(), Some(errno));
        }
    }

    #[test]
    fn a_reply_that_is_cut_short_is_an_error() {
        let whole = end(0, 0);
        let cuts = (0..whole.len()).map(|length| whole[..length].to_vec());
        for datagram in cuts.chain([message(20, 0, &[0; DATAGRAM_BYTES])]) {
            assert!(exchange(1, [datagram]).unwrap_err().to_string().contains("cut short"));
        }
    }

    #[test]
    fn an_endless_reply_stops_at_the_limit() {
        let error = exchange(1, std::iter::repeat(message(20, 0, &[0; 60_000]))).unwrap_err();
        assert!(error.to_string().contains("over the limit of 256 MiB"), "{error}");
    }
}

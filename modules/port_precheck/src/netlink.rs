//! Dumps over the kernel's sock_diag netlink family: the framing, without what is inside.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::libc::{NLA_TYPE_MASK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeVal;
use sluice_wait::Deadline;

pub const TCPDIAG_GETSOCK: u16 = 18;
pub const SOCK_DIAG_BY_FAMILY: u16 = 20;

const HEADER_BYTES: usize = 16;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// Twice the most that the kernel puts into one datagram of a dump.
const DATAGRAM_BYTES: usize = 64 << 10;
const MAX_DUMP_BYTES: usize = 256 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
const CUT_SHORT: &str = "the kernel's reply is cut short";

/// Sends a request, and hands the payload of each reply to `each`.
pub fn dump(kind: u16, request: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkSockDiag);
    let link = socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol)?;
    setsockopt(&link, sockopt::ReceiveTimeout, &TimeVal::new(TIMEOUT.as_secs() as _, 0))?;
    send(link.as_raw_fd(), &message(kind, request), MsgFlags::empty())?;
    let (deadline, mut buffer, mut total) = (Deadline::after(TIMEOUT), vec![0; DATAGRAM_BYTES], 0);
    loop {
        let length = match recv(link.as_raw_fd(), &mut buffer, MsgFlags::MSG_TRUNC) {
            Err(Errno::EINTR) => continue,
            length => length?,
        };
        if parse_datagram(buffer.get(..length).context(CUT_SHORT)?, &mut each)? {
            return Ok(());
        }
        total += length;
        ensure!(
            total <= MAX_DUMP_BYTES && !deadline.remaining().is_zero(),
            "the kernel's reply does not end"
        );
    }
}

fn message(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = (HEADER_BYTES + payload.len()) as u32;
    let flags = (NLM_F_REQUEST | NLM_F_DUMP) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat()
}

/// Hands each payload in a datagram to `each`, and says whether the dump is complete.
pub fn parse_datagram(mut bytes: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
    while !bytes.is_empty() {
        let length = u32::from_ne_bytes(field(bytes, 0)?) as usize;
        let payload = bytes.get(HEADER_BYTES..length).context(CUT_SHORT)?;
        match u16::from_ne_bytes(field(bytes, 4)?) {
            TCPDIAG_GETSOCK | SOCK_DIAG_BY_FAMILY => each(payload)?,
            // A kernel that lacks the protocol's diag module says so in DONE, after an empty dump.
            kind if [NLMSG_DONE, NLMSG_ERROR].contains(&kind.into()) => {
                return match i32::from_ne_bytes(field(payload, 0)?) {
                    0 => Ok(true),
                    code => Err(Errno::from_raw(code.wrapping_neg()).into()),
                };
            }
            kind => bail!("the kernel sent a message of the unknown type {kind}"),
        }
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(false)
}

/// The `N` bytes at an offset.
pub(crate) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().context(CUT_SHORT)
}

pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = ATTRIBUTE_HEADER_BYTES + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// The value of one of the attributes that follow a payload's fixed part.
pub(crate) fn find_attribute(payload: &[u8], fixed_bytes: usize, kind: u16) -> Result<Option<&[u8]>> {
    let mut bytes = payload.get(fixed_bytes..).context(CUT_SHORT)?;
    while !bytes.is_empty() {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        let value = bytes.get(ATTRIBUTE_HEADER_BYTES..length).context(CUT_SHORT)?;
        if u16::from_ne_bytes(field(bytes, 2)?) & NLA_TYPE_MASK as u16 == kind {
            return Ok(Some(value));
        }
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_kernels_refusal_is_not_an_empty_table() {
        const UNASSIGNED_PROTOCOL: u8 = 253;
        let mut request = [0; 56];
        request[..2].copy_from_slice(&[AddressFamily::Inet as u8, UNASSIGNED_PROTOCOL]);
        let refusal = |request| dump(SOCK_DIAG_BY_FAMILY, request, |_| Ok(())).unwrap_err().downcast().ok();
        assert_eq!(refusal(&request), Some(Errno::ENOENT));
        assert_eq!(refusal(&request[..8]), Some(Errno::EINVAL));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_dump_is_complete_only_when_whole(words: Vec<[u8; 8]>, cut: prop::sample::Index) {
            let mut bytes: Vec<u8> = words.iter().flat_map(|word| message(SOCK_DIAG_BY_FAMILY, word)).collect();
            bytes.extend(message(NLMSG_DONE as u16, &[0; 4]));
            let mut seen = Vec::new();
            let complete = parse_datagram(&bytes, |payload| field(payload, 0).map(|word| seen.push(word)));
            prop_assert!(complete.unwrap());
            prop_assert_eq!(seen, words);
            prop_assert!(!parse_datagram(&bytes[..cut.index(bytes.len())], |_| Ok(())).unwrap_or(false));
        }

        #[test]
        fn odd_lengths_neither_loop_nor_overrun(bytes in prop::collection::vec(prop_oneof![4 => Just(0), 1 => 0..24u8], 0..80)) {
            let mut seen = 0;
            let _ = parse_datagram(&bytes, |payload| {
                seen += HEADER_BYTES + payload.len();
                Ok(())
            });
            prop_assert!(seen <= bytes.len());
            prop_assert!(find_attribute(&bytes, 0, 1).ok().flatten().is_none_or(|value| value.len() < bytes.len()));
        }

        #[test]
        fn an_attribute_is_found_after_others_of_any_length(others: Vec<Vec<u8>>, value: Vec<u8>) {
            let mut bytes: Vec<u8> = others.iter().flat_map(|other| attribute(1, other)).collect();
            prop_assert_eq!(find_attribute(&bytes, 0, 2).unwrap(), None);
            bytes.extend(attribute(2, &value));
            prop_assert_eq!(find_attribute(&bytes, 0, 2).unwrap(), Some(&value[..]));
        }
    }
}

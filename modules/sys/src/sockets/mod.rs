//! The kernel's socket tables.

pub mod tcp;
pub mod unix;

use anyhow::Result;
use nix::sys::socket::SockProtocol;

pub const SOCK_DIAG_BY_FAMILY: u16 = 20;
pub const LISTEN: u8 = 10;
pub const UNREADABLE: &str = "cannot read the kernel's socket table, which takes netlink and the module";

/// Asks about the sockets of our own network namespace.
pub fn ask_kernel(kind: u16, request: &[&[u8]], answer: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    crate::netlink::Socket::open(SockProtocol::NetlinkSockDiag)?.dump(kind, &request.concat(), answer)
}

//! The TCP sockets of any process's network namespace. Netlink shows only our own, so this reads /proc.
//!
//! `procfs` can only read a table whole and without a limit, and a busy balancer has millions of lines in it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};

use super::LISTEN;
use crate::proc::of_process;

/// Room for about three million sockets.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// ESTABLISHED, SYN_RECV and CLOSE_WAIT.
const OPEN: [u8; 3] = [1, 3, 8];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub listens: bool,
    /// Its connection is open, or has data that the other side has yet to confirm.
    pub is_busy: bool,
    pub inode: u32,
}

pub fn all(pid: u32) -> io::Result<Vec<Socket>> {
    read(pid, |_| true)
}

/// They come first in the table, so a busy host's connections are not read.
pub fn listeners(pid: u32) -> io::Result<Vec<Socket>> {
    read(pid, |socket| socket.listens)
}

fn read(pid: u32, goes_on: impl Fn(&Socket) -> bool) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for table in ["tcp", "tcp6"] {
        let mut file = match File::open(of_process(pid, "net").join(table)) {
            Err(error) if error.kind() == ErrorKind::NotFound && table == "tcp6" => continue,
            file => file?.take(MAX_TABLE_BYTES),
        };
        for line in BufReader::new(&mut file).lines().skip(1) {
            match parse(&line?).ok_or(ErrorKind::InvalidData)? {
                socket if goes_on(&socket) => sockets.push(socket),
                _ => break,
            }
        }
        if file.limit() == 0 {
            return Err(ErrorKind::FileTooLarge.into());
        }
    }
    Ok(sockets)
}

pub fn parse(line: &str) -> Option<Socket> {
    let mut fields = line.split_ascii_whitespace();
    let (local, remote) = (address(fields.nth(1)?)?, address(fields.next()?)?);
    let state = u8::from_str_radix(fields.next()?, 16).ok()?;
    // A FIN counts as one byte.
    let has_unsent = u32::from_str_radix(fields.next()?.split(':').next()?, 16).ok()? > 1;
    let is_busy = OPEN.contains(&state) || (has_unsent && state != LISTEN);
    Some(Socket { local, remote, listens: state == LISTEN, is_busy, inode: fields.nth(4)?.parse().ok()? })
}

/// The kernel prints each four bytes of the address as a number of its own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let mut bytes = [0; 16];
    for (word, start) in bytes.chunks_mut(4).zip((0..ip.len()).step_by(8)) {
        word.copy_from_slice(&u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = if ip.len() == 8 { IpAddr::from(*bytes.first_chunk::<4>()?) } else { IpAddr::from(bytes) };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::process::Process;

    #[test]
    fn a_real_connection_is_read_as_it_is_and_owned_by_its_process() {
        let us = Process::read(std::process::id()).unwrap();
        for host in ["127.6.6.7:0", "[::1]:0"] {
            let listener = TcpListener::bind(host).unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let ends = (client.local_addr().unwrap(), client.peer_addr().unwrap());
            assert!(listeners(us.pid).unwrap().iter().any(|socket| socket.local == ends.1));
            // A table that changes while it is read can skip a line.
            let mut sockets = (0..3).flat_map(|_| all(us.pid).unwrap());
            let socket = sockets.find(|socket| (socket.local, socket.remote) == ends).unwrap();
            assert!(
                !socket.listens && socket.is_busy && us.sockets(usize::MAX).unwrap().contains(&socket.inode)
            );
        }
    }
}

//! The connection table, which the kernel shows only in `/proc`.

use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sluice_sys::proc::NetTable;
use sluice_sys::wait::Deadline;

use crate::address::Protocol;

const TABLE: NetTable = NetTable("ip_vs_conn");
const MAX_LINE_BYTES: u64 = 4096;
/// The kernel rescans the table from its start for each page, so millions of entries can take hours.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A connection, a UDP flow, or the record that ties a persistent client to a server.
#[derive(Debug, PartialEq, Serialize)]
pub struct Flow {
    pub protocol: Protocol,
    pub client_address: SocketAddr,
    pub virtual_address: SocketAddr,
    pub server_address: SocketAddr,
    pub state: String,
    /// Seconds until the kernel forgets it, unless more packets come.
    pub expires: u64,
}

impl Flow {
    /// Reads a line of the table. `None` is a line that is not an entry for a protocol that IPVS balances.
    pub fn parse(line: &[u8]) -> Option<Self> {
        // What a persistence engine appends need not be text.
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut word = || str::from_utf8(words.next()?).ok();
        let protocol = match word()? {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            "SCTP" => Protocol::Sctp,
            "IP" => Protocol::Fwmark,
            _ => return None,
        };
        let mut socket = || Some(SocketAddr::new(ip(word()?)?, u16::from_str_radix(word()?, 16).ok()?));
        let (client_address, virtual_address, server_address) = (socket()?, socket()?, socket()?);
        let (state, expires) = (word()?.to_owned(), word()?.parse().ok()?);
        Some(Flow { protocol, client_address, virtual_address, server_address, state, expires })
    }

    /// A persistent client's record has no client port.
    pub fn is_template(&self) -> bool {
        self.client_address.port() == 0
    }
}

fn ip(word: &str) -> Option<IpAddr> {
    match word.contains(':') {
        true => word.parse().ok(),
        false => u32::from_str_radix(word, 16).ok().map(|bits| Ipv4Addr::from_bits(bits).into()),
    }
}

pub(super) fn scan(visit: impl FnMut(Flow) -> ControlFlow<()>) -> Result<()> {
    let table = TABLE.open().map(BufReader::new).map_err(Into::into);
    table
        .and_then(|table| scan_table(table, &Deadline::after(TIMEOUT), visit))
        .with_context(|| format!("cannot read {}", TABLE.path().display()))
}

/// Passes on the entries one by one, since a busy director has millions.
pub fn scan_table(
    mut table: impl BufRead,
    deadline: &Deadline,
    mut visit: impl FnMut(Flow) -> ControlFlow<()>,
) -> Result<()> {
    let mut line = Vec::new();
    while !deadline.remaining().is_zero() {
        line.clear();
        if table.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        ensure!(line.ends_with(b"\n"), "a line is cut short, or over the limit of {MAX_LINE_BYTES} bytes");
        if Flow::parse(&line).is_some_and(|flow| visit(flow).is_break()) {
            return Ok(());
        }
    }
    anyhow::bail!("the connection table is too large to read within {:?}", deadline.budget())
}

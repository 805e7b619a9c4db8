//! The TCP connections that an address would lose if it moved.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use sluice_ipvs::Ipvs;
use sluice_sys::sockets::tcp;

/// Each connection's own end, and its client's.
pub type Connections = BTreeSet<(SocketAddr, SocketAddr)>;

/// Those of this machine's sockets, and those that IPVS passes on.
pub fn on(addresses: &[IpAddr]) -> Result<Connections> {
    if addresses.is_empty() {
        return Ok(Connections::new());
    }
    let sockets = tcp::all(std::process::id()).context("cannot read the table of TCP sockets")?;
    let busy = sockets.into_iter().filter(|socket| socket.is_busy && addresses.contains(&socket.local.ip()));
    let mut open = busy.map(|socket| (socket.local, socket.remote)).collect::<BTreeSet<_>>();
    if let Some(ipvs) = Ipvs::if_loaded()? {
        ipvs.flows(|flow| {
            if flow.state == "ESTABLISHED" && addresses.contains(&flow.virtual_address.ip()) {
                open.insert((flow.virtual_address, flow.client_address));
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(open)
}

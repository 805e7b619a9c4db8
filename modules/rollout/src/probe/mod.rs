//! Tells whether a server is up, by a TCP connection or an HTTP GET.

mod connection;
mod http;
mod request;
#[cfg(test)]
mod tests;
mod tls;

use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use connection::Connection;
pub use request::{HostName, Request, UrlPath};

const TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 64;

/// How to probe a host.
#[derive(Clone)]
pub struct Probing {
    /// By default, the server's.
    pub port: Option<u16>,
    pub request: Option<Request>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub address: SocketAddr,
    /// Without one, a TCP connection is enough.
    pub request: Option<Request>,
}

impl Probe {
    pub fn run(&self) -> Result<()> {
        self.run_within(TIMEOUT)
    }

    fn run_within(&self, timeout: Duration) -> Result<()> {
        let Probe { address, request } = self;
        let connection =
            Connection::open(address, timeout).with_context(|| format!("cannot connect to {address}"))?;
        let Some(request) = request else { return Ok(()) };
        let scheme = if request.https { "https" } else { "http" };
        let host = request.host.as_ref().map(|host| format!(" (Host: {})", host.header)).unwrap_or_default();
        let action = format!("GET {scheme}://{address}{}{host}", request.path.0);
        let status = get(connection, address, request).with_context(|| action.clone())?;
        // A TLS port of nginx or Apache answers plain HTTP with 400.
        let hint = if status == 400 && !request.https { "; the port may expect HTTPS" } else { "" };
        ensure!((200..400).contains(&status), "{action} answered {status}{hint}");
        Ok(())
    }
}

/// Runs the probes side by side, so that a silent server does not delay the others.
pub fn run_all(probes: &[&Probe]) -> Vec<Result<()>> {
    let run_chunk = |chunk: &[&Probe]| -> Vec<Result<()>> {
        thread::scope(|scope| {
            let running: Vec<_> = chunk.iter().map(|probe| scope.spawn(|| probe.run())).collect();
            running
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    };
    probes.chunks(AT_ONCE).flat_map(run_chunk).collect()
}

fn get(mut connection: Connection, address: &SocketAddr, request: &Request) -> Result<u16> {
    let (host, name) = match request.host.clone() {
        Some(HostName { header, name }) => (header, name),
        None => (address.to_string(), address.ip().into()),
    };
    let UrlPath(path) = &request.path;
    match request.https {
        true => http::get(&mut tls::handshake(connection, name)?, &host, path)?
            .context("the answer is missing or not HTTP"),
        false => http::get(&mut connection, &host, path)?
            .context("the answer is missing or not HTTP; the port may expect HTTPS"),
    }
}

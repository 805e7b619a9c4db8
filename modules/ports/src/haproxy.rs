//! The HAProxy behind `haproxy_socket`: its proxies, and how to tell its processes.
//!
//! Its processes are found as the owners of the stats socket. The pid that it reports would not
//! do alone: in a container, that number is another process's on the host.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_haproxy::{Address, Cause, Client, Command, Fault, patiently, reply};
use sluice_sys::process::Process;

use crate::address::{Binding, Protocol};
use crate::entry::Entry;
use crate::sockets;

const RELOAD_TIMEOUT: Duration = Duration::from_secs(2);
const FRONTENDS_AND_BACKENDS: &str = "show stat -1 3 -1";

#[derive(Default)]
pub struct Haproxy {
    place: Option<Place>,
    running: Option<Running>,
}

enum Place {
    File(PathBuf),
    Tcp(SocketAddr),
}

struct Running {
    own_pid: u32,
    proxies: BTreeSet<String>,
}

impl Haproxy {
    pub fn ask(address: Address) -> Result<Self> {
        let mut haproxy = Haproxy::default();
        for place in places(address)? {
            let client = Client::new(match &place {
                Place::File(path) => Address::Unix(path.clone()),
                Place::Tcp(address) => Address::Tcp { host: address.ip().to_string(), port: address.port() },
            });
            let running = patiently(RELOAD_TIMEOUT, || query(&client))?;
            haproxy = Haproxy { place: Some(place), running };
            if haproxy.is_running() {
                break;
            }
        }
        Ok(haproxy)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether the entry is named exactly as a proxy.
    pub fn serves(&self, entry: &Entry) -> bool {
        self.running.as_ref().zip(entry.name.as_ref()).is_some_and(|(it, name)| it.proxies.contains(name))
    }

    /// The inodes of the sockets that listen at the address now.
    pub fn stats_sockets(&self) -> Result<Vec<u32>> {
        match &self.place {
            None => Ok(Vec::new()),
            Some(Place::File(path)) => sluice_sys::sockets::unix::listening_at(path),
            Some(Place::Tcp(address)) => {
                let wanted =
                    Binding { protocol: Protocol::Tcp, address: *address, interface: 0, v6_only: true };
                let listeners = sockets::listeners(&[address.port()].into())?;
                Ok(listeners.iter().filter(|s| s.binding.collides_with(&wanted)).map(|s| s.inode).collect())
            }
        }
    }

    /// Whether an owner of the stats socket is HAProxy, rather than init or a relay in front of it.
    /// The name counts too, as a reload changes the pid.
    pub fn could_be(&self, process: &Process) -> bool {
        process.name.starts_with("haproxy")
            || self.running.as_ref().is_some_and(|it| it.own_pid == process.own_pid)
    }
}

fn places(address: Address) -> Result<Vec<Place>> {
    match address {
        Address::Unix(path) => {
            // Connecting to any other kind of file fails just as a stale socket does.
            let is_other_file = fs::metadata(&path).is_ok_and(|file| !file.file_type().is_socket());
            ensure!(
                !is_other_file,
                "{} is not a socket; give the path of HAProxy's stats socket",
                path.display()
            );
            Ok(vec![Place::File(path)])
        }
        Address::Tcp { host, port } => {
            Ok(sluice_sys::resolve::one(&host)?.into_iter().map(|ip| Place::Tcp((ip, port).into())).collect())
        }
    }
}

fn query(client: &Client) -> Result<Option<Running>, Fault> {
    let info = match client.info() {
        Err(Fault { cause: Cause::Missing | Cause::Stale, .. }) => return Ok(None),
        info => info?,
    };
    let proxies = client.query(Command::new(FRONTENDS_AND_BACKENDS), reply::stat)?;
    let proxies: BTreeSet<_> = proxies.iter().map(|row| row.id.backend.to_string()).collect();
    Ok(Some(Running { own_pid: info.pid, proxies }))
}

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_lvs::address::Protocol;

use crate::probe::{Probe, UrlPath};

#[derive(Deserialize)]
pub struct Params {
    pub step: Step,
    pub balancer: BalancerParams,
    pub servers: Vec<ServerParams>,
    pub run: String,
    pub timeout: u64,
    pub shutdown_sessions: bool,
    pub min_available: MinAvailable,
    pub unhealthy: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Check,
    Stop,
    Drain,
    Undo,
    Start,
    Restore,
    Hold,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Haproxy,
    Ipvs,
}

#[derive(Clone, Deserialize)]
pub struct BalancerParams {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub socket: Option<Vec<String>>,
    pub master_socket: Option<Vec<String>>,
    pub state_file: Option<PathBuf>,
    pub agent: bool,
    pub record_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct ServerParams {
    pub host: String,
    pub server: String,
    pub backend: Option<Vec<String>>,
    pub service_address: Option<Vec<String>>,
    pub protocol: Option<Protocol>,
    probe: bool,
    probe_port: Option<u16>,
    probe_path: Option<UrlPath>,
}

impl ServerParams {
    /// The probe for a server of `pool` that its balancer does not check. Port 0 says that no TCP port is known.
    pub fn probe(&self, pool: &str, mut address: SocketAddr) -> Result<Option<Probe>> {
        address.set_port(self.probe_port.unwrap_or(address.port()));
        if self.probe && address.port() == 0 {
            bail!(
                "cannot tell when {} is healthy: it has no TCP port in {pool}. In sluice_balancers, set probe_port, \
                 or probe: false",
                self.host
            );
        }
        Ok(self.probe.then(|| Probe { address, path: self.probe_path.clone() }))
    }
}

//! The IPVS client. It speaks generic netlink, and knows nothing of Ansible.

pub mod codec;
pub mod flows;
pub mod host;
mod listing;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::SockProtocol;
use sluice_sys::netlink::{Attributes, Expect, Socket, Writer, field};
use sluice_sys::proc::NetTable;

use crate::Refusal;
use crate::address::ServiceKey;
use crate::table::{Live, Server, Service};
use flows::Flow;

const GENL_ID_CTRL: u16 = 16;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;

const NEW_SERVICE: u8 = 1;
const SET_SERVICE: u8 = 2;
const DEL_SERVICE: u8 = 3;
const GET_SERVICE: u8 = 4;
const NEW_DEST: u8 = 5;
const SET_DEST: u8 = 6;
const DEL_DEST: u8 = 7;
const GET_DEST: u8 = 8;
const ZERO: u8 = 16;

/// Commands in one system call. Few enough that the socket has room for a refusal of each.
const BATCH: usize = 64;
const NO_IPVS: &str = "this kernel has no IPVS: install its ip_vs module (CONFIG_IP_VS), or in a container \
                       run `modprobe ip_vs` on the host";

/// A service's servers, by address.
pub type Servers = BTreeMap<SocketAddr, Live<Server>>;

/// A change to one service. An edit replaces every field, so start from the entry as it was read.
#[derive(Clone, Copy, Debug)]
pub enum Command<'a> {
    AddService(&'a Service),
    EditService(&'a Service),
    DeleteService,
    ZeroCounters,
    AddServer(Server),
    EditServer(Server),
    DeleteServer(Server),
}

pub struct Ipvs {
    socket: Socket,
    family: u16,
    changed: bool,
}

impl Ipvs {
    /// Loads `ip_vs` if need be. That does nothing to traffic until there is a service.
    pub fn open() -> Result<Self> {
        let socket = Socket::open(SockProtocol::NetlinkGeneric)?;
        let mut controller = Ipvs { socket, family: GENL_ID_CTRL, changed: false };
        // Newer kernels load the module when they are asked for it.
        let mut family = controller.find_family()?;
        if family.is_none() {
            ensure!(nix::unistd::geteuid().is_root(), Refusal::NotRoot);
            host::load_ipvs().context(NO_IPVS)?;
            family = controller.find_family()?;
        }
        Ok(Ipvs { family: family.context(NO_IPVS)?, ..controller })
    }

    /// `None` on a machine that has not loaded `ip_vs`, and so has no service.
    pub fn if_loaded() -> Result<Option<Self>> {
        NetTable("ip_vs").exists().then(Self::open).transpose()
    }

    /// Whether the kernel has, or may have, carried out any command of this client.
    pub fn has_changed(&self) -> bool {
        self.changed
    }

    pub fn service(&mut self, key: ServiceKey) -> Result<Option<Live<Service>>> {
        let name = |writer: &mut Writer| codec::encode_key(writer, key);
        let found = self.read(GET_SERVICE, Expect::Ack, name, codec::decode_service);
        Ok(found.with_context(|| format!("cannot read the service {key}"))?.pop())
    }

    /// In the order of their keys.
    pub fn services(&mut self) -> Result<Vec<Live<Service>>> {
        let all = listing::whole(|| {
            let found = self.read(GET_SERVICE, Expect::Dump, |_| {}, codec::decode_service)?;
            Ok(found.into_iter().map(|service| (service.entry.key, service)).collect())
        });
        Ok(all.context("cannot list the services")?.into_values().collect())
    }

    /// As [`servers`](Self::servers), but misses none, even while others come and go.
    pub fn all_servers(&mut self, key: ServiceKey) -> Result<Servers> {
        listing::whole(|| self.servers(key))
    }

    /// Empty for a service that does not exist.
    ///
    /// The kernel lists some 90 servers at a time, and finds its place again by counting. So the list
    /// can miss one if another is deleted meanwhile: see [`servers_with`](Self::servers_with).
    pub fn servers(&mut self, key: ServiceKey) -> Result<Servers> {
        let name = |writer: &mut Writer| codec::encode_key(writer, key);
        let found = self.read(GET_DEST, Expect::Dump, name, codec::decode_server);
        let mut servers = Servers::new();
        for server in found.with_context(|| format!("cannot list the servers of {key}"))? {
            servers.insert(server.entry.address, server);
        }
        Ok(servers)
    }

    /// As [`servers`](Self::servers), but believes that an expected server is gone only when two lists agree.
    pub fn servers_with(&mut self, key: ServiceKey, expected: &[SocketAddr]) -> Result<Servers> {
        self.servers_until(key, |servers| expected.iter().all(|address| servers.contains_key(address)))
    }

    /// Lists the servers until a list is `complete`, or two agree.
    pub fn servers_until(&mut self, key: ServiceKey, complete: impl Fn(&Servers) -> bool) -> Result<Servers> {
        const ATTEMPTS: usize = 50;
        let mut previous: Option<Servers> = None;
        for _ in 0..ATTEMPTS {
            let servers = self.servers(key)?;
            if complete(&servers) || previous.is_some_and(|previous| previous.keys().eq(servers.keys())) {
                return Ok(servers);
            }
            previous = Some(servers);
        }
        bail!(
            "cannot list the servers of {key}: something else keeps adding or deleting them; run the task again"
        )
    }

    /// Passes on the entries of the connection table until `visit` breaks.
    pub fn flows(&self, visit: impl FnMut(Flow) -> ControlFlow<()>) -> Result<()> {
        flows::scan(visit)
    }

    /// Carries out commands in order. Some that follow a refused one may be carried out too.
    pub fn execute(&mut self, key: ServiceKey, commands: &[Command]) -> Result<()> {
        for batch in commands.chunks(BATCH) {
            let write = |writer: &mut Writer, index: usize| {
                writer.0.extend(generic_header(batch[index].number()));
                batch[index].encode(writer, key);
            };
            let outcome = self.socket.exchange(self.family, Expect::Ack, batch.len(), write, |_| Ok(()));
            self.changed |= !outcome.as_ref().is_ok_and(|refusals| refusals.len() == batch.len());
            if let Some(refusal) = outcome.with_context(|| format!("cannot change {key}"))?.first() {
                return Err(batch[refusal.index].explain(key, refusal.errno));
            }
        }
        Ok(())
    }

    fn find_family(&mut self) -> Result<Option<u16>> {
        let name = |writer: &mut Writer| writer.put_text(CTRL_ATTR_FAMILY_NAME, "IPVS");
        let id = |bytes: &[u8]| Attributes::parse(bytes)?.u16(CTRL_ATTR_FAMILY_ID);
        let found = self.read(CTRL_CMD_GETFAMILY, Expect::Ack, name, id);
        Ok(found.context("cannot ask the kernel for IPVS")?.pop())
    }

    /// Sends one request. The result is empty if what it names does not exist.
    fn read<T>(
        &mut self,
        command: u8,
        expect: Expect,
        body: impl Fn(&mut Writer),
        decode: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (family, mut answers) = (self.family, Vec::new());
        let write = |writer: &mut Writer, _| {
            writer.0.extend(generic_header(command));
            body(writer);
        };
        let refusals = self.socket.exchange(family, expect, 1, write, |payload| {
            let header: GenericHeader = field(payload, 0)?;
            decode(&payload[header.len()..]).map(|answer| answers.push(answer))
        })?;
        let not_found = if family == GENL_ID_CTRL { Errno::ENOENT } else { Errno::ESRCH };
        match refusals.first() {
            Some(refusal) if refusal.errno != not_found => Err(cause(refusal.errno)),
            _ => Ok(answers),
        }
    }
}

impl Command<'_> {
    fn number(self) -> u8 {
        match self {
            Self::AddService(_) => NEW_SERVICE,
            Self::EditService(_) => SET_SERVICE,
            Self::DeleteService => DEL_SERVICE,
            Self::ZeroCounters => ZERO,
            Self::AddServer(_) => NEW_DEST,
            Self::EditServer(_) => SET_DEST,
            Self::DeleteServer(_) => DEL_DEST,
        }
    }

    fn encode(self, writer: &mut Writer, key: ServiceKey) {
        match self {
            Self::AddService(service) | Self::EditService(service) => codec::encode_service(writer, service),
            Self::DeleteService | Self::ZeroCounters => codec::encode_key(writer, key),
            Self::AddServer(server) | Self::EditServer(server) | Self::DeleteServer(server) => {
                codec::encode_key(writer, key);
                codec::encode_server(writer, &server);
            }
        }
    }

    fn explain(self, key: ServiceKey, errno: Errno) -> Error {
        let action = match self {
            Self::AddService(_) => "add the service".into(),
            Self::EditService(_) => "update the service".into(),
            Self::DeleteService => "remove the service".into(),
            Self::ZeroCounters => "zero the counters of".into(),
            Self::AddServer(server) => format!("add the server {} to", server.address),
            Self::EditServer(server) => format!("update the server {} of", server.address),
            Self::DeleteServer(server) => format!("remove the server {} from", server.address),
        };
        let cause = match (self, errno) {
            (Self::AddService(service) | Self::EditService(service), Errno::ENOENT) => {
                let name = service.scheduler.name();
                anyhow!(
                    "this kernel lacks the scheduler {name}; install its module ip_vs_{name}, or choose another"
                )
            }
            (Self::AddServer(_), Errno::EINVAL) => {
                anyhow!(
                    "it must be a unicast address, and of the service's own family while a sync daemon runs"
                )
            }
            (_, Errno::EEXIST | Errno::ENOENT | Errno::ESRCH) => {
                anyhow!("something else, such as keepalived, changed the table meanwhile; run the task again")
            }
            _ => cause(errno),
        };
        cause.context(format!("the kernel refused to {action} {key}"))
    }
}

/// What comes before the attributes in every message of generic netlink.
type GenericHeader = [u8; 4];

fn generic_header(command: u8) -> GenericHeader {
    const VERSION: u8 = 1;
    [command, VERSION, 0, 0]
}

fn cause(errno: Errno) -> Error {
    match errno {
        Errno::EPERM => Refusal::NotRoot.into(),
        Errno::EAFNOSUPPORT => anyhow!("this kernel's IPVS has no IPv6: enable IPv6 and CONFIG_IP_VS_IPV6"),
        other => other.into(),
    }
}

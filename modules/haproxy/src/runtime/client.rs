//! Sends commands and frames the replies.
//!
//! Every exchange has its own connection: one kept open would stay with the old worker after a reload.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use anyhow::bail;
use nix::sys::socket::{getsockopt, sockopt};
use sluice_sys::wait::Deadline;
use socket2::{Domain, SockAddr, Socket, Type};

use super::fault::SILENCE;
use crate::reply::{self, Framer};
use crate::{Address, Cause, Command, Fault, first_contact};

const LONGEST_EXCHANGE: Duration = Duration::from_secs(30);
/// Where processes share a socket, it is chance which one takes a connection.
pub const TRIES_FOR_CERTAINTY: usize = 20;
const MAX_REPLY_BYTES: usize = 128 << 20;
/// A part is parsed before HAProxy has filled the socket's buffer.
const PART_BYTES: usize = 96 << 10;
/// HAProxy 3 runs nothing of a line that overflows its buffer, which is often tuned down to 8 kB.
pub const MAX_LINE_BYTES: usize = 4000;

/// One HAProxy process: behind a stats socket, or a worker behind a master socket.
#[derive(Clone, Debug, PartialEq)]
pub struct Client {
    address: Address,
    /// What the master needs before each command to pass it on.
    route: String,
}

/// What the kernel knows of a socket's other end.
pub enum Peer {
    /// The process that began to listen, which may have ended since.
    Process(u32),
    /// A TCP address of this host.
    Local(SocketAddr),
    /// Another host, or a process outside our container.
    Elsewhere,
}

impl Client {
    pub fn new(address: Address) -> Self {
        Client { address, route: String::new() }
    }

    /// Whichever worker has this number, from 1, at the time of each command.
    pub(crate) fn current_worker(&self, number: usize) -> Self {
        Client { address: self.address.clone(), route: format!("@{number} ") }
    }

    pub(crate) fn worker(&self, pid: u32) -> Self {
        Client { address: self.address.clone(), route: format!("@!{pid} ") }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn fault(&self, cause: Cause) -> Fault {
        Fault { address: self.address.clone(), cause }
    }

    pub(crate) fn unreadable(&self, reason: String) -> Fault {
        self.fault(Cause::Unreadable(reason))
    }

    pub fn info(&self) -> Result<reply::Info, Fault> {
        self.query(Command::new("show info"), reply::info)
    }

    /// The socket's level, if it is below admin.
    pub(crate) fn lower_level(&self) -> Result<Option<&'static str>, Fault> {
        self.query(Command::new("show cli level"), reply::level)
            .map(|level| Some(level).filter(|it| *it != "admin"))
    }

    pub(crate) fn require_admin(&self) -> anyhow::Result<()> {
        let Some(level) = first_contact(|| self.lower_level())? else { return Ok(()) };
        bail!(
            "Permission denied: the socket {} has level {level}, and changes need `level admin` on its line in \
             HAProxy's configuration",
            self.address
        )
    }

    /// Runs one command and parses its reply.
    pub fn query<T>(
        &self,
        command: Command,
        parse: impl FnOnce(&[u8]) -> reply::Result<T>,
    ) -> Result<T, Fault> {
        parse(&self.exchange(&[command])?[0]).map_err(|reason| self.unreadable(reason))
    }

    /// Runs changes, and stops at the first line with a refusal. A group stays on one line where it
    /// can, so that nothing comes between its commands. `accepted` is called for each command that was
    /// carried out, or may have been.
    pub fn change(&self, groups: &[Vec<Command>], mut accepted: impl FnMut(&Command)) -> Result<(), Fault> {
        for commands in self.lines(groups) {
            let socket = self.connect().map_err(|cause| self.fault(cause))?;
            let mut framer = Framer::default();
            let outcome = self.converse(socket, &commands, &mut framer, |_| Ok(()));
            let mut refusal = None;
            for (i, command) in commands.iter().enumerate() {
                match framer.replies.get(i) {
                    None if refusal.is_some() => {}
                    Some(reply) if !command.succeeded(reply) => {
                        refusal.get_or_insert_with(|| Cause::refusal(command, reply));
                    }
                    _ => accepted(command),
                }
            }
            refusal.map_or(outcome, Err).map_err(|cause| self.fault(cause))?;
        }
        Ok(())
    }

    /// Runs many commands that each say one line when they work, and stops at the first line with a refusal.
    /// Their replies cannot be framed, so they are counted.
    pub(crate) fn change_counting(&self, commands: &[Command]) -> Result<(), Fault> {
        let longest = commands.iter().map(|command| self.route.len() + command.size() + 1).max();
        for commands in commands.chunks((MAX_LINE_BYTES / longest.unwrap_or(1)).max(1)) {
            let said = self.send_unframed(commands, SILENCE)?;
            let lines = Vec::from_iter(reply::lines(&said));
            let confirms = |line: &[u8]| commands[0].succeeded(line);
            if lines.iter().filter(|line| confirms(line)).count() < commands.len() {
                let place = lines.iter().take_while(|line| confirms(line)).count();
                return Err(
                    self.fault(Cause::refusal(&commands[place], lines.get(place).map_or(&[], |it| it)))
                );
            }
        }
        Ok(())
    }

    /// Sends commands on one line, and gives all that comes until the connection ends.
    pub(crate) fn send_unframed(&self, commands: &[Command], patience: Duration) -> Result<Vec<u8>, Fault> {
        let talk = || {
            let (mut socket, mut said) = (self.connect()?, Vec::new());
            socket.set_read_timeout(Some(patience))?;
            socket.write_all(self.line(commands).as_bytes())?;
            socket.shutdown(Shutdown::Write)?;
            let (deadline, mut chunk) = (Deadline::after(patience.max(LONGEST_EXCHANGE)), vec![0; 64 << 10]);
            while !deadline.remaining().is_zero() && said.len() <= MAX_REPLY_BYTES {
                match socket.read(&mut chunk) {
                    Ok(0) => return Ok(said),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    size => said.extend(&chunk[..size?]),
                }
            }
            Err(match said.len() > MAX_REPLY_BYTES {
                true => Cause::TooLarge(MAX_REPLY_BYTES),
                false => Cause::Silent(deadline.budget()),
            })
        };
        talk().map_err(|cause| self.fault(cause))
    }

    fn line(&self, commands: &[Command]) -> String {
        let mut line = String::new();
        for command in commands {
            line.extend([if line.is_empty() { "" } else { ";" }, &self.route]);
            command.write_to(&mut line);
        }
        line + "\n"
    }

    /// Packs groups of commands into as few lines as fit.
    pub(crate) fn lines(&self, groups: &[Vec<Command>]) -> Vec<Vec<Command>> {
        let mut lines: Vec<Vec<Command>> = Vec::new();
        let mut room = 0;
        for run in groups.iter().flat_map(|group| group.chunk_by(|a, b| !a.goes_alone() && !b.goes_alone())) {
            let size = match run[0].goes_alone() {
                true => usize::MAX,
                false => run.iter().map(|command| self.route.len() + command.size() + 1).sum(),
            };
            if size > room {
                lines.push(Vec::new());
                room = MAX_LINE_BYTES;
            }
            room = room.saturating_sub(size);
            lines.last_mut().expect("a line was added").extend_from_slice(run);
        }
        lines
    }

    /// Runs commands on one connection, so on one process, and returns one reply for each.
    pub(crate) fn exchange(&self, commands: &[Command]) -> Result<Vec<Vec<u8>>, Fault> {
        let mut framer = Framer::default();
        let outcome =
            self.connect().and_then(|socket| self.converse(socket, commands, &mut framer, |_| Ok(())));
        outcome.map(|()| framer.replies).map_err(|cause| self.fault(cause))
    }

    /// The same for tables that may be long. `take` gets each reply's number and its rows in parts, so that parsing
    /// goes on while HAProxy writes the rest.
    pub(crate) fn exchange_tables(
        &self,
        commands: &[Command],
        mut take: impl FnMut(usize, &[u8]) -> Result<(), Cause>,
    ) -> Result<(), Fault> {
        let hand_on = |framer: &mut Framer| {
            framer.take_parts().iter().try_for_each(|(number, part)| take(*number, part))
        };
        let outcome = self.connect().and_then(|socket| {
            self.converse(socket, commands, &mut Framer::in_parts_of(PART_BYTES), hand_on)
        });
        outcome.map_err(|cause| self.fault(cause))
    }

    /// Connects, and sends nothing.
    pub(crate) fn peer(&self) -> Result<Peer, Fault> {
        let socket = self.connect().map_err(|cause| self.fault(cause))?;
        let tcp = |end: io::Result<SockAddr>| end.ok()?.as_socket();
        Ok(match tcp(socket.peer_addr()).zip(tcp(socket.local_addr())) {
            Some((peer, own)) if peer.ip().is_loopback() || peer.ip() == own.ip() => Peer::Local(peer),
            Some(_) => Peer::Elsewhere,
            None => match getsockopt(&socket, sockopt::PeerCredentials).map(|peer| peer.pid()) {
                Ok(pid @ 1..) => Peer::Process(pid as u32),
                _ => Peer::Elsewhere,
            },
        })
    }

    fn connect(&self) -> Result<Socket, Cause> {
        let open = |domain| {
            let socket = Socket::new(domain, Type::STREAM, None)?;
            socket.set_read_timeout(Some(SILENCE))?;
            socket.set_write_timeout(Some(SILENCE))?;
            io::Result::Ok(socket)
        };
        match &self.address {
            Address::Unix(path) => {
                // Blocking, under the write timeout: a full backlog is then a wait and not an error.
                let socket = open(Domain::UNIX)?;
                socket.connect(&SockAddr::unix(path)?)?;
                Ok(socket)
            }
            Address::Tcp { host, port } => {
                let mut last = Cause::Stale;
                for ip in sluice_sys::resolve::one(host)
                    .map_err(|error| Cause::Io(io::Error::other(format!("{error:#}"))))?
                {
                    let address = SocketAddr::new(ip, *port);
                    let socket = open(Domain::for_address(address))?;
                    match socket.connect_timeout(&address.into(), SILENCE) {
                        Ok(()) => return Ok(socket),
                        Err(error) => last = error.into(),
                    }
                }
                Err(last)
            }
        }
    }

    /// Leaves the replies that came whole in the framer, also when the rest did not.
    fn converse(
        &self,
        mut socket: Socket,
        commands: &[Command],
        framer: &mut Framer,
        mut after_reading: impl FnMut(&mut Framer) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        socket.write_all(self.line(commands).as_bytes())?;
        if !self.route.is_empty() {
            // The master keeps a connection open until the client has finished with it.
            socket.shutdown(Shutdown::Write)?;
        }
        let deadline = Deadline::after(LONGEST_EXCHANGE);
        let (mut chunk, mut received) = (vec![0; 64 << 10], 0);
        while framer.replies.len() < commands.len() {
            let size = match socket.read(&mut chunk) {
                Ok(0) if commands[0].goes_alone() && framer.finish() => return after_reading(framer),
                Ok(0) => return Err(Cause::Truncated),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                size => size?,
            };
            received += size;
            if received > MAX_REPLY_BYTES {
                return Err(Cause::TooLarge(MAX_REPLY_BYTES));
            }
            framer.feed(&chunk[..size], commands.len());
            if framer.worker_is_gone() {
                framer.replies.clear();
                return Err(Cause::WorkerGone);
            }
            if deadline.remaining().is_zero() {
                return Err(Cause::Silent(LONGEST_EXCHANGE));
            }
            after_reading(framer)?;
        }
        Ok(())
    }
}

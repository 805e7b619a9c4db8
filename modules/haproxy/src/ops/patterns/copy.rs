//! One process's copy of a map or an ACL.

use anyhow::{Context, Result, anyhow, ensure};

use super::decide::{Steps, steps};
use super::listing::{Kind, quoted};
use crate::ops::loaded::{Obstacle, What};
use crate::reply::{self, Entries, PatternFile};
use crate::runtime::MAX_LINE_BYTES;
use crate::{Client, Command, Fault, Success};

/// Bounds the memory that commands take before they are sent.
const COMMANDS_AT_ONCE: usize = 5000;
const MAX_VERB_BYTES: usize = 32;
/// Fits a buffer of 8 kB beside its reserve, even where the configuration cannot be read.
const MAX_PAYLOAD_BYTES: usize = 6700;

fn command(kind: Kind, verb: &'static str) -> Command {
    Command::new(verb).words(if kind == Kind::Map { "map" } else { "acl" })
}

/// A file that is used as both can only be changed as a map.
pub fn files(client: &Client, kind: Kind) -> Result<Vec<PatternFile>, Fault> {
    let maps = client.query(command(Kind::Map, "show"), reply::pattern_files)?;
    if kind == Kind::Map {
        return Ok(maps);
    }
    let mut acls = client.query(command(kind, "show"), reply::pattern_files)?;
    acls.retain(|acl| maps.iter().all(|map| map.name != acl.name));
    Ok(acls)
}

pub struct Copy<'a> {
    pub client: &'a Client,
    pub kind: Kind,
    pub name: &'a str,
    /// No message may quote an entry.
    pub is_secret: bool,
}

impl Copy<'_> {
    /// Whether a version may have been prepared since the last commit. Fails if the file is not loaded.
    pub fn has_prepared(&self) -> Result<bool> {
        let files = files(self.client, self.kind)?;
        if let Some(file) = files.iter().find(|file| file.name == self.name) {
            return Ok(file.has_prepared);
        }
        // HAProxy's list omits a file that hundreds of rules use, as its row gets too long. So ask for the file by
        // name.
        let answers = |kind| Copy { kind, ..*self }.entries(None).is_ok();
        ensure!(
            !self.name.starts_with(['#', '@'])
                && answers(self.kind)
                && (self.kind == Kind::Map || !answers(Kind::Map)),
            Obstacle::NotLoaded {
                what: if self.kind == Kind::Map { What::Map } else { What::Acl },
                name: self.name.into(),
                loaded: files.into_iter().map(|file| file.name).collect(),
            }
        );
        Ok(true)
    }

    fn command(&self, verb: &'static str, version: Option<u32>) -> Result<Command> {
        let command = command(self.kind, verb);
        let command = if self.is_secret { command.secret() } else { command };
        version.map_or(Ok(command.clone()), |number| command.text(&format!("@{number}")))?.text(self.name)
    }

    fn run(&self, verb: &'static str, version: u32) -> Result<()> {
        Ok(self.client.change(&[vec![self.command(verb, Some(version))?]], |_| {})?)
    }

    /// Those in use, or those of a prepared version.
    pub fn entries(&self, version: Option<u32>) -> Result<Entries> {
        let reply = self.client.exchange(&[self.command("show", version)?])?.swap_remove(0);
        Ok(reply::entries(reply).map_err(|reason| self.client.unreadable(reason))?)
    }

    /// Whether every rule that uses this ACL matches addresses.
    pub fn matches_addresses(&self) -> Result<bool> {
        Ok(self.client.query(self.command("get", None)?.words("0.0.0.0"), reply::matches_addresses)?)
    }

    /// Reads the entries back, because HAProxy silently drops some entries and values.
    pub fn verify(&self, version: Option<u32>, wanted: &[&str]) -> Result<()> {
        self.require_equal(&self.entries(version)?, wanted)
    }

    pub fn require_equal(&self, entries: &Entries, wanted: &[&str]) -> Result<()> {
        let mut found = entries.lines();
        let missed = wanted.iter().copied().find(|line| found.next() != Some(line)).or_else(|| found.next());
        let Some(line) = missed else { return Ok(()) };
        Err(anyhow!(
            "HAProxy at {} does not have what it was given, from {} on. It ignores a value of the wrong type, and \
             its own rules may be changing {} too",
            self.client.address(),
            quoted(line, self.is_secret),
            self.name
        ))
    }

    /// Refuses an entry that no command can carry, before any is sent.
    pub fn require_sendable(&self, lines: &[&str], room: usize) -> Result<()> {
        // Escapes can double a line.
        let may_overflow = |line: &&&str| 2 * (line.len() + self.name.len()) + MAX_VERB_BYTES > room;
        for line in lines.iter().filter(may_overflow) {
            let failure = || format!("the entry that begins {} is too long", quoted(line, self.is_secret));
            let command = self.adding(Some(u32::MAX), &[line]).with_context(failure)?;
            ensure!(command.size() <= room, "{} for HAProxy's tune.bufsize", failure());
        }
        Ok(())
    }

    /// An ACL takes one entry at a time.
    fn adding(&self, version: Option<u32>, lines: &[&str]) -> Result<Command> {
        match self.kind {
            Kind::Map => self.command("add", version)?.payload(lines.iter().copied()),
            Kind::Acl => self.command("add", version)?.text(lines[0]),
        }
    }

    /// Commands share a line only where the buffer has room for a full one.
    fn send(&self, commands: &[Vec<Command>], room: usize) -> Result<()> {
        let together = if room < MAX_LINE_BYTES { 1 } else { usize::MAX };
        Ok(commands.chunks(together).try_for_each(|commands| self.client.change(commands, |_| {}))?)
    }

    fn add(&self, version: Option<u32>, mut lines: &[&str], room: usize) -> Result<()> {
        let start = self.command("add", version)?;
        let payload_room = room.min(MAX_PAYLOAD_BYTES).saturating_sub(start.size() + " <<\n\n".len());
        while !lines.is_empty() {
            let batch;
            let commands = match self.kind {
                Kind::Map => {
                    let mut size = 0;
                    let fitting = lines.iter().take_while(|line| {
                        size += line.len() + 1;
                        size <= payload_room
                    });
                    (batch, lines) = lines.split_at(fitting.count().max(1));
                    vec![vec![start.clone().payload(batch.iter().copied())?]]
                }
                Kind::Acl => {
                    (batch, lines) = lines.split_at(lines.len().min(COMMANDS_AT_ONCE));
                    batch.iter().map(|line| Ok(vec![start.clone().text(line)?])).collect::<Result<_>>()?
                }
            };
            self.send(&commands, room)?;
        }
        Ok(())
    }

    /// Makes a version that no request sees yet.
    pub fn prepare(&self, wanted: &[&str], room: usize) -> Result<u32> {
        let prepare = self.command("prepare", None)?.expecting(Success::Says(&["New version"]));
        let version = self.client.query(prepare, reply::version)?;
        let filled = self.add(Some(version), wanted, room).and_then(|()| self.verify(Some(version), wanted));
        filled.inspect_err(|_| self.discard(version)).map(|()| version)
    }

    pub fn commit(&self, version: u32) -> Result<()> {
        self.run("commit", version)
    }

    /// Whether HAProxy's list shows this version in use.
    pub fn uses(&self, version: u32) -> Result<bool> {
        let files = files(self.client, self.kind)?;
        Ok(files.iter().any(|file| file.name == self.name && file.version == Some(version)))
    }

    /// Only frees memory, as the next commit would.
    pub fn discard(&self, version: u32) {
        let _ = self.run("clear", version);
    }

    /// Changes the entries in use one by one.
    pub fn walk(&self, live: &Entries, wanted: &[&str], room: usize) -> Result<()> {
        let pointers = live.pointers().map_err(|reason| self.client.unreadable(reason))?;
        let Steps { add, set, delete } = steps(self.kind, &Vec::from_iter(live.lines()), wanted);
        let at = |verb, place: usize| self.command(verb, None)?.text(&format!("#{:#x}", pointers[place]));
        self.add(None, add, room)?;
        let sets = set.into_iter().map(|(place, value)| at("set", place)?.text(value));
        let commands = sets.chain(delete.into_iter().map(|place| at("del", place)));
        let commands: Vec<_> = commands.map(|command| Ok(vec![command?])).collect::<Result<_>>()?;
        self.send(&commands, room)
    }
}

//! A command for HAProxy's socket: its text, its payload, and the reply that means success.

use std::fmt::{self, Write};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};

use crate::{Name, ServerId, reply};

/// Command and payload must fit `tune.bufsize`, 16,384 by default. Beyond it HAProxy 2 does nothing
/// and says nothing, and 3.2.0 crashes.
pub const MAX_COMMAND_BYTES: usize = 16_000;
const MASK: &str = "********";

/// The reply of a change that worked. Any other is a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Success {
    Silence,
    /// A reply with a line that starts with one of these.
    Says(&'static [&'static str]),
}

/// A value whose text has nothing in it that HAProxy would take for syntax.
pub trait Argument: fmt::Display {}
impl Argument for Name {}
impl Argument for ServerId {}
impl Argument for u16 {}
impl Argument for u32 {}
impl Argument for i64 {}
impl Argument for IpAddr {}
impl Argument for SocketAddr {}

/// Users' text gets in only through [`text`](Self::text) and [`payload`](Self::payload), so it stays text.
#[derive(Clone, PartialEq)]
pub struct Command {
    verb: &'static str,
    /// What follows the verb, escaped.
    rest: String,
    payload: Option<String>,
    success: Success,
    secret: bool,
}

impl Command {
    pub fn new(verb: &'static str) -> Self {
        Command { verb, rest: String::new(), payload: None, success: Success::Silence, secret: false }
    }

    pub fn arg(self, argument: &impl Argument) -> Self {
        self.push(argument)
    }

    /// Adds keywords of HAProxy's own.
    pub fn words(self, words: &'static str) -> Self {
        self.push(words)
    }

    /// Adds a session's address in memory.
    pub fn pointer(self, pointer: u64) -> Self {
        self.push(format_args!("{pointer:#x}"))
    }

    /// Adds any text as one word.
    pub fn text(self, text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "`{}` cannot take an empty word", self.verb);
        ensure!(
            !text.contains(['\n', '\r', '\0']),
            "`{}` cannot take a word with a line break or NUL",
            self.verb
        );
        let mut word = String::new();
        for letter in text.chars() {
            // `<<` would open a payload.
            word.extend(matches!(letter, ' ' | '\t' | ';' | '\\' | '<').then_some('\\'));
            word.push(letter);
        }
        self.push(word).within_limit()
    }

    /// Adds lines after the command. HAProxy unescapes nothing in them.
    pub fn payload<'a>(self, lines: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        self.unlimited_payload(lines)?.within_limit()
    }

    /// For a caller that knows the size of HAProxy's buffer, and checks against it.
    pub(crate) fn unlimited_payload<'a>(mut self, lines: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut payload = String::new();
        for line in lines {
            // An empty line ends the payload, and HAProxy 2 runs what follows as commands.
            ensure!(
                !line.is_empty() && memchr::memchr3(b'\n', b'\r', 0, line.as_bytes()).is_none(),
                "the payload of `{}` cannot have an empty line, or a line break or NUL within a line",
                self.verb
            );
            payload.extend([line, "\n"]);
        }
        ensure!(!payload.is_empty(), "the payload of `{}` is empty", self.verb);
        self.payload = Some(payload);
        Ok(self)
    }

    pub fn expecting(self, success: Success) -> Self {
        Command { success, ..self }
    }

    /// Only the verb will show in messages and results.
    pub fn secret(self) -> Self {
        Command { secret: true, ..self }
    }

    fn push(mut self, word: impl fmt::Display) -> Self {
        write!(self.rest, " {word}").expect("a string takes any text");
        self
    }

    fn within_limit(self) -> Result<Self> {
        ensure!(
            self.size() <= MAX_COMMAND_BYTES,
            "`{}` would be over the limit of {MAX_COMMAND_BYTES} bytes",
            self.verb
        );
        Ok(self)
    }

    pub(crate) fn size(&self) -> usize {
        self.verb.len()
            + self.rest.len()
            + self.payload.as_ref().map_or(0, |payload| payload.len() + " <<\n".len())
    }

    /// Appends what is sent, up to the last line break.
    pub(crate) fn write_to(&self, line: &mut String) {
        line.extend([self.verb, &self.rest]);
        line.extend(self.payload.iter().flat_map(|payload| [" <<\n", payload]));
    }

    /// Whether it needs a connection of its own. A payload ends the line, and HAProxy 2.6 leaves
    /// out the empty line after some messages, which would run into the next reply.
    pub(crate) fn goes_alone(&self) -> bool {
        self.payload.is_some() || self.success != Success::Silence
    }

    pub(crate) fn succeeded(&self, reply: &[u8]) -> bool {
        match self.success {
            Success::Silence => reply.is_empty(),
            Success::Says(openings) => reply
                .split(|byte| *byte == b'\n')
                .any(|line| openings.iter().any(|opening| line.starts_with(opening.as_bytes()))),
        }
    }

    /// A refusal, for a message. HAProxy may quote any part of what it was sent.
    pub(crate) fn quote(&self, reply: &[u8]) -> String {
        match self.secret && !reply.is_empty() {
            true => "its reply is withheld, since it may quote a secret".into(),
            false => reply::excerpt(reply),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.secret {
            true => write!(f, "{} {MASK}", self.verb),
            false => {
                write!(f, "{}{}{}", self.verb, self.rest, if self.payload.is_some() { " <<" } else { "" })
            }
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{self}`")
    }
}

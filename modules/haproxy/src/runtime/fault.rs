//! What can go wrong on a socket, and which of it a reload explains.

use std::io;
use std::time::Duration;

use sluice_sys::wait::Deadline;

use crate::{Address, Command};

pub const SILENCE: Duration = Duration::from_secs(5);
/// How long a reload may keep a socket from answering.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// The master does not answer while it reads the configuration.
pub const MASTER_PATIENCE: Duration = Duration::from_secs(8);
/// For the first contact, when a wrong path is likelier than a reload.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{}", .cause.describe(.address))]
pub struct Fault {
    pub address: Address,
    pub cause: Cause,
}

#[derive(Debug)]
pub enum Cause {
    Missing,
    /// The socket exists, and nothing listens on it.
    Stale,
    Forbidden,
    Silent(Duration),
    Truncated,
    TooLarge(usize),
    /// A worker that is on its way out answered.
    Stopping,
    /// The master does not know the worker, or no longer does.
    WorkerGone,
    /// The master's workers are not the processes behind the stats sockets.
    OtherMaster,
    /// A reload has replaced the process that a pinned session works on.
    Replaced,
    /// Another task has been reloading HAProxy, or changing its maps or certificates, for this long.
    Busy(Duration),
    Refused {
        command: String,
        reply: String,
    },
    /// A whole reply that is not what the command gives. No wait would change that.
    Unreadable(String),
    Io(io::Error),
}

impl Cause {
    pub(crate) fn refusal(command: &Command, reply: &[u8]) -> Self {
        match reply.starts_with(b"Proxy is disabled.") {
            true => Cause::Stopping,
            false => Cause::Refused { command: command.to_string(), reply: command.quote(reply) },
        }
    }
}

impl Fault {
    pub fn is_unreadable(&self) -> bool {
        matches!(self.cause, Cause::Unreadable(_))
    }

    /// Whether a reload in progress could be the reason.
    pub fn is_transient(&self) -> bool {
        use Cause::*;
        matches!(self.cause, Missing | Stale | Truncated | Stopping | WorkerGone | OtherMaster)
    }
}

/// For a question that may go unanswered. Only an answer that cannot be parsed stays an error.
pub fn if_answered<T>(outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(fault) if fault.is_unreadable() => Err(fault),
        outcome => Ok(outcome.ok()),
    }
}

/// Tries again, for at most `patience`, while a reload could explain the fault.
pub fn patiently<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    let mut last = None;
    Deadline::after(patience).until(|| match last.insert(attempt()) {
        Ok(_) => Ok::<_, Fault>(true),
        Err(fault) => Ok(!fault.is_transient()),
    })?;
    last.expect("a wait probes at least once")
}

pub fn first_contact<T>(attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    patiently(FIRST_PATIENCE, attempt)
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            NotFound => Cause::Missing,
            ConnectionRefused => Cause::Stale,
            PermissionDenied => Cause::Forbidden,
            ConnectionReset | BrokenPipe => Cause::Truncated,
            WouldBlock | TimedOut => Cause::Silent(SILENCE),
            _ => Cause::Io(error),
        }
    }
}

impl Cause {
    fn describe(&self, socket: &Address) -> String {
        match self {
            Cause::Missing => format!(
                "the socket {socket} does not exist. Check that HAProxy runs on this host, and that the path is \
                 the one in its configuration"
            ),
            Cause::Stale => {
                format!("nothing listens on {socket} (connection refused). Check that HAProxy is running")
            }
            Cause::Forbidden => format!("permission denied on {socket}"),
            Cause::Silent(time) => format!(
                "no answer from {socket} within {time:?}. Check that it is HAProxy's command socket, that \
                 HAProxy is not frozen, and that other clients do not use up `stats maxconn`"
            ),
            Cause::Truncated => format!(
                "the reply from {socket} was cut short (truncated). Check HAProxy's log, then run the task again"
            ),
            Cause::TooLarge(limit) => {
                format!("the reply from {socket} is over the limit of {} MiB", limit >> 20)
            }
            Cause::Stopping => {
                format!(
                    "the HAProxy behind {socket} is stopping, and no new process has taken over. Check its log"
                )
            }
            Cause::WorkerGone => {
                format!("the master at {socket} has no running worker. Check HAProxy's log")
            }
            Cause::Busy(time) => format!(
                "another task has been reloading or changing the HAProxy behind {socket} for over {time:?}. Run this \
                 task again when that one has ended"
            ),
            Cause::Replaced => format!("the HAProxy behind {socket} kept reloading. Run the task again"),
            Cause::OtherMaster => format!("the master at {socket} belongs to another HAProxy"),
            Cause::Refused { command, reply } if reply.is_empty() => {
                format!("HAProxy at {socket} did not confirm `{command}`")
            }
            Cause::Refused { command, reply } => {
                format!("HAProxy at {socket} refused `{command}`: {reply}")
            }
            Cause::Unreadable(reason) => format!("cannot understand the reply from {socket}: {reason}"),
            Cause::Io(error) => format!("cannot talk to {socket}: {error}"),
        }
    }
}

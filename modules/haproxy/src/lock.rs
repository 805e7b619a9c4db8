//! The locks among the tasks on this machine that work on one HAProxy. Tasks on another never wait for them.
//!
//! A lock must have the same name before and after a reload, through any socket and for any user. So it is named
//! after what HAProxy itself reports: its `node` and its stats sockets. A task takes one name for each socket, and
//! so it does no harm if a reload adds or drops some.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use sluice_sys::lock::Lock;

use crate::Address;

/// In the order in which a task may take them.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// From finding the processes until they are replaced. Only other reloads wait for it.
    Turn,
    /// Until new servers are enabled. Otherwise a parallel task would add them too.
    Add,
    /// From counting the servers until some are out.
    Floor,
    /// From reading the old process's state until the new one has it. Changes of maps and certificates take it too.
    Reload,
}

/// The lock names of one or more HAProxies. Taking them in sorted order prevents deadlock.
#[derive(Default)]
pub struct Locks(BTreeSet<String>);

pub struct Locked {
    _locks: Vec<Lock>,
}

impl Locks {
    /// `reached` names an HAProxy that has only a master socket.
    pub fn add(&mut self, node: &str, sockets: &[Address], reached: &Address) {
        self.0.extend(sockets.iter().map(|socket| short_name((node, socket))));
        self.0.extend(sockets.is_empty().then(|| short_name(reached.canonical())));
    }

    /// By the paths that tasks use, which can be told without asking HAProxy.
    pub fn of_addresses<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Self {
        Locks(addresses.into_iter().map(|address| short_name(("address", address.canonical()))).collect())
    }

    /// The first, which stands for them all.
    pub fn name(&self) -> Option<&String> {
        self.0.first()
    }

    pub fn acquire(&self, purpose: Purpose) -> Result<Locked> {
        Ok(Locked { _locks: self.subjects(purpose).map(|it| Lock::acquire(&it)).collect::<Result<_>>()? })
    }

    pub fn acquire_within(&self, purpose: Purpose, timeout: Duration) -> Result<Locked> {
        Ok(Locked {
            _locks: self
                .subjects(purpose)
                .map(|it| Lock::acquire_within(&it, timeout))
                .collect::<Result<_>>()?,
        })
    }

    pub fn await_turn(&self, timeout: Duration) {
        Lock::await_free(self.subjects(Purpose::Turn), timeout);
    }

    /// Waits for a reload to end. It takes no lock, so waiting tasks do not block each other.
    pub fn await_reload(&self, timeout: Duration) -> bool {
        Lock::await_free(self.subjects(Purpose::Reload), timeout)
    }

    fn subjects(&self, purpose: Purpose) -> impl Iterator<Item = String> {
        self.0.iter().map(move |name| format!("haproxy-{purpose:?}-{name}").to_lowercase())
    }
}

/// A hash that is short enough for the name of a lock or a file.
pub fn short_name(thing: impl Debug) -> String {
    digest(&SHA256, format!("{thing:?}").as_bytes()).as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

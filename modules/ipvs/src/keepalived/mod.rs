//! keepalived, which gives the servers in its configuration their weight whenever a check recovers.
//!
//! Only a *hold* keeps such a server out: a track file that one of its `FILE_CHECK`s reads.

pub mod dump;
mod service;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sluice_keepalived::process::{Child, Job};
use sluice_keepalived::track_file::{self, Holders, TrackFile};
use sluice_sys::lock::Lock;
use sluice_sys::wait::Deadline;

pub use self::service::{Check, Real, Track, Virtual};
use crate::address::{Place, ServiceKey};
use crate::table::Server;
use crate::{Ipvs, Notice};

/// What every keepalived of this network namespace manages. Empty if none runs.
#[derive(Debug, Default)]
pub struct Keepalived {
    pub services: BTreeMap<ServiceKey, Virtual>,
    /// By the path that keepalived knows.
    pub files: BTreeMap<PathBuf, TrackFile>,
    /// Why a running keepalived could not be asked, if so.
    pub unread: Option<String>,
}

/// Why a server of keepalived's does or does not get traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing<'a> {
    Serving,
    Held(&'a Path, &'a Holders),
    /// A check fails, or the service has lost its quorum.
    Down,
    /// Its configured weight is 0.
    Weightless,
    /// Something other than keepalived set its weight to 0 or deleted it.
    Overridden,
}

impl Keepalived {
    /// Asks each keepalived for its state. Without one, this only lists the processes.
    pub fn observe() -> Result<Self> {
        Self::ask(&Child::find_all(Job::Checker)?)
    }

    /// Observes under the `first` lock. If there is a keepalived, also takes a lock common to all services,
    /// because one track file can affect any of them.
    pub(crate) fn observe_locked(
        expected: bool,
        first: impl FnOnce() -> Result<Lock>,
    ) -> Result<(Self, Vec<Lock>)> {
        let checkers = Child::find_all(Job::Checker)?;
        // Ask before locking. If keepalived does not answer, waiting for it under the locks would make other
        // tasks time out on them.
        let early = Self::ask(&checkers)?;
        let mut locks = vec![first()?];
        if expected || !checkers.is_empty() {
            locks.push(Lock::acquire("ipvs/keepalived")?);
        }
        let is_silent = early.unread.is_some() && early.services.is_empty();
        Ok((if is_silent { early } else { Self::ask(&checkers)? }, locks))
    }

    fn ask(checkers: &[Child]) -> Result<Self> {
        let mut all = Keepalived::default();
        for checker in checkers {
            match checker.dump().and_then(|text| dump::parse(&text)) {
                Ok(services) => {
                    let reals = services.values().flat_map(|service| service.servers.values());
                    for Track { file, .. } in reals.flat_map(|real| &real.tracks) {
                        if !all.files.contains_key(file) {
                            all.files.insert(file.clone(), TrackFile::read(checker.reach(file))?);
                        }
                    }
                    all.services.extend(services);
                }
                Err(cause) => all.unread = Some(format!("{cause:#}")),
            }
        }
        Ok(all)
    }

    /// Trusts the user's `track_file` to hold this server, when keepalived cannot be asked.
    pub fn assume(&mut self, (key, address): Place, entry: Option<Server>, file: &Path) -> Result<()> {
        let knows_all = self.unread.is_none() && self.reals().any(|(_, real)| real.weight.is_some());
        if knows_all || self.real((key, address)).is_some() {
            return Ok(());
        }
        self.files.insert(file.into(), TrackFile::read(file.into())?);
        let Server { method, weight: given, .. } =
            entry.unwrap_or(Server { weight: 0, ..Server::new(address) });
        let tracks = vec![Track { file: file.into(), lowers: None }];
        let real = Real { method, weight: None, given, inhibits: true, tracks, checks: Vec::new() };
        self.services.entry(key).or_default().servers.insert(address, real);
        Ok(())
    }

    pub fn notice(&self) -> Option<Notice> {
        self.unread.clone().map(|cause| Notice::KeepalivedUnread { cause })
    }

    pub fn real(&self, (key, address): Place) -> Option<&Real> {
        self.services.get(&key)?.servers.get(&address)
    }

    pub fn reals(&self) -> impl Iterator<Item = (Place, &Real)> {
        self.services
            .iter()
            .flat_map(|(key, service)| service.servers.iter().map(|(address, real)| ((*key, *address), real)))
    }

    /// `weight` is the server's in the table, or 0. `None` for a server that is not keepalived's.
    pub fn standing(&self, place: Place, weight: u32) -> Option<Standing<'_>> {
        let real = self.real(place)?;
        Some(match self.holding(real).min_by_key(|(_, holders)| holders.are_only_others_than(place.1.ip())) {
            _ if real.weight == Some(0) && real.given == 0 && weight == 0 => Standing::Weightless,
            Some((file, holders)) => Standing::Held(file, holders),
            None if real.given == 0 && real.weight != Some(0) => Standing::Down,
            None if weight == 0 => Standing::Overridden,
            None => Standing::Serving,
        })
    }

    /// The weight to restore later: 0 if the server was taken out on purpose, but the configured weight if it
    /// is out only through a failed check or a hold for another host.
    pub fn intended_weight(&self, place: Place, weight: u32) -> u32 {
        let configured = self.real(place).and_then(|real| real.weight).unwrap_or(weight);
        match self.standing(place, weight) {
            Some(Standing::Held(_, holders)) if holders.are_only_others_than(place.1.ip()) => configured,
            Some(Standing::Held(..)) => 0,
            Some(Standing::Down) => configured,
            _ => weight,
        }
    }

    /// The files that hold a server now.
    pub fn holding<'a>(&'a self, real: &'a Real) -> impl Iterator<Item = (&'a Path, &'a Holders)> {
        real.tracks.iter().filter_map(move |track| {
            let holders = &self.files.get(&track.file)?.holders;
            (holders.value() != 0 && track.takes_out(real, holders.value()))
                .then_some((&*track.file, holders))
        })
    }

    /// The servers that a hold through this file takes out.
    pub fn users<'a>(&'a self, file: &'a Path) -> impl Iterator<Item = (Place, &'a Real)> {
        self.reals().filter(move |(_, real)| {
            real.weight != Some(0)
                && real.tracks.iter().any(|track| track.file == file && track.takes_out(real, 1))
        })
    }

    /// The file that takes a server out without cutting it off: the `chosen` one, or the least shared.
    pub fn hold_for(&self, place: Place, chosen: Option<&Path>) -> Option<&Path> {
        let real = self.real(place)?;
        let gentle = |real: &Real, file: &Path| {
            real.inhibits || real.tracks.iter().all(|track| track.file != file || track.lowers.is_some())
        };
        let files = real.tracks.iter().filter(|track| track.takes_out(real, 1)).map(|track| &*track.file);
        files
            .filter(|file| chosen.is_none_or(|chosen| track_file::is_same(chosen, file)))
            .filter(|file| self.users(file).all(|(_, user)| gentle(user, file)))
            .min_by_key(|file| self.users(file).count())
    }
}

/// Waits until keepalived has given each server a weight. Gives those that have none, each with why.
pub fn await_weight(ipvs: &mut Ipvs, places: &[Place], deadline: &Deadline) -> Result<Vec<(Place, String)>> {
    let mut late = None;
    deadline.until(|| -> Result<bool> {
        let mut weights = Vec::new();
        for (key, address) in places {
            weights.push(ipvs.servers(*key)?.get(address).map_or(0, |server| server.entry.weight));
        }
        // Each dump adds a line to keepalived's log, so poll the table until the weights are there.
        if weights.contains(&0) && !deadline.remaining().is_zero() {
            return Ok(false);
        }
        let keepalived = Keepalived::observe().context("cannot ask keepalived")?;
        let why = |(place, weight): (&Place, u32)| {
            let why = match keepalived.standing(*place, weight) {
                Some(Standing::Held(file, holders)) => format!("{} holds it {holders}", file.display()),
                Some(Standing::Down) => "keepalived's checks mark it down".into(),
                _ if weight == 0 => "keepalived has not given it a weight".into(),
                _ => return None,
            };
            Some((*place, why))
        };
        Ok(late.insert(Vec::from_iter(places.iter().zip(weights).filter_map(why))).is_empty())
    })?;
    late.context("the wait for keepalived ended before keepalived was asked")
}

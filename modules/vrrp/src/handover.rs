//! Takes the hold, and ends it again unless other machines advertise that they have the addresses.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_keepalived::track_file::{Holders, TrackFile};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use crate::adverts::Listener;
use crate::{Router, State};

/// keepalived acts on a track file within milliseconds.
const REACTION: Duration = Duration::from_secs(5);

pub fn is_held(file: &Path) -> Result<bool> {
    Ok(TrackFile::read(file.into())?.holders.value() != 0)
}

pub fn release(file: &Path) -> Result<()> {
    TrackFile::read(file.into())?.write(&Holders::NOBODY)
}

/// `router` must be freshly observed. The waits use the system clock, which cannot be cancelled: a handover
/// must finish or be undone even if the controller has disconnected.
pub fn hold(router: &Router, file: &Path) -> Result<()> {
    let track_file = TrackFile::read(file.into())?;
    let was_held = track_file.holders.value() != 0;
    let active = || router.instances.iter().filter(|it| matches!(it.state, State::Master | State::Backup));
    let listener = Listener::open(active())?;
    if !was_held {
        track_file.write(&Holders::Operator(1))?;
    }
    let seen = Router::watch(&Deadline::after(REACTION), Router::is_out).and_then(|now| {
        let state = if was_held { "the hold stays" } else { "the hold was ended" };
        ensure!(
            now.is_out(),
            "keepalived did not react to its track file {}, so {state}. Check keepalived's log",
            file.display()
        );
        let silent = listener.silent_after(&Deadline::after(router.down_timer()))?;
        let names = listed(&silent, |instance| instance.name.clone());
        ensure!(
            silent.is_empty(),
            "no other machine has advertised that it is the master of {names}, so {state}. Check that a peer \
             runs keepalived and is not in FAULT"
        );
        Ok(())
    });
    if seen.is_err() && !was_held {
        release(file)?;
    }
    seen
}

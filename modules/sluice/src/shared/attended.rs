//! A clock for waits that end in a change, such as cutting sessions or enabling a server.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sluice_sys::wait::{Clock, SystemClock};

/// sudo may relay our output, and notices a lost reader only when it writes. So write a blank line this often.
const BLANK_LINE_EVERY: Duration = Duration::from_secs(1);

static LAST_BLANK_LINE: Mutex<Option<Instant>> = Mutex::new(None);

/// Ends the module once nobody reads its output. Over SSH it would otherwise outlive Ctrl-C on the
/// controller, and make its change with nobody to follow it up. A rerun resumes from any wait.
pub struct Attended;

impl Clock for Attended {
    fn now(&self) -> Instant {
        SystemClock.now()
    }

    fn sleep(&self, time: Duration) {
        SystemClock.sleep(time);
        let mut output = io::stdout();
        let mut last = LAST_BLANK_LINE.lock().expect("nothing panics under this lock");
        let mut is_abandoned = false;
        if last.get_or_insert_with(Instant::now).elapsed() >= BLANK_LINE_EVERY {
            *last = Some(Instant::now());
            is_abandoned = output.write_all(b"\n").is_err();
        }
        let mut watched = [PollFd::new(output.as_fd(), PollFlags::empty())];
        // With no event asked for, only a hang-up or an error is one.
        if is_abandoned || poll(&mut watched, PollTimeout::ZERO) == Ok(1) {
            process::exit(1);
        }
    }
}

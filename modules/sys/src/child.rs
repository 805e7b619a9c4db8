//! Another program, whose output is read within a deadline and a limit.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::wait::Deadline;

const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub struct Child {
    process: process::Child,
    /// A socket, because a pipe has no read timeout.
    output: UnixStream,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Errors {
    Dropped,
    WithOutput,
}

impl Child {
    /// Consumes the command, which would otherwise keep the output open.
    pub fn start(mut command: Command, errors: Errors) -> io::Result<Self> {
        let (output, theirs) = UnixStream::pair()?;
        command.stderr(match errors {
            Errors::Dropped => Stdio::null(),
            Errors::WithOutput => OwnedFd::from(theirs.try_clone()?).into(),
        });
        Ok(Child { process: command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).spawn()?, output })
    }

    /// All of it. `who` names the program in errors.
    pub fn output(&mut self, who: &str, deadline: &Deadline) -> Result<Vec<u8>> {
        let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
        loop {
            self.output.set_read_timeout(Some(deadline.remaining().max(Duration::from_micros(1))))?;
            match self.output.read(&mut chunk) {
                Ok(0) => return Ok(output),
                Ok(length) => output.extend(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    bail!("{who} gave no answer within {} s", deadline.budget().as_secs())
                }
                Err(error) => return Err(error).with_context(|| format!("cannot read the answer of {who}")),
            }
            ensure!(output.len() <= MAX_OUTPUT_BYTES, "the answer of {who} is over the limit of 1 MiB");
        }
    }

    /// Whether it ends with status 0 in time.
    pub fn succeeds(mut self, deadline: &Deadline) -> io::Result<bool> {
        deadline.until(|| self.process.try_wait().map(|status| status.is_some()))?;
        Ok(self.process.try_wait()?.is_some_and(|status| status.success()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

//! `haproxy -c`, as the master would run it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use sluice_sys::child::{Child, Errors};
use sluice_sys::wait::Deadline;

use crate::{Refusal, Running};

const MAX_QUOTED_LINES: usize = 30;
/// Environment variables that are meant for the master alone, so `haproxy -c` must not get them.
const MASTERS_OWN: [&str; 5] =
    ["HAPROXY_MWORKER", "HAPROXY_PROCESSES", "HAPROXY_STARTUPLOGS", "HAPROXY_LOAD_SUCCESS", "NOTIFY_SOCKET"];

/// `given` is a program and its arguments, in place of HAProxy's own.
pub fn validate(running: Option<&Running>, given: Option<&[String]>, patience: Duration) -> Result<()> {
    let command = match given {
        Some([program, arguments @ ..]) => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        _ => masters_command(running).map_err(Refusal::CannotValidate)?,
    };
    let (program, deadline) = (command.get_program().display().to_string(), Deadline::after(patience));
    let mut child =
        Child::start(command, Errors::WithOutput).with_context(|| format!("cannot run {program}"))?;
    let said = child.output(&program, &deadline)?;
    if !child.succeeds(&deadline)? {
        bail!("the configuration did not pass {program}, so nothing was reloaded:\n{}", complaints(&said));
    }
    Ok(())
}

/// HAProxy's own words. Its errors come last, after any number of warnings.
pub fn complaints(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log);
    let lines = Vec::from_iter(text.lines().filter(|line| !line.is_empty() && !line.starts_with("[NOTICE]")));
    lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..].join("\n")
}

fn masters_command(running: Option<&Running>) -> Result<Command, &'static str> {
    const UNSEEN: &str = "HAProxy's process cannot be seen from here";
    let (running, master) = running.zip(running.and_then(Running::master)).ok_or(UNSEEN)?;
    let (program, folder) = master
        .program()
        .ok()
        .zip(master.working_folder().ok())
        .ok_or("this user may not look into its master")?;
    // After an upgrade the master starts the new file, at the old one's path.
    let program = PathBuf::from(program.to_string_lossy().trim_end_matches(" (deleted)"));
    // A service may have its own mount namespace and still see the same files, so compare the files themselves.
    let is_ours = |path: &PathBuf| {
        let place = |path: PathBuf| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
        running.path(path).and_then(place) == place(folder.join(path))
    };
    if ![&program].into_iter().chain(&running.command_line.configuration).all(is_ours) {
        return Err("HAProxy runs in a container");
    }
    let mut command = Command::new(program);
    let variables = master.environment().into_iter();
    command
        .env_clear()
        .envs(variables.filter(|(name, _)| !MASTERS_OWN.iter().any(|own| name.starts_with(own))));
    command.current_dir(&folder).arg("-c").args(&running.command_line.validating);
    command.arg("--").args(&running.command_line.configuration);
    // The master's user controls this program and its environment, so run it as that user.
    let (user, group) = master.owner().ok_or(UNSEEN)?;
    if geteuid().as_raw() != user {
        command.uid(user).gid(group);
    }
    Ok(command)
}

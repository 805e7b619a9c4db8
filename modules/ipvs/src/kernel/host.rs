//! What netlink does not offer: loading the kernel's modules, and its settings.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::wait::Deadline;

use crate::table::Scheduler;

const MODPROBE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_COMPLAINT_BYTES: u64 = 1000;

pub(super) fn load_ipvs() -> Result<()> {
    // The kernel knows where modprobe is, even when a task's PATH lacks /sbin.
    let named = PathBuf::from(fs::read_to_string("/proc/sys/kernel/modprobe").unwrap_or_default().trim());
    let program = if named.is_file() { named } else { "modprobe".into() };
    let mut command = Command::new(&program);
    command.arg("ip_vs").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    if !Deadline::after(MODPROBE_TIMEOUT).until(|| child.try_wait().map(|status| status.is_some()))? {
        child.kill()?;
        bail!("modprobe did not finish within {MODPROBE_TIMEOUT:?}");
    }
    let status = child.wait()?;
    let mut complaint = Vec::new();
    if let Some(stderr) = child.stderr.take().filter(|_| !status.success()) {
        stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
    }
    ensure!(status.success(), "modprobe failed ({status}): {}", String::from_utf8_lossy(&complaint).trim());
    Ok(())
}

/// Refuses a scheduler that is neither Linux's own nor loaded, so that check mode finds a misspelling too.
pub fn find_scheduler(scheduler: &Scheduler) -> Result<()> {
    let name = scheduler.name();
    ensure!(
        Scheduler::STANDARD.contains(&name) || Path::new(&format!("/sys/module/ip_vs_{name}")).exists(),
        "unknown scheduler {name:?}; Linux has {}. For another, run `modprobe ip_vs_{name}` first",
        Scheduler::STANDARD.join(", ")
    );
    Ok(())
}

/// Whether persistent clients leave a server of weight 0. If that cannot be read, they are taken to stay.
pub fn expires_quiescent_templates() -> bool {
    fs::read_to_string("/proc/sys/net/ipv4/vs/expire_quiescent_template")
        .is_ok_and(|value| value.trim() != "0")
}

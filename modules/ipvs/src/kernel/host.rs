//! What netlink does not offer: loading the kernel's modules, and its settings.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::proc;
use sluice_sys::wait::Deadline;

use crate::reuse::Sysctls;
use crate::table::Scheduler;

const MODPROBE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR_BYTES: u64 = 1000;

pub(super) fn load_ipvs() -> Result<()> {
    // The kernel knows where modprobe is, even when a task's PATH lacks /sbin.
    let named = PathBuf::from(proc::setting("kernel.modprobe").unwrap_or_default());
    let program = if named.is_file() { named } else { "modprobe".into() };
    let mut command = Command::new(&program);
    command.arg("ip_vs").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    if !Deadline::after(MODPROBE_TIMEOUT).until(|| child.try_wait().map(|status| status.is_some()))? {
        child.kill()?;
        bail!("modprobe did not finish within {MODPROBE_TIMEOUT:?}");
    }
    let status = child.wait()?;
    let mut errors = Vec::new();
    if let Some(stderr) = child.stderr.take().filter(|_| !status.success()) {
        stderr.take(MAX_STDERR_BYTES).read_to_end(&mut errors)?;
    }
    ensure!(status.success(), "modprobe failed ({status}): {}", String::from_utf8_lossy(&errors).trim());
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

/// A sysctl that cannot be read counts as off, which is the cautious assumption.
pub fn sysctls() -> Sysctls {
    let read = |name: &str| {
        let text = proc::setting(&format!("net.ipv4.vs.{name}")).unwrap_or_default();
        text.parse::<i32>().unwrap_or(0).cast_unsigned()
    };
    let release = proc::setting("kernel.osrelease").unwrap_or_default();
    let version = release.split(['.', '-']).take(2).map(|number| number.parse::<u32>().unwrap_or(0));
    Sysctls {
        expires_in_every_mode: version.ge([5, 16]),
        conn_reuse_mode: read("conn_reuse_mode"),
        expire_nodest_conn: read("expire_nodest_conn") != 0,
        expire_quiescent_template: read("expire_quiescent_template") != 0,
    }
}

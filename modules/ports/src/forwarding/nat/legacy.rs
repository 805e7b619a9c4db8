//! The `nat` table of iptables-legacy, through the host's own program.

use std::io::ErrorKind;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::child::{Child, Errors};
use sluice_sys::wait::Deadline;

use super::NEEDS_ROOT;
use super::saved::Saved;

/// Since iptables 1.8, and before. Plain `iptables-save` may be the one for nftables, and would load that.
const PROGRAMS: [&str; 2] = ["xtables-legacy-multi", "xtables-multi"];

/// `None` if there is no such table. Listing it would make one.
pub fn read(is_ipv6: bool, deadline: &Deadline) -> Result<Option<Saved>> {
    let (tables, save) = if is_ipv6 {
        ("/proc/net/ip6_tables_names", "ip6tables-save")
    } else {
        ("/proc/net/ip_tables_names", "iptables-save")
    };
    match fs::read_to_string(tables) {
        Ok(names) if names.lines().any(|name| name == "nat") => {}
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(NEEDS_ROOT),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context(tables),
        _ => return Ok(None),
    }
    let path = env::var("PATH").unwrap_or_default();
    for folder in path.split(':').filter(|folder| folder.starts_with('/')).chain(["/usr/sbin", "/sbin"]) {
        for program in PROGRAMS {
            let program = format!("{folder}/{program}");
            if fs::metadata(&program).is_ok() {
                let mut command = Command::new(&program);
                command.args([save, "-t", "nat"]);
                let mut child = Child::start(command, Errors::Dropped).context(save)?;
                let output = child.output(save, deadline)?;
                ensure!(child.succeeds(deadline)?, "{program} {save} failed");
                return Ok(Some(Saved(String::from_utf8_lossy(&output).into_owned())));
            }
        }
    }
    bail!("iptables-legacy has a nat table, but is not installed")
}

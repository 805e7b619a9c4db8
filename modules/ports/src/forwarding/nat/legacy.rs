//! The tables of iptables-legacy, through the host's own program.

use std::io::{self, ErrorKind};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::child::{Child, Errors};
use sluice_sys::proc::NetTable;
use sluice_sys::wait::Deadline;

use super::rule::NEEDS_ROOT;
use super::saved::Saved;

/// The program's name since iptables 1.8, and its name before. Plain `iptables-save` may be the nftables
/// variant, which would load that kernel module.
const PROGRAMS: [&str; 2] = ["xtables-legacy-multi", "xtables-multi"];
const MAX_NAMES_BYTES: usize = 4096;

/// `None` if there is no such table. Listing it would make one.
pub fn read(table: &str, is_ipv6: bool, deadline: &Deadline) -> Result<Option<Saved>> {
    let (tables, save) =
        if is_ipv6 { ("ip6_tables_names", "ip6tables-save") } else { ("ip_tables_names", "iptables-save") };
    let is_denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
    match NetTable(tables).read(MAX_NAMES_BYTES) {
        Ok(Some(names)) if names.lines().any(|name| name == table) => {}
        Err(error) if error.downcast_ref().is_some_and(is_denied) => bail!(NEEDS_ROOT),
        Err(error) => return Err(error),
        _ => return Ok(None),
    }
    let path = env::var("PATH").unwrap_or_default();
    for folder in path.split(':').filter(|folder| folder.starts_with('/')).chain(["/usr/sbin", "/sbin"]) {
        for program in PROGRAMS {
            let program = format!("{folder}/{program}");
            if fs::metadata(&program).is_ok() {
                let mut command = Command::new(&program);
                command.args([save, "-t", table]);
                let mut child = Child::start(command, Errors::Dropped).context(save)?;
                let output = child.output(save, deadline)?;
                ensure!(child.succeeds(deadline)?, "{program} {save} failed");
                return Ok(Some(Saved(String::from_utf8_lossy(&output).into_owned())));
            }
        }
    }
    bail!("iptables-legacy has a {table} table, but is not installed")
}

//! Delays new TCP connections to some addresses by dropping their SYN. The client retransmits it, and reaches
//! whichever machine has the address by then.
//!
//! The addresses are in an nftables set, where they expire. So a fence that nobody renews is soon gone.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use sluice_sys::child::{Child, Errors};
use sluice_sys::wait::Deadline;

const LEASE: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(1);
const NFT_TIMEOUT: Duration = Duration::from_secs(10);
/// Adding it first makes the deletion work whether it is there or not.
const REMOVAL: &str = "add table inet sluice_lb\ndelete table inet sluice_lb\n";

pub struct Fence {
    nft: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("the program nft is not installed")]
pub struct NoNft;

impl Fence {
    /// Changes nothing.
    pub fn find() -> Result<Self, NoNft> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
        let nft = folders.map(|folder| folder.join("nft")).find(|file| Path::is_file(file));
        nft.map(|nft| Fence { nft }).ok_or(NoNft)
    }

    /// Asks the kernel whether it would take the rules.
    pub fn check(&self) -> Result<()> {
        self.run(&["--check", &rules(&[], LEASE)])
    }

    pub fn raise(&self, addresses: &[IpAddr], lease: Duration) -> Result<()> {
        self.run(&[&rules(addresses, lease)])
    }

    pub fn lift(&self) -> Result<()> {
        self.run(&[REMOVAL])
    }

    /// Keeps the fence up while `work` lasts. Afterwards it is the caller's to lift, or to raise for longer.
    pub fn during<T>(&self, addresses: &[IpAddr], work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.raise(addresses, LEASE)?;
        let has_ended = AtomicBool::new(false);
        thread::scope(|scope| {
            let renewer = scope.spawn(|| {
                loop {
                    thread::park_timeout(RENEWAL);
                    if has_ended.load(Ordering::SeqCst) {
                        break;
                    }
                    // A failed renewal is ignored: connections that get through are waited for like any
                    // other.
                    self.raise(addresses, LEASE).ok();
                }
            });
            let outcome = work();
            has_ended.store(true, Ordering::SeqCst);
            renewer.thread().unpark();
            outcome
        })
    }

    fn run(&self, arguments: &[&str]) -> Result<()> {
        let (mut command, deadline) = (Command::new(&self.nft), Deadline::after(NFT_TIMEOUT));
        command.args(arguments);
        let mut child = Child::start(command, Errors::WithOutput).context("cannot run nft")?;
        let said = child.output("nft", &deadline)?;
        let errors = String::from_utf8_lossy(&said);
        ensure!(child.succeeds(&deadline)?, "nft failed: {}", errors.lines().next().unwrap_or(""));
        Ok(())
    }
}

/// One transaction, so that a renewal leaves no gap. Its priority is before connection tracking, and so before IPVS.
fn rules(addresses: &[IpAddr], lease: Duration) -> String {
    let mut rules = format!("{REMOVAL}add table inet sluice_lb\n");
    rules += "add chain inet sluice_lb fence { type filter hook prerouting priority -300; }\n";
    for (family, kind, is_ipv6) in [("ip", "ipv4_addr", false), ("ip6", "ipv6_addr", true)] {
        rules += &format!(
            "add set inet sluice_lb held_{family} {{ type {kind}; flags timeout; }}\n\
             add rule inet sluice_lb fence {family} daddr @held_{family} tcp flags & (syn | ack) == syn drop\n"
        );
        for address in addresses.iter().filter(|address| address.is_ipv6() == is_ipv6) {
            let seconds = lease.as_secs().max(1);
            rules +=
                &format!("add element inet sluice_lb held_{family} {{ {address} timeout {seconds}s }}\n");
        }
    }
    rules
}

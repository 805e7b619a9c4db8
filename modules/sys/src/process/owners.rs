//! Finds the processes that have given sockets open.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Process;
use super::files::sockets;
use crate::proc::pids;

/// Listeners are opened early, so each process's first files are searched before anyone's later
/// ones. That spares reading the thousands of connections of a busy server.
const PASSES: [usize; 5] = [0, 32, 256, 2048, usize::MAX];

/// The processes that have each socket open, by its inode. Without root, only one's own are seen.
#[derive(Default)]
pub struct Owners(pub BTreeMap<u32, Vec<Process>>);

impl Owners {
    pub fn find(inodes: &BTreeSet<u32>) -> Self {
        let mut owners = Owners::default();
        if inodes.is_empty() {
            return owners;
        }
        let mut pids: Vec<u32> = pids().into_iter().flatten().collect();
        for pass in PASSES.windows(2) {
            pids.retain(|pid| owners.search(*pid, pass[0], pass[1], inodes));
            if owners.0.len() == inodes.len() {
                break;
            }
        }
        owners
    }

    pub fn of(&self, inode: u32) -> &[Process] {
        self.0.get(&inode).map_or(&[], Vec::as_slice)
    }

    /// Searches a stretch of a process's open files, and says whether it may have more.
    fn search(&mut self, pid: u32, from: usize, to: usize, inodes: &BTreeSet<u32>) -> bool {
        let Ok((mut open, count)) = sockets(pid, from..to) else { return false };
        open.retain(|inode| inodes.contains(inode));
        if !open.is_empty()
            && let Some(process) = Process::read(pid)
        {
            open.into_iter().for_each(|inode| self.0.entry(inode).or_default().push(process.clone()));
        }
        count == to
    }
}

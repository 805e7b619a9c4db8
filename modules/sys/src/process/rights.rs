//! What the kernel lets a process do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use procfs::FromRead;
use procfs::process::{LimitValue, Limits};

use super::Process;
use super::facts::status;
use crate::proc::of_process;

/// By the kernel's numbers.
#[derive(Clone, Copy)]
pub enum Capability {
    DacOverride = 1,
    SetGid = 6,
    SetUid = 7,
    NetBindService = 10,
    SysChroot = 18,
    SysResource = 24,
}

pub struct Rights {
    pub user: u32,
    pub group: u32,
    /// The soft and the hard limit.
    pub open_files: (u64, u64),
    permitted: u64,
}

impl Rights {
    pub fn of(process: &Process) -> Option<Self> {
        let status = status(process.pid)?;
        let files = Limits::from_file(of_process(process.pid, "limits")).ok()?.max_open_files;
        let number = |limit| if let LimitValue::Value(number) = limit { number } else { u64::MAX };
        let open_files = (number(files.soft_limit), number(files.hard_limit));
        Some(Rights { user: status.euid, group: status.egid, open_files, permitted: status.capprm })
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.permitted >> capability as u32 & 1 == 1
    }

    /// True only where that is certain: a group's right to write may be this process's, by an ACL.
    pub fn cannot_write(&self, path: &Path) -> bool {
        let denies =
            |file: fs::Metadata| file.mode() & if file.uid() == self.user { 0o200 } else { 0o022 } == 0;
        statvfs(path).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY))
            || (!self.has(Capability::DacOverride) && fs::metadata(path).is_ok_and(denies))
    }
}

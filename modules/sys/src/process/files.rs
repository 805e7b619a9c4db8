//! The files that a process has open.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::{Mode, OFlags, RawDir, open, readlinkat};
use rustix::io::Errno;

use crate::proc::of_process;

/// A small buffer, because each listed file costs the kernel work. `read_dir` and `procfs` would list far too many.
const LISTING_BYTES: usize = 1024;

pub struct OpenFile {
    /// Opens the same file, even one that has no name.
    pub path: PathBuf,
    /// What the kernel calls it.
    pub target: PathBuf,
}

pub fn all(pid: u32) -> io::Result<Vec<OpenFile>> {
    let paths = fs::read_dir(of_process(pid, "fd"))?.flatten().map(|entry| entry.path());
    Ok(paths.filter_map(|path| Some(OpenFile { target: fs::read_link(&path).ok()?, path })).collect())
}

/// The sockets in a stretch of a process's open files, and how many files were listed.
pub fn sockets(pid: u32, stretch: Range<usize>) -> io::Result<(BTreeSet<u32>, usize)> {
    let folder = open(of_process(pid, "fd"), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); LISTING_BYTES];
    let mut files = RawDir::new(&folder, &mut buffer);
    let (mut inodes, mut count) = (BTreeSet::new(), 0);
    while count < stretch.end
        && let Some(Ok(file)) = files.next()
    {
        count += 1;
        if count > stretch.start {
            match readlinkat(&folder, file.file_name(), Vec::new()) {
                Ok(link) => inodes.extend(socket_inode(&link)),
                Err(Errno::ACCESS) => return Err(Errno::ACCESS.into()),
                Err(_) => {}
            }
        }
    }
    Ok((inodes, count))
}

fn socket_inode(link: &CStr) -> Option<u32> {
    link.to_str().ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

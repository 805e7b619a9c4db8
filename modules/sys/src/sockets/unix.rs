//! Finds the listener behind a Unix socket's file, by whichever path that file is reached.
//! The layouts are those of linux/unix_diag.h.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::{AF_UNIX, makedev};

use super::{LISTEN, SOCK_DIAG_BY_FAMILY, UNREADABLE, ask_kernel};
use crate::netlink::{Attributes, field};

const UDIAG_SHOW_VFS: u32 = 2;
const UNIX_DIAG_VFS: u16 = 1;
const MESSAGE_BYTES: usize = 16;

pub struct Listener {
    inode: u32,
    file_inode: u32,
    file_device: u64,
}

/// The inodes of the sockets that may be listening at a path.
pub fn listening_at(path: &Path) -> Result<Vec<u32>> {
    let Ok(file) = fs::metadata(path) else { return Ok(Vec::new()) };
    let words = [1 << LISTEN, 0, UDIAG_SHOW_VFS, 0, 0].map(u32::to_ne_bytes);
    let mut found = Vec::new();
    ask_kernel(SOCK_DIAG_BY_FAMILY, &[&[AF_UNIX as u8, 0, 0, 0], words.as_flattened()], |payload| {
        found.extend(parse(payload)?.filter(|listener| listener.file_inode == file.ino() as u32));
        Ok(())
    })
    .with_context(|| format!("{UNREADABLE} unix_diag"))?;
    // Btrfs and overlayfs give `stat` another device than they give the socket table.
    if found.iter().any(|listener| listener.file_device == file.dev()) {
        found.retain(|listener| listener.file_device == file.dev());
    }
    Ok(found.iter().map(|listener| listener.inode).collect())
}

/// Parses a `unix_diag_msg` and its attributes. A socket without a file gives `None`.
pub fn parse(payload: &[u8]) -> Result<Option<Listener>> {
    let Some(file) = Attributes::after(MESSAGE_BYTES, payload)?.get(UNIX_DIAG_VFS) else {
        return Ok(None);
    };
    // The kernel's own encoding, with 20 bits of minor number, is not that of `stat`.
    let device = u32::from_ne_bytes(field(file, 4)?);
    Ok(Some(Listener {
        inode: u32::from_ne_bytes(field(payload, 4)?),
        file_inode: u32::from_ne_bytes(field(file, 0)?),
        file_device: makedev(device >> 20, device & 0xf_ffff),
    }))
}

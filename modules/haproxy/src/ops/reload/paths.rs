//! The paths that `haproxy -c` passes, and a new process then cannot use.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sluice_sys::process::Rights;

use crate::{Running, Worker};

/// HAProxy is back in its working folder when it uses these paths, whatever `default-path` says.
pub fn require_usable(worker: &Worker) -> Result<()> {
    let Ok(configuration) = worker.next_configuration() else { return Ok(()) };
    let require = |keyword: &str, path: &Path, check: fn(&Worker, &Path) -> Result<()>| {
        check(worker, path).with_context(|| {
            format!("nothing was reloaded, since HAProxy cannot use `{keyword} {}`", path.display())
        })
    };
    let setting = |keyword| configuration.setting(keyword).ok().flatten().map(Path::new);
    if let Some(folder) = setting("chroot").filter(|it| *it != "auto") {
        require("chroot", folder, require_folder)?;
    }
    let given = worker.running.as_ref().and_then(|it| it.command_line.pid_file.as_deref());
    if let Some(file) = given.or(setting("pidfile")) {
        require("pidfile", file, require_place_for_file)?;
    }
    for (keyword, path) in configuration.unix_sockets() {
        require(keyword, &path, require_place_for_file)?;
    }
    Ok(())
}

fn require_folder(worker: &Worker, folder: &Path) -> Result<()> {
    let is_missing = match worker.path(folder).map(fs::metadata) {
        Some(Ok(file)) => !file.is_dir(),
        Some(Err(error)) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        None => false,
    };
    ensure!(!is_missing, "the folder `{}` does not exist", folder.display());
    Ok(())
}

/// Only a new file needs write access to its folder. An existing one may be reused.
fn require_place_for_file(worker: &Worker, path: &Path) -> Result<()> {
    let Some((folder, here)) = path.parent().zip(worker.path(path)) else { return Ok(()) };
    require_folder(worker, folder)?;
    ensure!(!here.is_dir(), "that is a folder");
    let rights = worker.running.as_ref().and_then(Running::master).as_ref().and_then(Rights::of);
    let is_denied = rights.zip(here.parent()).is_some_and(|(rights, folder)| rights.cannot_write(folder));
    ensure!(!is_denied || !matches!(here.try_exists(), Ok(false)), "its master may not write to that folder");
    Ok(())
}

//! Locks among the tasks on one machine. The kernel releases each when its owner dies.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use crate::wait::Deadline;
use anyhow::{Context, Result, ensure};

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Makes "count the servers, then take one out" a single step among the tasks on this machine.
///
/// It is a name in the abstract socket namespace: it needs no file and no privilege, and all
/// users share it.
pub struct Lock {
    _name: UnixDatagram,
}

impl Lock {
    pub fn acquire(subject: &str) -> Result<Self> {
        Self::acquire_within(subject, TIMEOUT)
    }

    pub fn acquire_within(subject: &str, timeout: Duration) -> Result<Self> {
        let name = name(subject);
        let address = SocketAddr::from_abstract_name(&name)?;
        let mut lock = None;
        let attempt = || match UnixDatagram::bind_addr(&address) {
            Ok(socket) => {
                lock = Some(Lock { _name: socket });
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(false),
            Err(error) => Err(error),
        };
        Deadline::after(timeout).until(attempt).with_context(|| format!("cannot take the lock @{name}"))?;
        lock.with_context(|| {
            format!("another process has held the lock @{name} for {timeout:?}; `ss -xap` shows which one")
        })
    }

    /// Waits until all these locks are free, and returns false if one is not by then. It takes none of them.
    pub fn await_free(mut subjects: impl Iterator<Item = String>, timeout: Duration) -> bool {
        let deadline = Deadline::after(timeout);
        subjects.all(|subject| {
            let is_free = || {
                let address = SocketAddr::from_abstract_name(name(&subject))?;
                UnixDatagram::unbound().map(|probe| probe.connect_addr(&address).is_err())
            };
            deadline.until(is_free).unwrap_or(false)
        })
    }
}

fn name(subject: &str) -> String {
    format!("sluice.lb/{subject}")
}

/// A lock on a file or a folder, the same however its path is spelled.
pub struct FileLock {
    _file: File,
}

impl FileLock {
    /// `None` if there is nothing at the path.
    pub fn acquire(path: &Path) -> Result<Option<Self>> {
        let failure = || format!("cannot lock {}", path.display());
        let file = match crate::file::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(failure)?,
        };
        let attempt = || match file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        };
        ensure!(
            Deadline::after(TIMEOUT).until(attempt).with_context(failure)?,
            "another process has held the lock on {} for {TIMEOUT:?}; `lslocks` shows which one",
            path.display()
        );
        Ok(Some(FileLock { _file: file }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    fn admits_one_owner_at_a_time<L>(acquire: impl Fn(usize) -> L + Sync) {
        let owners = AtomicUsize::new(0);
        thread::scope(|scope| {
            for number in 0..4 {
                let (acquire, owners) = (&acquire, &owners);
                scope.spawn(move || {
                    let _lock = acquire(number);
                    assert_eq!(owners.fetch_add(1, SeqCst), 0);
                    thread::sleep(Duration::from_millis(10));
                    owners.fetch_sub(1, SeqCst);
                });
            }
        });
    }

    #[test]
    fn a_name_admits_one_owner() {
        admits_one_owner_at_a_time(|_| Lock::acquire(&format!("test-{}", std::process::id())).unwrap());
    }

    #[test]
    fn a_wait_tells_whether_the_locks_are_free() {
        let subjects = ["free", "taken"].map(|it| format!("test-{it}-{}", std::process::id()));
        let lock = Lock::acquire(&subjects[1]).unwrap();
        assert!(!Lock::await_free(subjects.iter().cloned(), Duration::from_millis(20)));
        drop(lock);
        assert!(Lock::await_free(subjects.iter().cloned(), TIMEOUT));
    }

    #[test]
    fn a_folder_admits_one_owner_under_every_spelling() {
        let scratch = tempfile::tempdir().unwrap();
        let spellings = ["real", "link", "real/../real", "link/."].map(|name| scratch.path().join(name));
        assert!(FileLock::acquire(&spellings[0]).unwrap().is_none());
        std::fs::create_dir(&spellings[0]).unwrap();
        std::os::unix::fs::symlink("real", &spellings[1]).unwrap();
        admits_one_owner_at_a_time(|number| FileLock::acquire(&spellings[number]).unwrap().unwrap());

        let _lock = FileLock::acquire(&spellings[1]).unwrap();
        assert!(matches!(File::open(&spellings[0]).unwrap().try_lock(), Err(TryLockError::WouldBlock)));
    }
}

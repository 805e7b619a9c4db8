use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use anyhow::{Context, Result};
use sluice_wait::Deadline;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Makes "count the servers, then take one out" a single step among the tasks on this machine.
///
/// It is a name in the abstract socket namespace: it needs no file and no privilege, all users
/// share it, and the kernel releases it when its holder dies.
pub struct Lock {
    _name: UnixDatagram,
}

impl Lock {
    pub fn acquire(subject: &str) -> Result<Self> {
        let name = format!("sluice.lb/{subject}");
        let address = SocketAddr::from_abstract_name(&name)?;
        let mut held = None;
        let attempt = || match UnixDatagram::bind_addr(&address) {
            Ok(socket) => {
                held = Some(Lock { _name: socket });
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(false),
            Err(error) => Err(error),
        };
        Deadline::after(TIMEOUT).until(attempt).with_context(|| format!("cannot take the lock @{name}"))?;
        held.with_context(|| {
            format!("another process has held the lock @{name} for {TIMEOUT:?}; `ss -xap` shows which one")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn admits_one_holder_at_a_time() {
        let subject = format!("test-{}", std::process::id());
        let holders = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let _lock = Lock::acquire(&subject).unwrap();
                    assert_eq!(holders.fetch_add(1, SeqCst), 0);
                    thread::sleep(Duration::from_millis(10));
                    holders.fetch_sub(1, SeqCst);
                });
            }
        });
    }
}

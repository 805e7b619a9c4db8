//! What every engine needs of the system. Knows nothing of Ansible or of load balancers.

pub mod child;
pub mod file;
pub mod lock;
pub mod netlink;
pub mod proc;
pub mod process;
pub mod resolve;
pub mod sockets;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod wait;

//! The `min_available` guard that HAProxy and IPVS share.

mod floor;
mod lock;

pub use floor::{MinAvailable, Pool};
pub use lock::Lock;

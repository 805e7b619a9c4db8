//! Certificates: brings every process and the files to the same one, or removes it from all.
//!
//! HAProxy changes first, so what it refuses never reaches a file. The files then change in an order
//! that a reload can read at every moment.

mod bundle;
mod files;
mod install;
mod order;
mod pem;
mod plan;
mod removal;
mod store;
mod summary;

pub use self::bundle::Bundle;
pub use self::pem::Pem;
pub use self::plan::{Desired, Plan, Wish, inventory};
pub use self::summary::{Notice, Summary};

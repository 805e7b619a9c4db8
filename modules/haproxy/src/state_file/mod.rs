//! HAProxy's `server-state-file`, which carries the servers' state over a reload.

mod file;
pub(crate) mod lines;

pub use self::file::{NotLoaded, Unloaded};
pub(crate) use self::file::{StateFile, others_with_lines};

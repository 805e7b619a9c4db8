//! HAProxy's state files, which carry the servers' state over a reload.

mod files;
pub(crate) mod lines;
mod unloaded;

pub use self::files::StateFile;
pub(crate) use self::files::StateFiles;
pub(crate) use self::unloaded::unloaded;
pub use self::unloaded::{NotLoaded, Unloaded};

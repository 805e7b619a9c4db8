//! Processes, and which of them have a socket open.

mod facts;
mod files;
mod owners;
mod rights;

pub use facts::{Process, Signals};
pub use files::OpenFile;
pub use owners::Owners;
pub use rights::{Capability, Rights};

//! Processes, and which of them hold a socket.

mod facts;
mod files;
mod owners;

pub use facts::{Process, Signals};
pub use files::OpenFile;
pub use owners::Owners;

//! HAProxy, from the bottom up: its socket (`runtime`), its configuration (`config`) and its processes on this host
//! (`process`). A [`Session`] finds those once for a task, and the operations in [`ops`] work through it.

mod added;
pub mod config;
mod deleted;
mod identity;
mod lock;
mod name;
mod notes;
pub mod ops;
mod process;
mod refusal;
mod runtime;
mod session;
pub mod state_file;

pub use self::identity::Identity;
pub use self::name::{Name, ServerId};
pub use self::process::{CommandLine, Running, Worker};
pub use self::refusal::{Exposure, Refusal};
pub use self::runtime::reply::{self, Admin};
pub use self::runtime::{
    Address, Argument, Cause, Client, Command, Endpoint, Fault, Misses, Selection, Server, Setting, Snapshot,
    Success, first_contact, is_empty_slot, patiently, serving,
};
pub use self::session::{Access, Session};
pub use self::state_file::StateFile;

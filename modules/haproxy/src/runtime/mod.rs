//! HAProxy's command socket: commands, replies, and the servers that they show.

mod address;
mod client;
mod command;
mod endpoint;
mod fault;
mod master;
mod moves;
pub mod reply;
mod selection;
mod server;
pub mod server_commands;
mod snapshot;
pub mod stick_tables;
#[cfg(test)]
pub mod testing;
mod tracking;

pub use self::address::Address;
pub use self::client::{Client, MAX_LINE_BYTES, Peer, TRIES_FOR_CERTAINTY};
pub use self::command::{Argument, Command, MAX_COMMAND_BYTES, Success};
pub use self::endpoint::Endpoint;
pub use self::fault::{
    Cause, Fault, MASTER_PATIENCE, PATIENCE, SILENCE, first_contact, if_answered, patiently,
};
pub use self::master::Master;
pub use self::selection::{Misses, Selection};
pub use self::server::{Server, Setting, is_empty_slot, serving};
pub use self::snapshot::{Snapshot, stat_commands};
pub use self::tracking::Tracking;

//! HAProxy's command socket, and what works through it: [`converge`] brings servers to a desired state,
//! [`membership`] adds and deletes them, and [`reload`] starts a new process. [`patterns`] and [`certificates`]
//! change what HAProxy has loaded from a file, and the file with it.

mod address;
pub mod certificates;
mod client;
mod command;
mod command_line;
mod configuration;
pub mod converge;
mod declared;
mod endpoint;
mod fault;
mod identity;
pub mod loaded;
mod master;
pub mod membership;
mod moves;
mod name;
pub mod patterns;
mod refusal;
pub mod reload;
pub mod reply;
mod running;
mod selection;
mod server;
mod snapshot;
mod sockets;
mod survey;
mod tracking;

pub use address::Address;
pub use client::Client;
pub use command::{Argument, Command, Success};
pub use command_line::CommandLine;
pub use configuration::{Configuration, ServerLine, StateSource};
pub use declared::{Bind, Declared};
pub use endpoint::Endpoint;
pub use fault::{Cause, Fault, patiently};
pub use identity::Identity;
pub use name::{Name, ServerId};
pub use refusal::Refusal;
pub use running::Running;
pub use selection::{Misses, Selection};
pub use server::{Admin, Server, Setting, is_empty_slot, serving};
pub use snapshot::Snapshot;
pub use sockets::{Sockets, first_contact};
pub use survey::Survey;

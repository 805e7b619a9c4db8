//! HAProxy's command socket, and [`converge`], which brings servers to a desired state through it.

mod address;
mod client;
mod command;
pub mod converge;
mod fault;
mod master;
mod name;
mod refusal;
pub mod reply;
mod selection;
mod server;
mod snapshot;
mod sockets;
mod survey;

pub use address::Address;
pub use client::Client;
pub use command::{Argument, Command, Success};
pub use fault::{Cause, Fault, patiently};
pub use name::{Name, ServerId};
pub use refusal::Refusal;
pub use selection::{Misses, Selection};
pub use server::{Admin, Server, Setting, serving};
pub use snapshot::Snapshot;
pub use sockets::{Sockets, first_contact};
pub use survey::Survey;

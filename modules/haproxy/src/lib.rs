//! HAProxy's command socket, and the two modules built on it.
//!
//! [`task`] and [`info`] are the modules. All else is the client, which knows nothing of Ansible.

mod address;
mod client;
mod fault;
pub mod info;
mod master;
mod name;
pub mod reply;
mod selection;
mod server;
mod snapshot;
mod sockets;
pub mod task;

pub use address::Address;
pub use client::Client;
pub use fault::{Cause, Fault, patiently};
pub use name::{Name, ServerId};
pub use server::{Admin, Server, Setting};
pub use snapshot::Snapshot;
pub use sockets::{Sockets, first_contact};

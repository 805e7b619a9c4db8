//! Netlink's framing and socket. What the messages mean is up to the client of each family.

mod socket;
mod wire;

pub use socket::{Expect, Refusal, Socket};
pub use wire::{Attributes, Reply, Writer, field, list, next_reply};

//! Finds what stands in the way of binding ports, without binding them.
//!
//! [`claim`] turns an [`entry`] into addresses, [`survey`] observes the host, and [`verdict`] judges.
//! The other modules each speak to one part of the system.

pub mod address;
pub mod binds;
pub mod claim;
pub mod entry;
pub mod forwarding;
pub mod haproxy;
pub mod probe;
pub mod sockets;
pub mod survey;
pub mod verdict;

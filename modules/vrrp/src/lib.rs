//! keepalived's VRRP on this machine.
//!
//! - [`dump`]: its instances, as keepalived writes them down;
//! - [`Router`]: asks keepalived, and finds the *hold*: a track file that puts every instance in FAULT;
//! - [`Fence`]: keeps new connections to an address from opening;
//! - [`handover`]: taking the hold, and seeing that a peer has the addresses.

pub mod adverts;
pub mod dump;
mod fence;
pub mod handover;
mod router;

pub use dump::{Instance, State};
pub use fence::{Fence, NoNft};
pub use router::{NoHold, Router};

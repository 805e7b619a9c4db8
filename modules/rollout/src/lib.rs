//! The steps of a rollout on one balancer.
//!
//! [`Balancer`] is what a kind of balancer must offer, `decide` says what a step does, from what is
//! observed and the [`record`], and [`step`] carries that out.

mod balancer;
mod cordons;
mod decide;
pub mod guard;
mod health;
mod journal;
pub mod kinds;
mod member;
mod observation;
pub mod probe;
pub mod ramp;
mod reading;
pub mod record;
mod request;
pub mod step;
mod survey;
pub mod watch;

pub use balancer::{Balancer, DrainPolicy, Traffic, Unavailable};
pub use cordons::Cordoning;
pub use decide::{Claimant, Step, Surprise};
pub use journal::{Journal, Notice, VrrpNotice};
pub use member::{Host, Kind, Member, NotFound};
pub use reading::{Count, Reading};
pub use request::{Desired, End};
pub use survey::{Listed, Locked, LockedByNeighbour, RecordedHost, ServerStatus, Standing};

//! The steps of a rollout on one balancer.
//!
//! [`Balancer`] is what a kind of balancer must offer, `decide` says what a step does, from what is
//! observed and the [`record`], and [`step`] carries that out.

mod balancer;
mod decide;
mod health;
pub mod kinds;
pub mod probe;
pub mod ramp;
pub mod record;
pub mod step;
mod survey;
pub mod watch;

pub use balancer::{Balancer, Host, Journal, Kind, Member, NotFound, Notice, Patience, Traffic, Unavailable};
pub use decide::{Claimant, Step, Surprise};
pub use survey::{Held, Holding, ServerStatus, Standing};

//! The steps of a rollout on one balancer.
//!
//! [`Balancer`] is what a kind of balancer must offer, [`decide`] says what a step does, from what is
//! observed and the [`record`], and [`step`] carries that out.

mod balancer;
mod decide;
pub mod haproxy;
pub mod ipvs;
pub mod probe;
pub mod record;
pub mod step;

pub use balancer::{Balancer, Host, Journal, Kind, Member, NotFound, Notice, Traffic};
pub use decide::Step;

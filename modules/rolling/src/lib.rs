//! The steps of a rollout on one balancer, built on the haproxy and lvs modules.

mod balancer;
mod haproxy;
mod ipvs;
mod nested;
mod params;
pub mod probe;
pub mod record;
mod spec;
mod step;

pub use step::RollingStep;

//! The kinds of balancer, with a file for each.

pub mod haproxy;
pub mod ipvs;
pub mod tasks;
pub mod vrrp;

//! IPVS, the kernel's load balancer. Each layer uses only those before it:
//!
//! - [`address`], [`table`], [`rules`]: what the table holds, and how `ipvsadm` spells it;
//! - [`kernel`]: the client, [`Ipvs`];
//! - [`drain`]: waiting for servers of weight 0 to empty;
//! - [`plan`]: the pure step from a request and a table to changes;
//! - [`job`]: carrying a plan out, under the lock, and reading it back;
//! - [`task`]: the options and results that the Ansible modules share.

pub mod address;
pub mod drain;
pub mod job;
pub mod kernel;
pub mod plan;
pub mod rules;
pub mod table;
pub mod task;

pub use kernel::Ipvs;

//! IPVS, the kernel's load balancer. Each layer uses only those before it:
//!
//! - [`address`], [`table`], [`rules`]: what is in the table, and how `ipvsadm` spells it;
//! - [`kernel`]: the client, [`Ipvs`];
//! - [`drain`], [`reuse`]: waiting for servers of weight 0 to empty, and whether they stay so;
//! - [`keepalived`]: what it manages, and how to hold a server out through it;
//! - [`plan`]: the pure step from a desired state and a table to changes;
//! - [`converge`]: carrying a plan out, under the lock, and reading it back.

pub mod address;
pub mod converge;
mod cure;
pub mod drain;
pub mod keepalived;
pub mod kernel;
mod notice;
pub mod plan;
pub mod reuse;
pub mod rules;
pub mod table;

pub use address::{Place, named};
pub use cure::Cure;
pub use kernel::Ipvs;
pub use notice::{Notice, Refusal};

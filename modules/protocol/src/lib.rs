//! Ansible's side of a binary module. Knows nothing of load balancers.
//!
//! A module is a [`Spec`], its [`options!`] and an implementation of [`Module`]. A [`Program`] runs it.

mod coerce;
#[cfg(feature = "docs")]
pub mod docs;
mod expand;
pub mod input;
pub mod opt;
mod report;
mod runner;
mod secrets;
mod spec;
mod validate;

pub use expand::path as expand_path;
pub use opt::{Opt, Options};
pub use report::{Change, Report};
pub use runner::{Module, Program};
pub use secrets::Secret;
pub use spec::{Returned, Shape, Spec};
pub use validate::{read_options, validate};

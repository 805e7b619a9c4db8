//! Ansible's side of a binary module. Knows nothing of load balancers.
//!
//! A module is a [`Spec`] plus an implementation of [`Module`]; its `main` calls [`run`].

mod coerce;
#[cfg(feature = "docs")]
pub mod docs;
mod expand;
pub mod input;
mod report;
mod runner;
mod spec;
mod suggest;
mod validate;

pub use report::{Change, Report};
pub use runner::{Module, execute, run};
pub use spec::{Opt, Returned, Spec, Type};
pub use suggest::close_matches;
pub use validate::{parse, validate};

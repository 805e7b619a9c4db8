//! Adds, changes and deletes the servers of a backend in the running process.
//!
//! New servers come first and deletions last, so that the backend never has fewer than it must.

mod adding;
mod apply;
mod desired;
mod moving;
mod plan;
mod refusals;
mod steps;

pub use self::desired::{Desired, Settings, Wanted};
pub use self::plan::{Outcome, Plan};
pub use crate::added::Keywords;

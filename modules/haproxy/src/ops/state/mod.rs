//! Brings servers to a desired state: [`Desired`] in, [`Outcome`] out.
//!
//! One loop observes, sends what is missing, and observes again. It serves the first change, the
//! move from DRAIN to MAINT, and a new process after a reload.

mod agent_notes;
mod desired;
mod floor;
mod hazards;
mod instances;
mod member;
mod notice;
mod old_connections;
mod old_workers;
mod outcome;
mod plan;
mod preflight;
mod process;
mod progress;
mod proof;
#[cfg(test)]
mod tests;
mod waiting;
mod weight;

pub use self::desired::{Agent, Desired, Leftovers, MustExist, State, Wait};
pub use self::floor::Loss;
pub use self::notice::{Hidden, Notice, Thin};
pub use self::outcome::{End, Outcome, ServerOutcome, Sessions, Survivors};
pub use self::plan::Plan;
pub use self::weight::Weight;

//! What a task can do to an HAProxy. Each operation plans from what it observes, and changes nothing until it is
//! applied. Some build on [`state`], through its public names alone.

pub mod certificates;
pub mod loaded;
pub mod patterns;
pub mod reload;
pub mod servers;
pub mod state;
pub mod survey;

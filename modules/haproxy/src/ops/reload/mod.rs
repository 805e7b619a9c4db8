//! A reload that is validated first, is seen to work, and keeps what was set at run time.

mod carry;
mod control;
mod expiry;
mod lines;
mod outcome;
mod paths;
mod plan;
mod privileges;
mod renumbering;
mod restoring;
mod saved;
mod sharing;
mod sockets;
mod survivors;
mod tables;
mod validation;

pub use self::control::Instance;
pub use self::outcome::{Notice, Outcome, Turnover};
pub use self::plan::Plan;
pub use self::validation::validate;

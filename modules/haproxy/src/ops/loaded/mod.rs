//! What maps, ACLs and certificates share: every process has a copy, and a reload reads the file again.

mod obstacle;
mod place;
mod processes;

pub use self::obstacle::{Obstacle, What};
pub use self::place::{Model, Place, Target};
pub use self::processes::Processes;

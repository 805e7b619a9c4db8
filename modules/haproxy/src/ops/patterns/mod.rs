//! Maps and ACLs: makes the same change in every process and in the file.
//!
//! HAProxy takes the entries first, in a version that no request sees, so one that it refuses never
//! reaches the file. Then the file is written, and then the version is committed. Changes that go entry by
//! entry come before the file too, and are undone if anything fails.

mod apply;
mod backends;
mod copy;
mod decide;
mod file;
mod listing;
mod plan;
#[cfg(test)]
mod tests;

pub use self::apply::{Plan, inventory};
pub use self::decide::Wish;
pub use self::file::File;
pub use self::listing::{Kind, Listing, quoted};
pub use self::plan::{Desired, Summary};

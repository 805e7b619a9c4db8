//! Finds what stands in the way of binding ports, without binding them.
//!
//! [`entry`] parses what the user wrote, [`claim`] turns it into addresses, [`survey`] observes the
//! host, [`verdict`] judges, and [`outcome`] reports.
//! The other modules each speak to one part of the system.

pub mod address;
pub mod claim;
pub mod entry;
pub mod haproxy;
pub mod outcome;
pub mod probe;
pub mod process;
pub mod sockets;
pub mod survey;
pub mod verdict;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 1000, ..Config::default() }
}

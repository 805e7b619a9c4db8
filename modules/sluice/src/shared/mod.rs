//! The options, results and wording that more than one module has.

mod attended;
pub mod certificate;
mod floor;
pub mod haproxy;
pub mod ipvs;
pub mod loaded;
pub mod lvs_job;
pub mod lvs_options;
pub mod lvs_result;
pub mod patterns;

use std::error::Error;
use std::time::Duration;

use sluice_capacity::{MinAvailable, Shortfall};

pub use self::attended::Attended;

/// The longest wait that `wait_retries` and `wait_interval` allow. Without either, one that no option asked for
/// is shorter.
pub fn timeout(wait_retries: Option<u32>, wait_interval: Option<f64>, is_asked_for: bool) -> Duration {
    match (wait_retries, wait_interval) {
        (None, None) if !is_asked_for => Duration::from_secs(30),
        (retries, interval) => {
            Duration::from_secs_f64(f64::from(retries.unwrap_or(25)) * interval.unwrap_or(5.0))
        }
    }
}

/// Words any engine's error, with its cure.
pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    let shortfall = error.downcast_ref::<Shortfall>().map(|shortfall| {
        let cure = match shortfall.floor {
            MinAvailable::OneOfSeveral => {
                "or set min_available: 1 to count a backup server, or 0 to empty the pool"
            }
            _ => "or lower min_available",
        };
        format!(
            "refused by min_available ({}): {shortfall}. Bring other servers back first, {cure}",
            shortfall.floor
        )
    });
    shortfall.or_else(|| haproxy::explain(error)).or_else(|| ipvs::explain(error))
}

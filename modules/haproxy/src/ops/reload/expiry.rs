//! Setting an entry of a stick table renews its `expire`. With frequent reloads a ban would never end, so its true end
//! is noted.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::lock::short_name;
use crate::reply::Entry;

const CLOCK_ERROR: Duration = Duration::from_millis(20);

#[derive(Default, Serialize, Deserialize)]
pub struct Expiry {
    /// An entry that ends later than this has been used since it was set. Times are milliseconds since 1970.
    renewed_until: u128,
    /// By a hash of the key.
    ends: HashMap<String, u128>,
}

impl Expiry {
    /// The true end of an entry that was read at that time. `None` if it has none.
    pub fn end_of(&self, entry: &Entry, read: SystemTime) -> Option<u128> {
        let shown = milliseconds(read + entry.expires_in?);
        let noted = self.ends.get(&short_name(&entry.key)).filter(|_| shown <= self.renewed_until);
        Some(noted.map_or(shown, |noted| shown.min(*noted)))
    }

    /// For entries that have just been set, and now have this long to live.
    pub fn renewed(&self, entries: &[Entry], read: SystemTime, left: Duration) -> Self {
        let ends = entries.iter().filter_map(|it| Some((short_name(&it.key), self.end_of(it, read)?)));
        Expiry { renewed_until: milliseconds(SystemTime::now() + left + CLOCK_ERROR), ends: ends.collect() }
    }
}

pub fn milliseconds(time: SystemTime) -> u128 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis()
}

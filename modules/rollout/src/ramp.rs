//! Giving a server a share of its weight. Pure.

use crate::member::Member;
use crate::record::{Entry, Key, Setting};

/// A percentage of a server's full weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(pub u8);

impl Share {
    pub const FULL: Share = Share(100);

    /// Rounded down, as HAProxy does it.
    pub fn of(self, weight: u32) -> u32 {
        (u64::from(weight) * u64::from(self.0) / 100) as u32
    }

    /// The full weight to record, if this share would lower it.
    pub(crate) fn lowers(self, member: &Member, entry: &Entry) -> Option<u32> {
        let full = entry.weight.unwrap_or(match entry.was {
            Setting::Weight(weight) => weight,
            _ => member.weight,
        });
        (self != Share::FULL && full > 0 && entry.was.is_in_service()).then_some(full)
    }

    /// Refuses a server to which this share would give all of its traffic, or none.
    pub(crate) fn admit(self, member: &Member, entry: &Entry) -> Result<(), Unrampable> {
        let Some(full) = self.lowers(member, entry) else { return Ok(()) };
        let why = match member.fixed_weight {
            Some(why) => why.into(),
            None if self.of(full) == 0 => format!(
                "{}% of its weight {full} is 0. Give the pool's servers higher weights, such as 100",
                self.0
            ),
            None => return Ok(()),
        };
        Err(Unrampable(member.key.clone(), why))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot ramp {0}: {1}")]
pub struct Unrampable(Key, String);

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(was: Setting, weight: Option<u32>) -> Entry {
        Entry {
            key: Key::default(),
            was,
            run: String::new(),
            last_run: String::new(),
            served: true,
            served_earlier: false,
            agent: None,
            weight,
            ownership: None,
            cordon: None,
        }
    }

    #[test]
    fn the_full_weight_is_the_recorded_one_before_the_observed_one() {
        let member = Member { weight: 4, ..Member::default() };
        for (share, was, recorded, expected) in [
            (10, Setting::Ready, None, Some(4)),
            (10, Setting::Ready, Some(40), Some(40)),
            (10, Setting::Weight(70), None, Some(70)),
            (10, Setting::Weight(0), None, None),
            (10, Setting::Maint, None, None),
            (100, Setting::Ready, None, None),
        ] {
            assert_eq!(Share(share).lowers(&member, &entry(was, recorded)), expected, "{share} {was}");
        }
    }

    #[test]
    fn a_share_must_give_some_of_the_traffic_and_not_all() {
        for (share, weight, fixed_weight, admitted) in [
            (50, 1, None, false),
            (50, 2, None, true),
            (10, 9, None, false),
            (10, 100, Some("fixed"), false),
            (100, 1, Some("fixed"), true),
        ] {
            let member = Member { weight, fixed_weight, ..Member::default() };
            let outcome = Share(share).admit(&member, &entry(Setting::Ready, None));
            assert_eq!(outcome.is_ok(), admitted, "{share}% of {weight}");
        }
    }
}

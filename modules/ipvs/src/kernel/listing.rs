//! A whole list, from dumps that may each skip an entry.
//!
//! The kernel sends a long list in parts, and finds its place again by counting. So it skips an entry
//! when an earlier one is deleted meanwhile, and is likely to skip the same one the next time.

use std::collections::BTreeMap;

use anyhow::Result;

/// A list this short comes in one part, so it cannot skip an entry.
const ONE_PART: usize = 7;
const QUIET_DUMPS: usize = 3;
const BUSY_DUMPS: usize = 16;

/// Every entry that exists throughout, as last seen. One that came or went meanwhile may be among them.
pub(super) fn whole<K: Ord, V>(mut dump: impl FnMut() -> Result<BTreeMap<K, V>>) -> Result<BTreeMap<K, V>> {
    let mut all = dump()?;
    let (mut taken, mut needed) = (1, if all.len() <= ONE_PART { 1 } else { QUIET_DUMPS });
    while taken < needed {
        let mut next = dump()?;
        if !next.keys().eq(all.keys()) {
            needed = BUSY_DUMPS;
        }
        all.append(&mut next);
        taken += 1;
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_dumps_skip_is_found() {
        // The entries, how many dumps in a row skip the first, and the dumps that it should take.
        for (entries, skips, expected) in
            [(3, 0, 1), (50, 0, QUIET_DUMPS), (50, 1, BUSY_DUMPS), (50, 2, BUSY_DUMPS)]
        {
            let mut taken = 0;
            let all = whole(|| {
                taken += 1;
                Ok((usize::from(taken <= skips)..entries).map(|key| (key, ())).collect())
            });
            assert_eq!((all.unwrap().len(), taken), (entries, expected));
        }
    }
}

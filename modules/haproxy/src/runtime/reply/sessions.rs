use std::time::Duration;

use super::{Result, unexpected};
use crate::ServerId;

/// A line of `show sess` whose session has a server.
#[derive(Debug)]
pub struct Session {
    /// What `shutdown session` takes.
    pub pointer: u64,
    pub server: ServerId,
    /// An upper bound: HAProxy gives whole units, and only two of them.
    pub age: Duration,
    /// HAProxy only passes its bytes on, as for TCP or a WebSocket. Its client will never be given another server.
    pub is_tunnel: bool,
}

pub fn sessions(reply: &[u8]) -> Result<Vec<Session>> {
    let mut sessions = Vec::new();
    for line in super::text(reply).lines() {
        let field = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        let pointer =
            line.strip_prefix("0x").and_then(|rest| u64::from_str_radix(rest.split_once(':')?.0, 16).ok());
        let pointer = pointer.ok_or_else(|| unexpected("show sess", line.as_bytes()))?;
        // Without a server the names are `<NONE>` and `<none>`, which no real one can have.
        if let Ok(server) = ServerId::new(field("be=").unwrap_or_default(), field("srv=").unwrap_or_default())
        {
            sessions.push(Session {
                pointer,
                server,
                age: field("age=").and_then(age).unwrap_or(Duration::MAX),
                is_tunnel: ["rq[", "rp["]
                    .iter()
                    .all(|side| field(side).is_some_and(|it| it.contains(",an=00h"))),
            });
        }
    }
    Ok(sessions)
}

fn age(text: &str) -> Option<Duration> {
    let (mut seconds, mut unit) = (0, 0);
    for part in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let (count, letter) = part.split_at_checked(part.len() - 1)?;
        unit = [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)].into_iter().find(|unit| unit.0 == letter)?.1;
        seconds = u64::from(count.parse::<u32>().ok()?).checked_mul(unit)?.checked_add(seconds)?;
    }
    Some(Duration::from_secs(seconds.checked_add(unit)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_age_is_rounded_up() {
        let ages = ["0s", "1m2s", "2h3m", "1d0h", "?"].map(|text| super::age(text).map(|age| age.as_secs()));
        assert_eq!(ages, [Some(1), Some(63), Some(7440), Some(90_000), None]);
    }
}

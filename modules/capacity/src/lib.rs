//! The floor: how many servers of a pool must keep serving. HAProxy and IPVS share it.

use std::fmt;

use serde::Deserialize;

/// How many of a pool's servers must stay able to take traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum MinAvailable {
    /// One, unless the pool has no other member.
    #[default]
    OneOfSeveral,
    Count(usize),
    /// Of all the pool's servers, rounded up.
    Percent(usize),
}

/// A backend or a virtual service, around a planned change.
pub struct Pool<'a> {
    pub name: &'a str,
    pub servers: usize,
    pub serving_before: usize,
    pub serving_after: usize,
}

/// A change would take a pool under the floor.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{pool} would be left with {left} of its {servers} servers taking traffic, and needs {needed}")]
pub struct Shortfall {
    pub floor: MinAvailable,
    pool: String,
    servers: usize,
    left: usize,
    needed: usize,
}

/// A change is allowed, but takes out the last server of the pool with this name.
#[derive(Debug, PartialEq)]
pub struct LastServer(pub String);

impl MinAvailable {
    pub const NONE: Self = Self::Count(0);

    /// False for a floor that refuses nothing, and so needs no lock.
    pub fn guards(self) -> bool {
        !matches!(self, Self::Count(0) | Self::Percent(0))
    }

    /// A backup may serve only a maintenance page, so by default none counts towards the floor.
    pub fn counts_backups(self) -> bool {
        self != Self::OneOfSeveral
    }

    /// The floor as a count, for a pool of this size.
    pub fn needed(self, servers: usize) -> usize {
        match self {
            Self::OneOfSeveral => usize::from(servers > 1),
            Self::Count(count) => count,
            Self::Percent(percent) => (servers * percent).div_ceil(100),
        }
    }

    pub fn check(self, pool: &Pool) -> Result<Option<LastServer>, Shortfall> {
        let Pool { name, servers, serving_before, serving_after } = *pool;
        if serving_after >= serving_before {
            return Ok(None);
        }
        let needed = self.needed(servers);
        if serving_after < needed {
            return Err(Shortfall { floor: self, pool: name.into(), servers, left: serving_after, needed });
        }
        Ok((serving_after == 0).then(|| LastServer(name.into())))
    }
}

impl fmt::Display for LastServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is left with no server that takes traffic", self.0)
    }
}

impl TryFrom<String> for MinAvailable {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(percent) => {
                percent.trim_end().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent)
            }
            None => text.trim().parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| {
            format!("{text:.40?} is neither a count, such as 2, nor a percentage from 0% to 100%")
        })
    }
}

impl fmt::Display for MinAvailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OneOfSeveral => f.write_str("not set"),
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(
        floor: &str,
        servers: usize,
        serving_before: usize,
        serving_after: usize,
    ) -> Result<Option<LastServer>, Shortfall> {
        let pool = Pool { name: "www", servers, serving_before, serving_after };
        MinAvailable::try_from(floor.to_owned()).unwrap().check(&pool)
    }

    #[test]
    fn a_percentage_rounds_up() {
        assert!(check("50%", 3, 3, 2).is_ok());
        assert!(check(" 50 % ", 3, 2, 1).unwrap_err().to_string().contains("needs 2"));
    }

    #[test]
    fn a_change_that_takes_nothing_out_is_always_allowed() {
        assert_eq!(check("5", 3, 0, 0).unwrap(), None);
    }

    #[test]
    fn the_default_keeps_the_last_server_of_several() {
        let check = |servers, serving_before, serving_after| {
            MinAvailable::default().check(&Pool { name: "www", servers, serving_before, serving_after })
        };
        assert_eq!(check(2, 2, 1), Ok(None));
        assert!(check(2, 1, 0).is_err() && check(2, 2, 0).is_err());
        assert_eq!(check(1, 1, 0), Ok(Some(LastServer("www".into()))));
    }

    #[test]
    fn no_floor_warns_only_of_the_last_server() {
        assert_eq!(check("0", 3, 2, 1).unwrap(), None);
        assert_eq!(check("0", 3, 1, 0), Ok(Some(LastServer("www".into()))));
    }

    #[test]
    fn refuses_nonsense() {
        for text in ["", "-1", "101%", "1.5", "half", "%"] {
            assert!(MinAvailable::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

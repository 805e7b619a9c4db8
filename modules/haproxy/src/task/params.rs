use std::collections::HashSet;
use std::path::PathBuf;

use serde::Deserialize;
use sluice_capacity::MinAvailable;

use crate::{Address, Name, ServerId};

const MAX_WEIGHT: u16 = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    pub state: State,
    pub host: Vec<Name>,
    pub backend: Option<Vec<Name>>,
    pub weight: Option<Weight>,
    pub socket: Option<Vec<Address>>,
    pub master_socket: Option<Vec<Address>>,
    pub state_file: Option<PathBuf>,
    pub min_available: MinAvailable,
    pub wait: bool,
    pub wait_connections: bool,
    pub wait_retries: u32,
    pub wait_interval: f64,
    pub drain: bool,
    pub shutdown_sessions: bool,
    pub fail_on_not_found: bool,
    pub health: bool,
    pub agent: bool,
    /// Not an option: lets another module narrow `host` and `backend` to exactly these servers.
    #[serde(skip)]
    pub only: Option<HashSet<ServerId>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Enabled,
    Disabled,
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Weight {
    /// An empty string, which playbooks pass for "no weight".
    Unchanged,
    Absolute(u16),
    /// Of the weight in the configuration.
    Percent(u32),
}

impl Weight {
    /// HAProxy's own arithmetic, so that a percentage can be compared.
    pub fn resolve(self, initial: u16) -> Option<u16> {
        match self {
            Weight::Unchanged => None,
            Weight::Absolute(weight) => Some(weight),
            Weight::Percent(percent) => {
                Some((u64::from(initial) * u64::from(percent) / 100).min(MAX_WEIGHT.into()) as u16)
            }
        }
    }
}

impl TryFrom<String> for Weight {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Jinja's division gives 10.0 for ten.
        fn whole(digits: &str) -> &str {
            digits.strip_suffix(".0").unwrap_or(digits)
        }
        let weight = match text.strip_suffix('%') {
            Some(percent) => whole(percent).parse().ok().map(Weight::Percent),
            None if text.is_empty() => Some(Weight::Unchanged),
            None => whole(&text).parse().ok().filter(|weight| *weight <= MAX_WEIGHT).map(Weight::Absolute),
        };
        weight.ok_or_else(|| {
            let shown: String = text.chars().take(80).collect();
            format!(
                "{shown:?} is neither a whole number between 0 and {MAX_WEIGHT} nor a percentage such as 50%"
            )
        })
    }
}

//! HAProxy's environment, as it stands at one line of the configuration.

use std::collections::BTreeMap;

use super::unknown::{Known, Unknown};

pub const LOCAL_PEER: &str = "HAPROXY_LOCALPEER";
/// HAProxy sets these itself. Whether it has done so when it reads its files differs by version.
const HAPROXYS_OWN: [&str; 6] = [
    "HAPROXY_BRANCH",
    "HAPROXY_CFGFILES",
    "HAPROXY_CLI",
    "HAPROXY_MASTER_CLI",
    "HAPROXY_MWORKER",
    "HAPROXY_STARTUP_VERSION",
];

#[derive(Debug, Default)]
pub struct Variables {
    values: BTreeMap<String, Known<Option<String>>>,
    /// Whether a variable that is not in `values` is known to be unset.
    is_complete: bool,
}

impl Variables {
    /// `None` for an environment that cannot be read.
    pub fn new(environment: Option<BTreeMap<String, String>>) -> Self {
        let is_complete = environment.is_some();
        let given = environment.into_iter().flatten().map(|(name, value)| (name, Ok(Some(value))));
        let own = HAPROXYS_OWN.map(|name| (name.into(), Err(Unknown::Variable(name.into()))));
        Variables { values: given.chain(own).collect(), is_complete }
    }

    pub fn get(&self, name: &str) -> Known<Option<&str>> {
        match self.values.get(name) {
            Some(value) => value.as_ref().map(Option::as_deref).map_err(Clone::clone),
            // `.FILE`, `.LINE` and `.SECTION` are not in the environment.
            None if self.is_complete && !name.starts_with('.') => Ok(None),
            None => Err(Unknown::Variable(name.into())),
        }
    }

    pub fn set(&mut self, name: &str, value: Known<Option<&str>>) {
        self.values.insert(name.into(), value.map(|value| value.map(String::from)));
    }

    /// `resetenv`, which unsets all but `kept`. `doubt` says that HAProxy may have skipped the line.
    pub fn reset(&mut self, kept: &[&str], doubt: Known<()>) {
        let values =
            kept.iter().map(|name| (name.to_string(), self.get(name).map(|it| it.map(String::from))));
        *self = Variables { values: values.collect(), is_complete: doubt.is_ok() };
    }
}

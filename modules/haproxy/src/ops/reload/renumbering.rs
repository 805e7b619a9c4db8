//! A stick table names a server by its number, which a reload can change. Pure.

use std::collections::{HashMap, HashSet};

use crate::config::Configuration;
use crate::{Name, Server};

/// The servers before and after the reload.
pub struct Renumbering<'a> {
    pub before: &'a [Server],
    pub after: &'a [Server],
    pub configuration: Option<&'a Configuration>,
}

impl Renumbering<'_> {
    /// From each old name, address and number of the table's servers to the new number.
    pub fn for_table(&self, table: &str) -> HashMap<(&'static str, String), i64> {
        let uses_it = |backend: &&Name| {
            let stickiness = self.configuration.and_then(|it| it.stickiness(backend).ok());
            backend.as_str() == table || stickiness.is_some_and(|it| it.tables.contains(table))
        };
        let backends: HashSet<&Name> = self.before.iter().map(|it| &it.id().backend).collect();
        let backends: HashSet<&Name> = backends.into_iter().filter(uses_it).collect();
        let by_id: HashMap<_, _> = self.after.iter().map(|it| (it.id(), it)).collect();
        let by_address: HashMap<_, _> =
            self.after.iter().filter_map(|it| Some(((&it.id().backend, it.address()?), it))).collect();
        let mut numbers = HashMap::new();
        for was in self.before.iter().rev().filter(|it| backends.contains(&it.id().backend)) {
            let by_address = || by_address.get(&(&was.id().backend, was.address()?));
            // DNS may fill the slots of a template in another order.
            let heir = match was.state.fqdn {
                Some(_) => by_address().or(by_id.get(was.id())),
                None => by_id.get(was.id()).or_else(by_address),
            };
            let Some(heir) = heir else { continue };
            let keys = [Some(was.id().name.to_string()), was.address().map(|it| it.to_string())];
            let keys = keys.into_iter().flatten().map(|key| ("key", key));
            let keys = keys.chain([("id", was.stat.numbers.1.to_string())]);
            numbers.extend(keys.map(|key| (key, heir.stat.numbers.1)));
        }
        numbers
    }
}

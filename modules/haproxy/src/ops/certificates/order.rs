//! Which of several certificates for one name is served.
//!
//! After a reload it is the first in the order of the `bind` line. A commit puts a certificate behind all the
//! others, so those that belong behind it are committed again.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::bundle::Bundle;
use super::catalog::{Catalog, is_loaded_from_folder};
use super::files::Files;
use super::store::Store;
use crate::config::crt_list::filters;
use crate::ops::loaded::{Obstacle, Target};
use crate::reply::{Certificate, Listed};

/// Ends the loop if two `bind` lines list the same certificates in opposite orders.
const MAX_COMMITS: usize = 100;

pub struct Orders {
    /// Of each crt-list and each `bind` line, as a reload would load them.
    orders: Vec<Vec<Listed>>,
    /// The certificates that have been read so far.
    pub known: BTreeMap<String, Certificate>,
}

pub type Show<'a> = &'a dyn Fn(&str) -> Result<Certificate>;

/// Another certificate of the same kind of key, and the names that both are served for.
pub struct Rival {
    pub name: String,
    pub shared: Vec<String>,
    pub is_earlier: bool,
}

impl Orders {
    /// `new` are entries that a list is about to get.
    pub fn read(catalog: &Catalog, store: Store, new: Option<(&str, &[Listed])>) -> Result<Self> {
        let (base, lists, loaded) = (catalog.base, store.lists()?, store.contents()?.names);
        let mut orders = Vec::new();
        for list in &lists {
            let mut entries = store.list(list)?;
            let is_folder = entries.first().is_some_and(Listed::is_in_folder);
            for entry in new.iter().filter(|(name, _)| name == list).flat_map(|(_, entries)| *entries) {
                let later = entries.iter().position(|other| is_folder && other.name > entry.name);
                entries.insert(later.unwrap_or(entries.len()), entry.clone());
            }
            orders.push(entries);
        }
        for bound in catalog.processes.configuration().bound_certificates() {
            let mut order = Vec::new();
            for given in bound {
                match base.among(given, &lists).and_then(|name| lists.iter().position(|it| *it == name)) {
                    Some(list) => order.extend_from_slice(&orders[list]),
                    None => order.extend(base.among(given, &loaded).map(|name| Listed::new(&name, ""))),
                }
            }
            orders.push(order);
        }
        Ok(Orders { orders, known: BTreeMap::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.orders.iter().flatten().any(|entry| entry.name == name)
    }

    pub fn rivals(&mut self, name: &str, show: Show) -> Result<Vec<Rival>> {
        let mut rivals = Vec::new();
        for order in self.orders.iter().filter(|order| order.iter().any(|entry| entry.name == name)) {
            for entry in order {
                if !self.known.contains_key(&entry.name) {
                    self.known.insert(entry.name.clone(), show(&entry.name)?);
                }
            }
            let mut firsts = BTreeMap::<String, usize>::new();
            for (place, entry) in order.iter().enumerate().rev().filter(|(_, entry)| entry.name == name) {
                for served in served_names(entry, &self.known[name]) {
                    firsts.insert(served, place);
                }
            }
            let is_alike =
                |it: &Listed| it.name != name && self.known[&it.name].is_rsa == self.known[name].is_rsa;
            let mut met = Vec::new();
            for (place, entry) in order.iter().enumerate().filter(|(_, entry)| is_alike(entry)) {
                for served in served_names(entry, &self.known[&entry.name]) {
                    let Some(own) = firsts.get(&served) else { continue };
                    // Only an entry's first place counts, as when a default is in its folder too.
                    if !met.contains(&(&entry.name, *own, served.clone())) {
                        note(&mut rivals, &entry.name, &served, place < *own);
                        met.push((&entry.name, *own, served));
                    }
                }
            }
        }
        Ok(rivals)
    }

    /// The commits that change these certificates and end in the order of a reload.
    pub fn commits(&mut self, mut commits: Vec<String>, show: Show) -> Result<Vec<String>> {
        let (mut next, limit) = (0, commits.len() + MAX_COMMITS);
        while let Some(name) = commits.get(next).cloned() {
            next += 1;
            for rival in self.rivals(&name, show)?.into_iter().filter(|rival| !rival.is_earlier) {
                let shared = format!(
                    "{name} and {} are both for {}, in no fixed order",
                    rival.name,
                    rival.shared.join(", ")
                );
                ensure!(commits.len() < limit, Obstacle::NeedsReload(shared));
                if !commits[next..].contains(&rival.name) {
                    commits.push(rival.name);
                }
            }
        }
        Ok(commits)
    }

    /// Those that an earlier certificate hides for some name.
    pub fn hidden(&mut self, show: Show) -> Result<Vec<String>> {
        let mut hidden = Vec::new();
        for order in &self.orders {
            let mut firsts = BTreeMap::new();
            for entry in order {
                if !self.known.contains_key(&entry.name) {
                    self.known.insert(entry.name.clone(), show(&entry.name)?);
                }
                let certificate = &self.known[&entry.name];
                for served in served_names(entry, certificate) {
                    let first = *firsts.entry((served, certificate.is_rsa)).or_insert(&entry.name);
                    hidden.extend(
                        Some(entry.name.clone()).filter(|name| name != first && !hidden.contains(name)),
                    );
                }
            }
        }
        Ok(hidden)
    }

    /// A certificate that is to be committed again as it is, from its files.
    pub fn follower(&self, catalog: &Catalog, name: &str, behind: &str) -> Result<Bundle> {
        let (target, live) = (Target { name: name.into(), ..Target::default() }, &self.known[name]);
        let bundle =
            Files::read(catalog, &target, live.named_key.as_deref()).ok().and_then(|files| files.bundle());
        let bundle = bundle.filter(|bundle| bundle.is(live)).with_context(|| {
            format!(
                "{name} would be served in place of {behind}, since they share a name, and its own file is unreadable \
                 or not what HAProxy has loaded. Run a task for it first, or remove it"
            )
        })?;
        Store::setting(catalog.processes, name, &bundle).map(|_| bundle)
    }

    /// Before 3.0, a commit gives the settings of a `bind` line, such as `ciphers` and `verify`, only to a certificate
    /// that has an SNI name. A default certificate without one would be served without those settings.
    pub fn require_named_default(&self, is_committed: impl Fn(&str) -> bool, show: Show) -> Result<()> {
        for entry in self.orders.iter().filter_map(|order| order.first()).filter(|it| is_committed(&it.name))
        {
            let is_named = match filters(&entry.rest).next() {
                Some(_) => filters(&entry.rest).any(|filter| filter != "*" && !filter.starts_with("!*")),
                None => show(&entry.name).map(|it| !it.names.is_empty() || it.is_empty())?,
            };
            ensure!(
                is_named,
                Obstacle::NeedsReload(format!(
                    "{} is a default certificate with no SNI name, and before HAProxy 3.0 it would lose its `ciphers`, \
                     `verify` and other settings",
                    entry.name
                ))
            );
        }
        Ok(())
    }
}

/// The default certificates whose place a new file would take at the next reload, which reads a folder by the alphabet.
pub fn displaced_defaults(catalog: &Catalog, store: Store, name: &str) -> Result<Vec<String>> {
    let (lists, loaded) = (store.lists()?, store.contents()?.names);
    let Some(folder) = lists.iter().find(|list| is_loaded_from_folder(name, list)) else {
        return Ok(Vec::new());
    };
    let configuration = catalog.processes.configuration();
    let mut binds = Vec::from_iter(configuration.bound_with_default());
    // Where the configuration cannot be read, the folder may come first.
    if configuration.bound_certificates().next().is_none() {
        binds.push(vec![folder]);
    }
    let mut displaced = Vec::new();
    for bound in binds {
        let mut is_ahead = false;
        for given in bound {
            let first = match catalog.base.among(given, &lists) {
                Some(list) if list == *folder => {
                    let first = store.list(&list)?.into_iter().map(|it| it.name).min();
                    is_ahead = first.as_deref().is_none_or(|first| name < first);
                    first
                }
                Some(list) => store.list(&list)?.into_iter().next().map(|it| it.name),
                None => Some(catalog.base.among(given, &loaded).unwrap_or(given.into())),
            };
            if let Some(first) = first {
                displaced.extend(Some(first).filter(|first| is_ahead && loaded.contains(first)));
                break;
            }
        }
    }
    Ok(displaced)
}

fn note(rivals: &mut Vec<Rival>, name: &str, served: &str, is_earlier: bool) {
    match rivals.iter_mut().find(|it| it.name == name && it.is_earlier == is_earlier) {
        Some(rival) if rival.shared.iter().any(|it| it == served) => {}
        Some(rival) => rival.shared.push(served.into()),
        None => rivals.push(Rival { name: name.into(), shared: vec![served.into()], is_earlier }),
    }
}

/// An entry's filters take the place of its certificate's names.
fn served_names(entry: &Listed, certificate: &Certificate) -> Vec<String> {
    let mut names = Vec::from_iter(filters(&entry.rest));
    if names.is_empty() {
        names.extend(certificate.names.iter().map(String::as_str));
    }
    names.into_iter().filter(|name| !name.starts_with('!')).map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A certificate is for each letter of its name. One in capitals has an RSA key.
    fn commits(orders: &[&str], changed: &str) -> Result<String> {
        let entry = |text: &str| {
            let (name, rest) = text.split_once(':').unwrap_or((text, ""));
            Listed::new(name, rest)
        };
        let orders = orders.iter().map(|order| order.split(' ').map(entry).collect()).collect();
        let show = |name: &str| {
            let (names, is_rsa) = (name.chars().map(String::from).collect(), name == name.to_uppercase());
            Ok(Certificate { names, is_rsa, ..Certificate::default() })
        };
        Ok(Orders { orders, known: BTreeMap::new() }.commits(vec![changed.into()], &show)?.join(" "))
    }

    #[test]
    fn those_that_belong_behind_are_committed_again() {
        for (orders, changed, expected) in [
            (&["a b c"][..], "a", "a"),
            (&["ab a"], "a", "a"),
            (&["a ab ac"], "a", "a ab ac"),
            (&["a ab b x"], "a", "a ab b"),
            (&["a AB"], "a", "a"),
            (&["a", "ab"], "a", "a"),
            (&["a ab a"], "a", "a ab"),
            (&["a ab:[alpn]b c:A"], "a", "a c"),
            (&["a:!b ab:!b"], "a", "a"),
        ] {
            assert_eq!(commits(orders, changed).unwrap(), expected, "{orders:?}");
        }
    }

    #[test]
    fn opposite_orders_are_refused() {
        assert!(commits(&["a ab", "ab a"], "a").unwrap_err().to_string().contains("both for a"));
    }
}

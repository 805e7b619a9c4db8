//! Puts a certificate into every process, into a crt-list, and into the files.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::files::{Files, Write};
use super::{Bundle, List, Notice, Pem, Store, Summary, names, stores};
use crate::loaded::{Obstacle, Processes, Target, What};
use crate::reply::{Certificate, Listed};

pub struct Install {
    name: String,
    list: Option<List>,
    bundle: Bundle,
    /// What the files held, to go back to.
    old: Option<Bundle>,
    /// For each process.
    needs: Vec<Need>,
    writes: Vec<Write>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Need {
    create: bool,
    set: bool,
    enlist: bool,
}

impl Install {
    /// Without `given`, the file is the source.
    pub fn decide(
        processes: &Processes,
        target: &Target,
        list: Option<List>,
        given: Option<&Pem>,
        summary: &mut Summary,
    ) -> Result<Self> {
        let (name, stores, now) = (&target.name, stores(processes), SystemTime::now());
        let mut found = Vec::new();
        for store in &stores {
            let loaded = store.contents()?.names;
            let live = loaded.contains(name).then(|| store.show(name)).transpose()?;
            let what = What::Certificate;
            ensure!(
                live.is_some() || list.is_some(),
                Obstacle::NotLoaded { what, name: name.clone(), loaded }
            );
            found.push((live, list.as_ref().map(|list| store.list(&list.name)).transpose()?));
        }
        let needs_files = target.persist || !given.is_some_and(Pem::has_key);
        let files = needs_files.then(|| Files::read(processes, target, given.is_some())).transpose()?;
        let on_disk = files.as_ref().and_then(Files::pem);
        let completed = |pem: &Pem| files.as_ref().map_or(pem.clone(), |files| files.completed(pem));
        let pem = given.or(on_disk).expect("a file that is the source has been read").clone();
        let bundle = Bundle::parse(completed(&pem))
            .and_then(|bundle| bundle.require_valid_at(now).map(|()| bundle))
            .with_context(|| format!("cannot use the PEM for {name}"))?;
        let old = on_disk.and_then(|pem| Bundle::parse(completed(pem)).ok());
        // HAProxy does not tell one chain from another of the same names, but the file does.
        let is_new = target.persist && old.as_ref().is_some_and(|old| old.pem.text() != bundle.pem.text());

        let mut needs = Vec::new();
        for (store, (live, entries)) in stores.iter().zip(&found) {
            let set = is_new || !live.as_ref().is_some_and(|live| bundle.is(live));
            if set {
                processes.fit(Store::setting(name, &bundle)?)?;
                store.require_no_other_transaction(name, &bundle)?;
            }
            let enlist = entries.as_ref().is_some_and(|entries| entries.iter().all(|it| it.name != *name));
            needs.push(Need { create: live.is_none(), set, enlist });
        }
        let first = needs.iter().position(|need| *need != Need::default());
        let (live, entries) = &found[first.unwrap_or(0)];
        let listed = list.as_ref().zip(entries.as_deref());
        if let Some((list, entries)) = listed.filter(|_| needs.iter().any(|need| need.enlist)) {
            let is_one_word = !name.contains([' ', '\t', '[', '#', '"', '\'', '\\']);
            ensure!(
                is_one_word,
                "a crt-list cannot hold a name with a blank, a quote, `[`, `#` or `\\`: {name}"
            );
            summary.lists.push(list.name.clone());
            summary.notices.extend(rivals(stores[first.unwrap_or(0)], name, &bundle.leaf, entries)?);
        }
        let files = files.filter(|_| target.persist);
        let writes =
            files.map(|files| files.writes(processes, name, &pem, listed)).transpose()?.unwrap_or_default();

        summary.before = live.clone().filter(|live| !live.is_empty());
        summary.after = Some(bundle.leaf.clone());
        summary.changes_processes = first.is_some();
        summary.files = writes.iter().map(|write| write.place.path.clone()).collect();
        let mut lost = Vec::from_iter(live.iter().flat_map(|live| live.names.clone()));
        lost.retain(|name| !names::cover(&bundle.leaf.names, name));
        let expired = bundle.expired_in_chain(now);
        summary.notices.extend((!lost.is_empty()).then_some(Notice::NamesLost(lost)));
        summary.notices.extend((!expired.is_empty()).then_some(Notice::ExpiredInChain(expired)));
        let is_unused = list.is_none() && live.as_ref().is_some_and(|live| !live.is_used);
        summary.notices.extend(is_unused.then_some(Notice::Unused));
        Ok(Install { name: name.clone(), list, bundle, old, needs, writes })
    }

    pub fn carry_out(&self, processes: &Processes, has_changed: &mut bool) -> Result<()> {
        let stores = stores(processes);
        let mut done = vec![Need::default(); stores.len()];
        let mut changes = stores.iter().zip(&self.needs).zip(&mut done);
        let staged = changes
            .try_for_each(|((store, need), done)| self.change(store, *need, done))
            .and_then(|()| self.writes.iter().take(1).try_for_each(Write::run));
        if staged.is_err() {
            stores.iter().zip(done).for_each(|(store, done)| *has_changed |= self.undo(store, done).is_err());
            return staged;
        }
        *has_changed |= !self.writes.is_empty() || done.iter().any(|done| *done != Need::default());
        self.writes.iter().skip(1).try_for_each(Write::run)
    }

    /// Notes each step in `done` before it is made.
    fn change(&self, store: &Store, need: Need, done: &mut Need) -> Result<()> {
        if need.create {
            done.create = true;
            store.create(&self.name)?;
        }
        if need.set {
            done.set = true;
            store.install(&self.name, &self.bundle)?;
        }
        if let Some(list) = self.list.as_ref().filter(|_| need.enlist) {
            done.enlist = true;
            store.enlist(&list.name, &self.name, "")?;
            let is_listed = store.list(&list.name)?.iter().any(|it| it.name == self.name);
            ensure!(is_listed, "HAProxy did not keep {} in {}", self.name, list.name);
        }
        Ok(())
    }

    fn undo(&self, store: &Store, done: Need) -> Result<()> {
        if let Some(list) = self.list.as_ref().filter(|_| done.enlist) {
            let entries = store.list(&list.name)?;
            entries
                .iter()
                .filter(|it| it.name == self.name)
                .try_for_each(|it| store.delist(&list.name, it))?;
        }
        if done.create && store.contents()?.names.contains(&self.name) {
            store.delete(&self.name)
        } else if done.set && !done.create && self.bundle.is(&store.show(&self.name)?) {
            store.install(&self.name, self.old.as_ref().context("the old certificate is not on disk")?)
        } else {
            Ok(())
        }
    }
}

/// How the entries that a list has bear on a new one.
fn rivals(store: Store, name: &str, new: &Certificate, entries: &[Listed]) -> Result<Vec<Notice>> {
    let mut notices = Vec::new();
    // The entries of a folder have no line.
    if let Some(first) = entries.first().filter(|first| first.line == 0 && name < first.name.as_str()) {
        notices.push(Notice::SortsFirst { before: first.name.clone() });
    }
    for entry in entries.iter().filter(|entry| entry.rest.is_empty() || entry.rest.ends_with(']')) {
        let other = store.show(&entry.name)?;
        let names = Vec::from_iter(new.names.iter().filter(|it| other.names.contains(it)).cloned());
        if other.is_rsa == new.is_rsa && !names.is_empty() {
            notices.push(Notice::Shadowed { by: entry.name.clone(), names });
        }
    }
    Ok(notices)
}

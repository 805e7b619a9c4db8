//! Puts a certificate into every process, into a crt-list, and into the files.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::bundle::Bundle;
use super::catalog::{Catalog, List};
use super::clients;
use super::files::{self, Files};
use super::order::{Orders, displaced_defaults};
use super::pem::Pem;
use super::renewal::Renewal;
use super::store::{Store, stores};
use super::summary::{Notice, Summary};
use super::writes::Write;
use crate::ops::loaded::{Model, Obstacle, Processes, Target, What};
use crate::reply::{Certificate, Listed};

pub struct Install {
    name: String,
    list: Option<List>,
    /// The entries that the certificate must have in that list.
    entries: Vec<Listed>,
    renewal: Renewal,
    /// What to commit afterwards: the same file under its other names (`None`), and unchanged certificates that must
    /// stay behind it in the serving order.
    followers: Vec<(String, Option<Bundle>)>,
    /// For each process. Empty if only the files change.
    needs: Vec<Need>,
    /// In order: the certificate's files, then the list that names it.
    writes: Vec<Write>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Need {
    create: bool,
    set: bool,
    /// How many of its entries are missing, which are the last ones.
    enlist: usize,
}

/// What one process has: the certificate, and the entries of the list.
type Found = (Option<Certificate>, Option<Vec<Listed>>);

impl Install {
    /// Without `given`, the files are the source.
    pub fn decide(
        catalog: &Catalog,
        target: &Target,
        list: Option<List>,
        given: Option<&Pem>,
        allow_unverified: bool,
        summary: &mut Summary,
    ) -> Result<Self> {
        let (name, mut found, mut loaded, mut lists) = (&target.name, Vec::new(), Vec::new(), Vec::new());
        for store in stores(catalog.processes) {
            (loaded, lists) = (store.contents()?.names, store.lists()?);
            let live = loaded.contains(name).then(|| store.show(name)).transpose()?;
            let list = list.as_ref().filter(|list| lists.contains(&list.name));
            found.push((live, list.map(|list| store.list(&list.name)).transpose()?));
        }
        let is_listed = found.iter().any(|(_, listed)| listed.iter().flatten().any(|it| it.name == *name));
        ensure!(
            list.is_none() || is_listed || !name.contains([' ', '\t', '[', '#', '"', '\'', '\\']),
            "a crt-list cannot contain a name with a blank, a quote, `[`, `#` or `\\`: {name}"
        );
        let is_reachable = match &list {
            Some(list) => {
                found.iter().all(|it| it.1.is_some()).then_some(()).ok_or((What::CrtList, &list.name, &lists))
            }
            None => {
                found.iter().all(|it| it.0.is_some()).then_some(()).ok_or((What::Certificate, name, &loaded))
            }
        };
        let not_loaded = |(what, name, loaded): (What, &String, &Vec<String>)| {
            Obstacle::NotLoaded { what, name: name.clone(), loaded: loaded.clone() }.into()
        };
        let is_configured = || catalog.is_configured(list.as_ref().map_or(name, |list| &list.name));
        let is_live = target.unless_files_suffice(is_reachable.map_err(not_loaded), is_configured)?.is_some();
        let is_live = is_live && !found.is_empty();

        let live = found.iter().find_map(|(live, _)| live.as_ref().filter(|live| !live.is_empty()));
        let files = match Files::read(catalog, target, live.and_then(|live| live.named_key.as_deref())) {
            Err(_) if !target.persist && given.is_some_and(Pem::has_key) => None,
            files => Some(files?),
        };
        let renewal = Renewal::new(name, given, files.as_ref(), live)?;
        if !allow_unverified {
            renewal.require_verifiable(name, files.as_ref(), live, catalog.processes.configuration())?;
            if target.persist && live.is_none() {
                require_same_default(catalog, name, &renewal.bundle)?;
            }
        }
        (summary.before, summary.after) = (live.cloned(), Some(renewal.bundle.shown()));
        summary.notices.extend(renewal.notices(files.as_ref()));

        let (entries, followers, needs, writes) =
            (Vec::from_iter(list.iter().map(|_| Listed::new(name, ""))), vec![], vec![], vec![]);
        let mut install = Install { name: name.clone(), list, entries, renewal, followers, needs, writes };
        let mut aliases = Vec::new();
        if let Some(files) = files.filter(|_| target.persist) {
            aliases = catalog.aliases(name, &files.crt.place, &loaded);
            let listed = found.first().and_then(|(_, listed)| listed.as_deref());
            install.plan_writes(catalog, &files, &aliases, &|| match listed {
                Some(listed) => files::sibling(catalog, &files.crt.place.path, listed),
                None if is_live => Err(Obstacle::NoFile(files.crt.place.path.clone()).into()),
                None => Ok(Model::Private),
            })?;
            summary.files = install.writes.iter().map(|write| write.place.path.clone()).collect();
        }
        if is_live {
            let planned = install.plan_processes(catalog, &found, aliases, target.persist, summary);
            summary.is_loaded = target.unless_files_suffice(planned, || false)?.is_some();
        }
        if !summary.is_loaded {
            install.needs.clear();
        }
        Ok(install)
    }

    fn plan_writes(
        &mut self,
        catalog: &Catalog,
        files: &Files,
        aliases: &[String],
        model: &dyn Fn() -> Result<Model>,
    ) -> Result<()> {
        let Renewal { pem, bundle, .. } = &self.renewal;
        // Under another name, the file may have another key file.
        let read =
            |name: &String| Files::read(catalog, &Target { name: name.clone(), ..Target::default() }, None);
        let others = aliases.iter().map(read).collect::<Result<Vec<_>>>()?;
        let is_key_read = others.iter().chain([files]).any(|it| it.key.is_none());
        for files in [files].into_iter().chain(others.iter().filter(|it| it.key.is_some())) {
            let mut writes = files.writes(catalog, pem, bundle, is_key_read, model)?;
            writes.retain(|it| self.writes.iter().all(|planned| !planned.place.changes_with(&it.place)));
            self.writes.extend(writes);
        }
        if let Some(list) = &self.list {
            let write;
            (self.entries, write) = files::enlisting(catalog, list, &self.name)?;
            self.writes.extend(write);
        }
        Ok(())
    }

    fn plan_processes(
        &mut self,
        catalog: &Catalog,
        found: &[Found],
        aliases: Vec<String>,
        persist: bool,
        summary: &mut Summary,
    ) -> Result<()> {
        let (processes, bundle) = (catalog.processes, &self.renewal.bundle);
        let is_other_in_file = persist && self.renewal.is_other_than_saved();
        for (store, (live, listed)) in stores(processes).iter().zip(found) {
            let mut set = is_other_in_file || !live.as_ref().is_some_and(|live| bundle.is(live));
            for alias in &aliases {
                set |= !bundle.is(&store.show(alias)?);
            }
            // A certificate that only servers present has no response in HAProxy.
            if let (false, Some(live), Some(date)) = (set, live, self.renewal.response_date)
                && !processes.configuration().is_client_certificate(&self.name)
            {
                set = store.staples_older(live, date)?;
            }
            if set {
                Store::setting(processes, &self.name, bundle)?;
                store.require_no_other_transaction(&self.name, bundle)?;
            }
            let had = listed.iter().flatten().filter(|entry| entry.name == self.name).count();
            self.needs.push(Need {
                create: live.is_none(),
                set,
                enlist: self.entries.len().saturating_sub(had),
            });
        }
        let is_unused = self.list.is_none() && summary.before.as_ref().is_some_and(|live| !live.is_used);
        summary.notices.extend(is_unused.then_some(Notice::Unused));
        let Some(process) = self.needs.iter().position(|need| *need != Need::default()) else {
            return Ok(());
        };
        self.plan_followers(catalog, process, aliases, summary)?;
        summary.changes_processes = true;
        if let Some(list) = self.list.as_ref().filter(|_| self.needs.iter().any(|need| need.enlist > 0)) {
            summary.lists.push(list.name.clone());
            let displaced =
                found[process].1.iter().flatten().take(1).find(|it| it.is_in_folder() && self.name < it.name);
            summary.notices.extend(displaced.map(|first| Notice::SortsFirst { before: first.name.clone() }));
        }
        let is_kept = !processes.info(0).is_at_least([2, 4])
            && processes.configuration().is_client_certificate(&self.name);
        summary.notices.extend(is_kept.then_some(Notice::KeptByServers));
        Ok(())
    }

    fn plan_followers(
        &mut self,
        catalog: &Catalog,
        process: usize,
        aliases: Vec<String>,
        summary: &mut Summary,
    ) -> Result<()> {
        let (store, bundle) = (stores(catalog.processes)[process], &self.renewal.bundle);
        let (own, bundles) = ([vec![self.name.clone()], aliases].concat(), store.contents()?.bundles);
        let show = |name: &str| match () {
            () if own.iter().any(|it| it == name) => Ok(bundle.shown()),
            () if bundles.iter().any(|it| it == name) => Ok(Certificate::default()),
            () => store.show(name),
        };
        let new = self.list.as_ref().map(|list| (list.name.as_str(), self.missing(self.needs[process])));
        let mut orders = Orders::read(catalog, store, new)?;
        for rival in orders.rivals(&self.name, &show)? {
            if rival.is_earlier && !bundle.leaf.is(&orders.known[&rival.name]) {
                summary.notices.push(Notice::Shadowed { by: rival.name, names: rival.shared });
            }
        }
        // Some releases lose track of where a certificate is used once a CA file or a CRL has changed.
        let is_lost =
            summary.before.as_ref().is_some_and(|live| !live.is_used) && self.needs[process].enlist == 0;
        ensure!(
            !is_lost || !orders.has(&self.name),
            Obstacle::NeedsReload(format!(
                "HAProxy reports {} as unused though it is listed, and would not serve a new one",
                self.name
            ))
        );
        let commits = orders.commits(own.clone(), &show)?;
        if !catalog.processes.info(process).is_at_least([3, 0]) && !self.needs[process].create {
            orders.require_named_default(|name| commits.iter().any(|it| it == name), &show)?;
        }
        for name in commits.into_iter().skip(1) {
            let other =
                (!own.contains(&name)).then(|| orders.follower(catalog, &name, &self.name)).transpose()?;
            self.followers.push((name, other));
        }
        Ok(())
    }

    fn missing(&self, need: Need) -> &[Listed] {
        &self.entries[self.entries.len() - need.enlist..]
    }

    pub fn carry_out(&self, processes: &Processes, has_changed: &mut bool) -> Result<()> {
        let stores = stores(processes);
        let mut done = vec![Need::default(); stores.len()];
        let mut changes = stores.iter().zip(&self.needs).zip(&mut done);
        let staged = changes
            .try_for_each(|((store, need), done)| self.change(processes, store, *need, done))
            .and_then(|()| Write::all(&self.writes, has_changed));
        if staged.is_err() {
            stores
                .iter()
                .zip(done)
                .for_each(|(store, done)| *has_changed |= self.undo(processes, store, done).is_err());
            return staged;
        }
        *has_changed |= done.iter().any(|done| *done != Need::default());
        Ok(())
    }

    /// Notes each step in `done` before it is made.
    fn change(&self, processes: &Processes, store: &Store, need: Need, done: &mut Need) -> Result<()> {
        if need == Need::default() {
            return Ok(());
        }
        if need.create {
            done.create = true;
            store.create(&self.name)?;
        }
        if need.set {
            done.set = true;
            store.install(processes, &self.name, &self.renewal.bundle)?;
        }
        if let Some(list) = self.list.as_ref().filter(|_| need.enlist > 0) {
            done.enlist = need.enlist;
            self.missing(need)
                .iter()
                .try_for_each(|entry| store.enlist(&list.name, &self.name, &entry.rest))?;
            let kept = store.list(&list.name)?.iter().filter(|it| it.name == self.name).count();
            ensure!(kept >= self.entries.len(), "HAProxy did not keep {} in {}", self.name, list.name);
        }
        self.follow(processes, store, &self.renewal.bundle)
    }

    fn follow(&self, processes: &Processes, store: &Store, own: &Bundle) -> Result<()> {
        self.followers
            .iter()
            .try_for_each(|(name, other)| store.install(processes, name, other.as_ref().unwrap_or(own)))
    }

    fn undo(&self, processes: &Processes, store: &Store, done: Need) -> Result<()> {
        if let Some(list) = self.list.as_ref().filter(|_| done.enlist > 0) {
            let listed = store.list(&list.name)?;
            let mut added =
                listed.iter().filter(|it| it.name == self.name).skip(self.entries.len() - done.enlist);
            added.try_for_each(|entry| store.delist(&list.name, entry))?;
        }
        if done.create && store.contents()?.names.contains(&self.name) {
            store.delete(&self.name)
        } else if done.set && !done.create && self.renewal.bundle.is(&store.show(&self.name)?) {
            let old = self.renewal.old.as_ref().context("the old certificate is not on disk")?;
            store.install(processes, &self.name, old).and_then(|()| self.follow(processes, store, old))
        } else {
            Ok(())
        }
    }
}

fn require_same_default(catalog: &Catalog, name: &str, new: &Bundle) -> Result<()> {
    let Some(&store) = stores(catalog.processes).first() else { return Ok(()) };
    for old in displaced_defaults(catalog, store, name)? {
        if let Some(cause) = clients::of_new_default(new, &old, &store.show(&old)?, SystemTime::now()) {
            return Err(Obstacle::Unverified { name: name.into(), cause }.into());
        }
    }
    Ok(())
}

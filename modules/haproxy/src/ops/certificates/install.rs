//! Puts a certificate into every process, into a crt-list, and into the files.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::bundle::cover;
use super::files::{self, Files, List, Write};
use super::order::Orders;
use super::store::{Store, stores};
use super::{Bundle, Notice, Pem, Summary};
use crate::ops::loaded::{Obstacle, Processes, Target, What};
use crate::reply::{Certificate, Listed};

pub struct Install {
    name: String,
    list: Option<List>,
    /// What it is to have in that list.
    entries: Vec<Listed>,
    bundle: Bundle,
    /// What the files held, to go back to.
    old: Option<Bundle>,
    /// What is committed after it: its file under other names, and other certificates as they are.
    followers: Vec<(String, Option<Bundle>)>,
    /// For each process.
    needs: Vec<Need>,
    /// The certificate before the list that names it.
    writes: Vec<Write>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Need {
    create: bool,
    set: bool,
    /// How many of its entries are missing, which are the last ones.
    enlist: usize,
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
        let (name, stores) = (&target.name, stores(processes));
        let (mut found, mut loaded) = (Vec::new(), Vec::new());
        for store in &stores {
            loaded = store.contents()?.names;
            let live = loaded.contains(name).then(|| store.show(name)).transpose()?;
            let what = What::Certificate;
            ensure!(
                live.is_some() || list.is_some(),
                Obstacle::NotLoaded { what, name: name.clone(), loaded }
            );
            found.push((live, list.as_ref().map(|list| store.list(&list.name)).transpose()?));
        }
        let needs_files = target.persist || !given.is_some_and(Pem::has_key);
        if let Some(key) =
            found.iter().find_map(|(live, _)| live.as_ref()?.named_key.as_ref()).filter(|_| needs_files)
        {
            bail!(
                "HAProxy loads the key of {name} from {key}, and a reload would mix that with a new certificate. Put \
                 the key into the PEM, and drop `key` from its line in the crt-store or the crt-list"
            );
        }
        let files = needs_files.then(|| Files::read(processes, target, given.is_some())).transpose()?;
        let on_disk = files.as_ref().and_then(Files::pem);
        let pem = given.or(on_disk).expect("a file that is the source has been read").clone();
        let bundle = Bundle::parse(files.as_ref().map_or(pem.clone(), |files| files.completed(&pem)))
            .and_then(|bundle| bundle.require_valid_at(SystemTime::now()).map(|()| bundle))
            .with_context(|| format!("cannot use the PEM for {name}"))?;
        let old = files.as_ref().and_then(Files::bundle);
        let files = files.filter(|_| target.persist);
        let aliases =
            files.as_ref().map(|it| processes.aliases(name, &it.place, &loaded)).unwrap_or_default();
        let (entries, list_write) = match &list {
            Some(list) if target.persist => files::enlisting(processes, list, name)?,
            Some(_) => (vec![Listed::new(name, "")], None),
            None => (Vec::new(), None),
        };
        let (followers, needs, writes) = Default::default();
        let mut install =
            Install { name: name.clone(), list, entries, bundle, old, followers, needs, writes };

        for (store, (live, listed)) in stores.iter().zip(&found) {
            let mut need = install.need(store, live.as_ref(), &aliases, target.persist)?;
            let had = listed.iter().flatten().filter(|entry| entry.name == *name).count();
            need.enlist = install.entries.len().saturating_sub(had);
            if need.set {
                processes.fit(Store::setting(name, &install.bundle)?)?;
                store.require_no_other_transaction(name, &install.bundle)?;
            }
            install.needs.push(need);
        }
        let first = install.needs.iter().position(|need| *need != Need::default());
        let (live, listed) = &found[first.unwrap_or(0)];
        summary.before = live.clone().filter(|live| !live.is_empty());
        if let Some(process) = first {
            install.plan_entries(listed.as_deref().unwrap_or_default(), summary)?;
            install.plan_followers(processes, process, aliases, summary)?;
        }
        if let Some(files) = files {
            let response = files::ocsp_response(processes, target, &install.bundle)?;
            let is_renewed = live.as_ref().is_some_and(|live| !install.bundle.has_leaf_of(live));
            summary.notices.extend(response.filter(|_| is_renewed).map(Notice::OldResponse));
            install
                .writes
                .extend(files.write(processes, &pem, listed.as_deref())?.into_iter().chain(list_write));
        }
        summary.after = Some(install.bundle.leaf.clone());
        summary.changes_processes = first.is_some();
        summary.files = install.writes.iter().map(|write| write.place.path.clone()).collect();
        install.remark(processes, summary);
        Ok(install)
    }

    fn need(
        &self,
        store: &Store,
        live: Option<&Certificate>,
        aliases: &[String],
        persist: bool,
    ) -> Result<Need> {
        // HAProxy does not tell one chain from another of the same names, but the file does.
        let mut set =
            persist && self.old.as_ref().is_some_and(|old| old.pem.text() != self.bundle.pem.text());
        set |= !live.is_some_and(|live| self.bundle.is(live));
        for alias in aliases {
            set |= !self.bundle.is(&store.show(alias)?);
        }
        Ok(Need { create: live.is_none(), set, enlist: 0 })
    }

    fn plan_entries(&self, listed: &[Listed], summary: &mut Summary) -> Result<()> {
        let Some(list) = self.list.as_ref().filter(|_| self.needs.iter().any(|need| need.enlist > 0)) else {
            return Ok(());
        };
        ensure!(
            !self.name.contains([' ', '\t', '[', '#', '"', '\'', '\\']),
            "a crt-list cannot hold a name with a blank, a quote, `[`, `#` or `\\`: {}",
            self.name
        );
        summary.lists.push(list.name.clone());
        let outdone = listed.first().filter(|first| first.is_in_folder() && self.name < first.name);
        summary.notices.extend(outdone.map(|first| Notice::SortsFirst { before: first.name.clone() }));
        Ok(())
    }

    fn plan_followers(
        &mut self,
        processes: &Processes,
        process: usize,
        aliases: Vec<String>,
        summary: &mut Summary,
    ) -> Result<()> {
        let store = stores(processes)[process];
        let (own, bundles) = ([vec![self.name.clone()], aliases].concat(), store.contents()?.bundles);
        let show = |name: &str| match () {
            () if own.iter().any(|it| it == name) => Ok(self.bundle.leaf.clone()),
            () if bundles.iter().any(|it| it == name) => Ok(Certificate::default()),
            () => store.show(name),
        };
        let new = self.list.as_ref().map(|list| (list.name.as_str(), self.missing(self.needs[process])));
        let mut orders = Orders::read(processes, store, new)?;
        for rival in orders.rivals(&self.name, &show)? {
            if rival.is_earlier && !self.bundle.has_leaf_of(&orders.known[&rival.name]) {
                summary.notices.push(Notice::Shadowed { by: rival.name, names: rival.shared });
            }
        }
        for name in orders.commits(own.clone(), &show)?.into_iter().skip(1) {
            let other = (!own.contains(&name)).then(|| {
                let target = Target { name: name.clone(), host_path: None, persist: true };
                let bundle = Files::read(processes, &target, false).ok().and_then(|files| files.bundle());
                bundle.filter(|bundle| bundle.is(&orders.known[&name])).with_context(|| {
                    format!(
                        "{name} would be served in place of {}, since they share a name, and its own file is \
                         unreadable or not what HAProxy holds. Run a task for it first, or remove it",
                        self.name
                    )
                })
            });
            let other = other.transpose()?;
            self.followers.push((name, other));
        }
        Ok(())
    }

    fn remark(&self, processes: &Processes, summary: &mut Summary) {
        let (new, notices) = (&self.bundle.leaf, &mut summary.notices);
        if let Some(live) = &summary.before {
            let lost = Vec::from_iter(live.names.iter().filter(|it| !cover(&new.names, it)).cloned());
            notices.extend((!lost.is_empty()).then_some(Notice::NamesLost(lost)));
            let has_lost_chain = new.chain.is_empty() && !live.chain.is_empty() && !live.borrows_chain;
            notices.extend(has_lost_chain.then_some(Notice::ChainLost));
            notices.extend((self.list.is_none() && !live.is_used).then_some(Notice::Unused));
        }
        let expired = self.bundle.expired_in_chain(SystemTime::now());
        notices.extend((!expired.is_empty()).then_some(Notice::ExpiredInChain(expired)));
        let is_kept = summary.changes_processes
            && !processes.info(0).is_at_least([2, 4])
            && processes
                .configuration()
                .names_certificate(&["server", "default-server", "server-template"], &self.name);
        notices.extend(is_kept.then_some(Notice::KeptByServers));
    }

    fn missing(&self, need: Need) -> &[Listed] {
        &self.entries[self.entries.len() - need.enlist..]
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
        if need == Need::default() {
            return Ok(());
        }
        if need.create {
            done.create = true;
            store.create(&self.name)?;
        }
        if need.set {
            done.set = true;
            store.install(&self.name, &self.bundle)?;
        }
        if let Some(list) = self.list.as_ref().filter(|_| need.enlist > 0) {
            done.enlist = need.enlist;
            self.missing(need)
                .iter()
                .try_for_each(|entry| store.enlist(&list.name, &self.name, &entry.rest))?;
            let kept = store.list(&list.name)?.iter().filter(|it| it.name == self.name).count();
            ensure!(kept >= self.entries.len(), "HAProxy did not keep {} in {}", self.name, list.name);
        }
        self.follow(store, &self.bundle)
    }

    fn follow(&self, store: &Store, own: &Bundle) -> Result<()> {
        self.followers.iter().try_for_each(|(name, other)| store.install(name, other.as_ref().unwrap_or(own)))
    }

    fn undo(&self, store: &Store, done: Need) -> Result<()> {
        if let Some(list) = self.list.as_ref().filter(|_| done.enlist > 0) {
            let listed = store.list(&list.name)?;
            let mut added =
                listed.iter().filter(|it| it.name == self.name).skip(self.entries.len() - done.enlist);
            added.try_for_each(|entry| store.delist(&list.name, entry))?;
        }
        if done.create && store.contents()?.names.contains(&self.name) {
            store.delete(&self.name)
        } else if done.set && !done.create && self.bundle.is(&store.show(&self.name)?) {
            let old = self.old.as_ref().context("the old certificate is not on disk")?;
            store.install(&self.name, old).and_then(|()| self.follow(store, old))
        } else {
            Ok(())
        }
    }
}

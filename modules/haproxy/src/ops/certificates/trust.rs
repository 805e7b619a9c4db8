//! Replaces a CA file or a CRL file, in every process and on disk.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::bundle::Bundle;
use super::catalog::Catalog;
use super::clients;
use super::files::Part;
use super::order::Orders;
use super::pem::Pem;
use super::store::{DONE, Store, stores};
use super::summary::Summary;
use super::trust_file::{TrustData, TrustFile, changes_safely};
use super::writes::Write;
use super::x509::{Revocations, X509};
use crate::ops::loaded::{Model, Obstacle, Processes, Target};
use crate::{Command, Success};

pub struct Replacement {
    kind: TrustFile,
    name: String,
    pem: Pem,
    /// The file's old content, for a rollback.
    old: Option<Pem>,
    /// Each process that needs it, with each name that it has loaded the file by.
    needs: Vec<(usize, String)>,
    /// A commit reloads the certificates that use the file, in no fixed order. These are committed again afterwards, to
    /// restore the serving order.
    followers: Vec<(String, Bundle)>,
    writes: Vec<Write>,
}

impl Replacement {
    /// Without `given`, the file is the source.
    pub fn decide(
        catalog: &Catalog,
        kind: TrustFile,
        target: &Target,
        given: Option<&Pem>,
        allow_unverified: bool,
        summary: &mut Summary,
    ) -> Result<Self> {
        let (processes, base) =
            (catalog.processes, catalog.processes.configuration().ca_base().unwrap_or_default());
        let mut name = base.join(&target.name);
        let observe = |(process, store): (usize, Store)| {
            ensure!(processes.info(process).is_at_least([2, 5]), unsafe_release(processes, process));
            let loaded = kind.contents(store)?.names;
            let known = base.among(&target.name, &loaded);
            name = known.ok_or(Obstacle::NotLoaded { what: kind.what(), name: name.clone(), loaded })?;
            kind.show(processes, store, &name)
        };
        let found: Result<Vec<TrustData>> = stores(processes).into_iter().enumerate().map(observe).collect();
        let is_configured = || catalog.configured.named(kind.keywords()).any(|it| it == name);
        let found = target.unless_files_suffice(found, is_configured)?;
        let found = found.unwrap_or_default();

        let file = match processes.locate(&name, target.host_path.as_deref()).and_then(Part::read) {
            Err(_) if !target.persist && given.is_some() => None,
            file => Some(file?),
        };
        let pem = match given {
            Some(pem) => pem.clone(),
            None => file.as_ref().expect("the source has been read").require_pem()?,
        };
        ensure!(
            given.is_none_or(|pem| !pem.has_key()),
            "the PEM for {name} has a private key, which does not belong there"
        );
        let wanted = kind.parse(&pem).with_context(|| format!("cannot use the PEM for {name}"))?;
        for other in [TrustFile::Ca, TrustFile::Crl] {
            if catalog.configured.named(other.keywords()).any(|it| it == name) {
                other.parse(&pem).with_context(|| {
                    format!("the configuration has {name} as `{}` too", other.keywords()[0])
                })?;
            }
        }
        let old = file.as_ref().and_then(|file| file.pem.clone());
        let saved = old.as_ref().and_then(|old| kind.parse(old).ok()).unwrap_or_default();
        let is_other_in_file = target.persist && old.as_ref().is_some_and(|old| old.text() != pem.text());
        let (mut needs, mut is_shown) = (Vec::new(), true);
        let place = file.as_ref().filter(|_| target.persist).map(|file| &file.place);
        for (process, store) in stores(processes).into_iter().enumerate().take(found.len()) {
            let mut names = kind.contents(store)?.names;
            names.retain(|it| *it == name || place.is_some_and(|place| processes.leads_to(it, place)));
            for name in names {
                let live = kind.show(processes, store, &name)?;
                is_shown &= live.may_be(&wanted);
                needs.extend((is_other_in_file || !live.is(&wanted)).then_some((process, name)));
            }
        }
        let mut replacement = Replacement { kind, name, pem, old, needs, followers: vec![], writes: vec![] };

        let before = found.first().unwrap_or(&saved);
        if let Some(file) = file.filter(|_| target.persist) {
            ensure!(found.is_empty() || file.place.path.exists(), Obstacle::NoFile(file.place.path));
            ensure!(
                given.is_none() || !file.has_key(),
                "{} has a private key, which would be lost. Move the key to a file of its own first",
                replacement.name
            );
            replacement.writes.extend(file.write(&replacement.pem, Model::Kept)?);
        }
        if !allow_unverified && (!replacement.needs.is_empty() || !replacement.writes.is_empty()) {
            replacement.require_verifiable(catalog, before, &saved)?;
        }
        let planned = replacement.plan_processes(catalog);
        summary.is_loaded = target.unless_files_suffice(planned, || false)?.is_some() && !found.is_empty();
        replacement.needs.retain(|_| summary.is_loaded);
        summary.name = replacement.name.clone();
        summary.contents = Some([before.describe(), wanted.describe()]);
        // HAProxy shows only part of a long CRL file. It is sent again to be safe, but that is not reported as a
        // change.
        let is_likely_there = given.is_some() && !is_other_in_file && is_shown;
        summary.changes_processes = !replacement.needs.is_empty() && !is_likely_there;
        summary.files = replacement.writes.iter().map(|write| write.place.path.clone()).collect();
        Ok(replacement)
    }

    fn require_verifiable(&self, catalog: &Catalog, before: &TrustData, saved: &TrustData) -> Result<()> {
        let certificates = |pem: Option<Pem>| pem.and_then(|pem| X509::all(&pem).ok()).unwrap_or_default();
        let now = SystemTime::now();
        let cause = match self.kind {
            TrustFile::Ca => clients::of_authorities(
                &X509::all(&self.pem)?,
                &before.authorities,
                &certificates(self.old.clone()),
                now,
            ),
            TrustFile::Crl => {
                let read = |name| catalog.processes.locate(name, None).and_then(Part::read).ok()?.pem;
                let names = BTreeSet::from_iter(catalog.configured.named(TrustFile::Ca.keywords()));
                let authorities = Vec::from_iter(names.into_iter().map(read).flat_map(certificates));
                clients::of_crls(
                    &Revocations::all(&self.pem)?,
                    &[&before.crls[..], &saved.crls].concat(),
                    &authorities,
                    now,
                )
            }
        };
        cause.map_or(Ok(()), |cause| Err(Obstacle::Unverified { name: self.name.clone(), cause }.into()))
    }

    fn plan_processes(&mut self, catalog: &Catalog) -> Result<()> {
        let (processes, Some(&(first, _))) = (catalog.processes, self.needs.first()) else { return Ok(()) };
        for (process, name) in &self.needs {
            self.setting(processes, name, &self.pem)?;
            ensure!(changes_safely(&processes.info(*process).version), unsafe_release(processes, *process));
            self.own_transaction(processes, stores(processes)[*process], &self.pem)?;
        }
        let store = stores(processes)[first];
        let (mut orders, show) = (Orders::read(catalog, store, None)?, |name: &str| store.show(name));
        if !processes.info(first).is_at_least([3, 0]) {
            orders.require_named_default(|_| true, &show)?;
        }
        let hidden = orders.hidden(&show)?;
        for name in orders.commits(hidden, &show)? {
            let bundle = orders.follower(catalog, &name, "an earlier certificate")?;
            store.require_no_other_transaction(&name, &bundle)?;
            self.followers.push((name, bundle));
        }
        Ok(())
    }

    fn setting(&self, processes: &Processes, name: &str, pem: &Pem) -> Result<Command> {
        processes.fit(self.kind.command("set").text(name)?, pem.text())
    }

    fn has_loaded(&self, processes: &Processes, store: Store, name: &str, pem: &Pem) -> Result<bool> {
        Ok(self.kind.show(processes, store, name)?.may_be(&self.kind.parse(pem)?))
    }

    /// The name of a transaction that an earlier run of this change has left open. Another's is refused.
    fn own_transaction(&self, processes: &Processes, store: Store, pem: &Pem) -> Result<Option<String>> {
        let Some(open) = self.kind.contents(store)?.transaction else { return Ok(None) };
        ensure!(
            self.needs.iter().any(|(_, name)| *name == open)
                && self.has_loaded(processes, store, &format!("*{open}"), pem)?,
            "HAProxy at {} has an open transaction for {open}, and allows only one. Have its owner commit it, \
             or send `{}`",
            store.client.address(),
            self.kind.command("abort").text(&open)?
        );
        Ok(Some(open))
    }

    /// After an error no transaction of ours is open.
    fn install(&self, processes: &Processes, store: Store, name: &str, pem: &Pem) -> Result<()> {
        let run = |verb, name: &str, success| store.run(self.kind.command(verb).text(name)?, success);
        let abort = |name: &str| run("abort", name, Success::Says(&["Transaction aborted"]));
        if let Some(open) = self.own_transaction(processes, store, pem)? {
            abort(&open)?;
        }
        store.run(self.setting(processes, name, pem)?, Success::Says(&["transaction created"]))?;
        run("commit", name, DONE).inspect_err(|_| drop(abort(name)))?;
        let address = store.client.address();
        ensure!(
            self.has_loaded(processes, store, name, pem)?,
            "HAProxy at {address} did not keep the {name} that was just committed. Run the task again"
        );
        self.followers.iter().try_for_each(|(name, bundle)| store.install(processes, name, bundle))
    }

    pub fn carry_out(&self, processes: &Processes, has_changed: &mut bool) -> Result<()> {
        let needs = || self.needs.iter().map(|(process, name)| (stores(processes)[*process], name));
        let installed = needs().try_for_each(|(store, name)| self.install(processes, store, name, &self.pem));
        let outcome = installed.and_then(|()| Write::all(&self.writes, has_changed));
        for (store, name) in needs().filter(|_| outcome.is_err()) {
            let go_back = |old| match self.has_loaded(processes, store, name, old)? {
                true => Ok(()),
                false => self.install(processes, store, name, old),
            };
            *has_changed |= self.old.as_ref().is_none_or(|old| go_back(old).is_err());
        }
        outcome
    }
}

fn unsafe_release(processes: &Processes, process: usize) -> Obstacle {
    let version = &processes.info(process).version;
    Obstacle::NeedsReload(format!("HAProxy {version} cannot safely change a CA file or a CRL while it runs"))
}

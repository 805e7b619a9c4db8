//! Takes a certificate out of every crt-list and process, and deletes its file.

use anyhow::{Result, bail, ensure};

use super::catalog::Catalog;
use super::files::read_pem;
use super::store::{Store, stores};
use super::summary::Summary;
use super::writes::Write;
use crate::config::TlsFiles;
use crate::config::crt_list::bundle_of;
use crate::ops::loaded::{Model, Place, Processes, Target};
use crate::reply::Listed;

pub struct Removal {
    name: String,
    /// For each process: its entries with their lists, if it has the certificate.
    entries: Vec<Option<Vec<(String, Listed)>>>,
    writes: Vec<Write>,
    file: Option<Place>,
}

impl Removal {
    pub fn decide(catalog: &Catalog, target: &Target, summary: &mut Summary) -> Result<Self> {
        let (processes, name) = (catalog.processes, &target.name);
        let stores = stores(processes);
        ensure!(
            !is_configured(catalog, target),
            "HAProxy's configuration names {name} itself, and could not be loaded without it. Remove it there first"
        );
        let mut entries = Vec::new();
        for (process, store) in stores.iter().enumerate() {
            let is_loaded = store.contents()?.names.contains(name);
            if is_loaded && summary.before.is_none() {
                summary.before = Some(store.show(name)?);
            }
            // Later versions refuse this themselves.
            let guards_default = !processes.info(process).is_at_least([2, 4]);
            entries.push(is_loaded.then(|| entries_of(store, name, guards_default)).transpose()?);
        }
        summary.is_loaded = !stores.is_empty();
        summary.changes_processes = summary.before.is_some();
        summary.lists = entries.iter().flatten().take(1).flatten().map(|(list, _)| list.clone()).collect();
        summary.lists.dedup();
        let mut removal = Removal { name: name.clone(), entries, writes: Vec::new(), file: None };
        if target.persist {
            removal.find_files(catalog, target, summary)?;
        }
        Ok(removal)
    }

    /// Looks into every list's file, since a killed task may have changed only the processes.
    fn find_files(&mut self, catalog: &Catalog, target: &Target, summary: &mut Summary) -> Result<()> {
        let (processes, store) = (catalog.processes, stores(catalog.processes).into_iter().next());
        let loaded_lists = store.map(|store| store.lists()).transpose()?.unwrap_or_default();
        for list in &catalog.lists {
            if let Some(store) = store.filter(|_| loaded_lists.contains(&list.name))
                && store.list(&list.name)?.iter().any(Listed::is_in_folder)
            {
                continue;
            }
            let place = list.locate(processes)?;
            if place.path.is_dir() {
                continue;
            }
            let (base, lines) = (catalog.base, place.read_existing()?);
            ensure!(
                bundle_of(&self.name).is_none_or(|bundle| base.rests(&lines, bundle).is_empty()),
                "{} names {} as part of a bundle. Change that line, and reload",
                place.path.display(),
                self.name
            );
            if let Some(content) = base.without(&lines, &self.name) {
                summary.files.push(place.path.clone());
                self.writes.push(Write::new(&place, content, Model::Kept)?);
            }
        }
        let place = catalog.locate(target)?;
        let Some(pem) = read_pem(&place)? else { return Ok(()) };
        ensure!(pem?.text().contains("CERTIFICATE-----"), "{} is not a certificate", place.path.display());
        let mut others = store.map(|store| store.contents()).transpose()?.unwrap_or_default().names;
        others.extend(catalog.listed.iter().cloned());
        if let Some(other) = others.iter().find(|other| **other != self.name && needs(catalog, other, &place))
        {
            bail!("HAProxy has loaded the file of {} as {other} too. Stop using that name first", self.name);
        }
        place.require_replaceable()?;
        summary.files.push(place.entry.clone());
        self.file = Some(place);
        Ok(())
    }

    pub fn carry_out(&self, processes: &Processes, has_changed: &mut bool) -> Result<()> {
        for (store, entries) in stores(processes).iter().zip(&self.entries) {
            let Some(entries) = entries else { continue };
            let mut delisted = Vec::new();
            let deleted = entries
                .iter()
                .try_for_each(|pair| store.delist(&pair.0, &pair.1).map(|()| delisted.push(pair)))
                .and_then(|()| store.delete(&self.name));
            if deleted.is_err() {
                for (list, entry) in delisted {
                    *has_changed |= store.enlist(list, &entry.name, &entry.rest).is_err();
                }
                return deleted;
            }
            *has_changed = true;
            ensure!(
                !store.contents()?.names.contains(&self.name),
                "HAProxy still has {} after deleting it, so its files were kept. Run the task again",
                self.name
            );
        }
        Write::all(&self.writes, has_changed)?;
        self.file.as_ref().map_or(Ok(()), |file| file.remove().map(|()| *has_changed = true))
    }
}

/// Whether the certificate of this name would be lost with the file.
fn needs(catalog: &Catalog, name: &str, file: &Place) -> bool {
    catalog.processes.locate(&catalog.sources(name).crt, None).is_ok_and(|its| its.goes_with(file))
}

/// By any spelling, and also as a CA file.
fn is_configured(catalog: &Catalog, target: &Target) -> bool {
    let (name, place) = (target.name.as_str(), catalog.locate(target).ok());
    let keywords = ["crt", "default-crt", "ca-file", "ca-verify-file", "ca-sign-file"];
    let stored = catalog.configured.sources.iter().map(|it| it.name.as_str());
    catalog.configured.named(&keywords).chain(stored).any(|named| {
        [Some(name), bundle_of(name)].contains(&Some(named))
            || TlsFiles::may_be(named, name)
            || place.as_ref().is_some_and(|place| needs(catalog, named, place))
    })
}

fn entries_of(store: &Store, name: &str, guards_default: bool) -> Result<Vec<(String, Listed)>> {
    let mut found = Vec::new();
    for list in store.lists()? {
        let entries = store.list(&list)?;
        ensure!(
            !guards_default || entries.first().is_none_or(|first| first.name != name),
            "{name} is the first of {list}, and so its default certificate. Only a reload can change that"
        );
        found.extend(entries.into_iter().filter(|it| it.name == name).map(|entry| (list.clone(), entry)));
    }
    Ok(found)
}

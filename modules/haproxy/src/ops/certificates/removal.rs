//! Takes a certificate out of every crt-list and process, and deletes its file.

use anyhow::{Result, bail, ensure};

use super::Summary;
use super::files::{List, Write, base, read_pem};
use super::store::{Store, stores};
use crate::config::crt_list::bundle_of;
use crate::ops::loaded::{Place, Processes, Target};
use crate::reply::Listed;

pub struct Removal {
    name: String,
    /// For each process: its entries with their lists, if it has the certificate.
    entries: Vec<Option<Vec<(String, Listed)>>>,
    writes: Vec<Write>,
    file: Option<Place>,
}

impl Removal {
    pub fn decide(
        processes: &Processes,
        target: &Target,
        given: Option<List>,
        summary: &mut Summary,
    ) -> Result<Self> {
        let (name, stores) = (&target.name, stores(processes));
        ensure!(
            !bundle_of(name)
                .into_iter()
                .chain([name.as_str()])
                .any(|it| processes.configuration().names_certificate(&[], it)),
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
        summary.changes_processes = summary.before.is_some();
        summary.lists = entries.iter().flatten().take(1).flatten().map(|(list, _)| list.clone()).collect();
        summary.lists.dedup();
        let mut removal = Removal { name: name.clone(), entries, writes: Vec::new(), file: None };
        if target.persist {
            removal.find_files(processes, target, given, summary)?;
        }
        Ok(removal)
    }

    /// Looks into every list's file, since a killed task may have changed only the processes.
    fn find_files(
        &mut self,
        processes: &Processes,
        target: &Target,
        given: Option<List>,
        summary: &mut Summary,
    ) -> Result<()> {
        let store = stores(processes)[0];
        for name in store.lists()? {
            let host_path = given.as_ref().filter(|it| it.name == name).and_then(|it| it.host_path.clone());
            if store.list(&name)?.iter().any(Listed::is_in_folder) {
                continue;
            }
            let place = List { name, host_path }.locate(processes)?;
            if place.path.is_dir() {
                continue;
            }
            let (base, lines) = (base(processes), place.read_existing()?);
            ensure!(
                bundle_of(&self.name).is_none_or(|bundle| base.rests(&lines, bundle).is_empty()),
                "{} names {} as part of a bundle. Change that line, and reload",
                place.path.display(),
                self.name
            );
            if let Some(content) = base.without(&lines, &self.name) {
                summary.files.push(place.path.clone());
                self.writes.push(Write::new(place, content)?);
            }
        }
        let place = processes.locate(&self.name, target.host_path.as_deref())?;
        let Some(pem) = read_pem(&place)? else { return Ok(()) };
        ensure!(pem?.text().contains("CERTIFICATE-----"), "{} is not a certificate", place.path.display());
        if !place.is_link()
            && let Some(other) = processes.aliases(&self.name, &place, &store.contents()?.names).first()
        {
            bail!("HAProxy has loaded the file of {} as {other}", self.name);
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
            ensure!(!store.contents()?.names.contains(&self.name), "HAProxy still holds {}", self.name);
        }
        for write in &self.writes {
            write.run()?;
            *has_changed = true;
        }
        self.file.as_ref().map_or(Ok(()), |file| file.remove().map(|()| *has_changed = true))
    }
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

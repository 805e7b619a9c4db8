//! A step's entries in the record, between the moments when it has the record locked.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};

use crate::record::{Entry, Key, Record};

/// Detects another run's changes: the module outlives a killed playbook, and must not touch the rerun's servers.
pub struct Claim<'a> {
    folder: &'a Path,
    /// As this step last wrote them.
    entries: HashMap<Key, Entry>,
}

impl<'a> Claim<'a> {
    pub fn new<'e>(folder: &'a Path, entries: impl Iterator<Item = &'e Entry>) -> Self {
        Claim { folder, entries: entries.map(|entry| (entry.key.clone(), entry.clone())).collect() }
    }

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// Fails if another rollout has written one of the entries. One that is gone was restored by
    /// another putting back, which is no conflict.
    pub fn reopen(&self) -> Result<Record> {
        let record = Record::open(self.folder)?;
        match record.entries.iter().find(|now| self.entries.get(&now.key).is_some_and(|ours| ours != *now)) {
            Some(entry) => bail!("another rollout has taken {} out meanwhile", entry.key),
            None => Ok(record),
        }
    }

    /// Edits the step's entries, and forgets those that `keep` refuses. Gives the whole record.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Entry) -> bool) -> Result<Vec<Entry>> {
        let mut record = self.reopen()?;
        let mut entries = record.entries.clone();
        entries.retain_mut(|entry| !self.entries.contains_key(&entry.key) || keep(entry));
        record.replace(entries.clone())?;
        for entry in &entries {
            self.entries.entry(entry.key.clone()).and_modify(|ours| ours.clone_from(entry));
        }
        Ok(entries)
    }

    pub fn edit(&mut self, mut change: impl FnMut(&mut Entry)) -> Result<()> {
        let keep = |entry: &mut Entry| {
            change(entry);
            true
        };
        self.retain(keep).map(drop)
    }
}

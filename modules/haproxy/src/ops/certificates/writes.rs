//! Files that change together.

use anyhow::Result;

use crate::ops::loaded::{Model, Place};

pub struct Write {
    pub place: Place,
    content: Vec<u8>,
    model: Model,
    old: Option<Vec<u8>>,
}

impl Write {
    pub fn new(place: &Place, content: impl Into<Vec<u8>>, model: Model) -> Result<Self> {
        place.require_replaceable()?;
        Ok(Write { old: place.read()?, place: place.clone(), content: content.into(), model })
    }

    /// If one fails, the earlier ones get their old content back, since a key and a certificate only load as a pair.
    pub fn all(writes: &[Write], has_changed: &mut bool) -> Result<()> {
        for (done, write) in writes.iter().enumerate() {
            if let Err(error) = write.place.write(&write.content, &write.model) {
                writes[..done].iter().rev().for_each(|write| *has_changed |= write.undo().is_err());
                return Err(error);
            }
        }
        *has_changed |= !writes.is_empty();
        Ok(())
    }

    fn undo(&self) -> Result<()> {
        self.old.as_ref().map_or_else(|| self.place.remove(), |old| self.place.write(old, &Model::Kept))
    }
}

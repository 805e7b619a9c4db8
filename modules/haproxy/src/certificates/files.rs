//! The files of a certificate that is to be present: what they hold, and what must be written.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{List, Pem, base};
use crate::loaded::{Obstacle, Place, Processes, Target};
use crate::reply::Listed;

/// What HAProxy passes over in a folder.
const UNLOADED_ENDINGS: [&str; 4] = ["key", "issuer", "ocsp", "sctl"];

pub struct Files {
    pub place: Place,
    exists: bool,
    /// `None` if it is not PEM.
    pem: Option<Pem>,
    /// The file beside it that HAProxy takes the key from, where it has none itself.
    key: Option<(Place, Pem)>,
}

pub struct Write {
    pub place: Place,
    content: Vec<u8>,
    /// Whose owner and mode it gets.
    model: PathBuf,
}

impl Write {
    pub fn new(place: Place, content: Vec<u8>) -> Result<Self> {
        place.require_replaceable()?;
        Ok(Write { model: place.path.clone(), place, content })
    }

    pub fn run(&self) -> Result<()> {
        self.place.write(&self.content, &self.model)
    }
}

pub fn read_pem(place: &Place) -> Result<Option<Result<Pem>>> {
    let pem = place.read()?.map(|bytes| Pem::new(&String::from_utf8_lossy(&bytes)));
    Ok(pem.map(|pem| pem.with_context(|| format!("cannot use {}", place.path.display()))))
}

/// Where HAProxy looks for the key of a file that has none.
fn key_name(processes: &Processes, name: &str) -> String {
    let cuts_ending = processes.directives().any(|words| words.first() == Some(&"ssl-load-extra-del-ext"));
    let stem = name.strip_suffix(".crt").filter(|_| cuts_ending).unwrap_or(name);
    format!("{stem}.key")
}

/// Whether a `crt-store` gives it a key file by any name. That key is loaded over the PEM's own.
fn has_key_in_store(processes: &Processes, name: &str) -> bool {
    let is_it = |word: &&str| Path::new(word).file_name() == Path::new(name).file_name();
    processes
        .directives()
        .any(|words| words.first() == Some(&"load") && words.contains(&"key") && words.iter().any(is_it))
}

impl Files {
    /// Without `is_replaced`, the file is the source and must be whole.
    pub fn read(processes: &Processes, target: &Target, is_replaced: bool) -> Result<Self> {
        ensure!(
            !has_key_in_store(processes, &target.name),
            "a crt-store gives {} a key file of its own, and a reload would mix the two. Put the key into the PEM, \
             and drop `key` from its `load` line",
            target.name
        );
        let place = processes.locate(&target.name, target.host_path.as_deref())?;
        let found = read_pem(&place)?;
        let exists = found.is_some();
        let pem = match is_replaced {
            true => found.and_then(Result::ok),
            false => Some(found.ok_or_else(|| Obstacle::NoFile(place.path.clone()))??),
        };
        let mut key = None;
        if !pem.as_ref().is_some_and(Pem::has_key) {
            let name = key_name(processes, &target.name);
            let beside = target.host_path.as_ref().map(|it| key_name(processes, &it.to_string_lossy()));
            let place = processes.locate(&name, beside.as_ref().map(Path::new))?;
            key = read_pem(&place)?.and_then(Result::ok).map(|pem| (place, pem));
        }
        Ok(Files { place, exists, pem, key })
    }

    /// With the key from beside it, if it has none.
    pub fn completed(&self, pem: &Pem) -> Pem {
        self.key.as_ref().filter(|_| !pem.has_key()).map_or(pem.clone(), |(_, key)| pem.joined(key))
    }

    pub fn pem(&self) -> Option<&Pem> {
        self.pem.as_ref()
    }

    /// The certificate before the list that names it. `list` comes with its entries.
    pub fn writes(
        self,
        processes: &Processes,
        name: &str,
        wanted: &Pem,
        list: Option<(&List, &[Listed])>,
    ) -> Result<Vec<Write>> {
        let (mut writes, path) = (Vec::new(), self.place.path.clone());
        if !self.pem.as_ref().is_some_and(|pem| pem.was_tidy && pem.text() == wanted.text()) {
            let model = match (&self.key, list) {
                // A certificate alone is often readable by all.
                (Some((key, _)), _) if wanted.has_key() || !self.exists => key.path.clone(),
                _ if self.exists => path.clone(),
                (_, Some((_, entries))) => sibling(processes, &path, entries)?,
                (_, None) => return Err(Obstacle::NoFile(path).into()),
            };
            writes.push(Write { model, ..Write::new(self.place, wanted.text().into())? });
        }
        let Some((list, _)) = list else { return Ok(writes) };
        let place = list.locate(processes)?;
        if place.path.is_dir() {
            let is_loaded = Path::new(name).parent() == Some(Path::new(&list.name))
                && Path::new(name)
                    .extension()
                    .is_none_or(|it| !UNLOADED_ENDINGS.iter().any(|ending| it == *ending))
                && !name.rsplit('/').next().is_some_and(|file| file.starts_with('.'));
            ensure!(is_loaded, "a reload would not load {name} from the folder {}", list.name);
        } else if let Some(content) = base(processes).with(&place.read_existing()?, name) {
            writes.push(Write::new(place, content)?);
        }
        Ok(writes)
    }
}

/// A file of the list that holds a key. HAProxy can read that, and others who should not cannot.
fn sibling(processes: &Processes, path: &Path, entries: &[Listed]) -> Result<PathBuf> {
    for name in entries.iter().flat_map(|it| [it.name.clone(), key_name(processes, &it.name)]) {
        let beside = Path::new(&name).file_name().map(|file| path.with_file_name(file));
        let place = processes.locate(&name, None).or_else(|_| processes.locate(&name, beside.as_deref()));
        if let Ok(place) = place
            && read_pem(&place).is_ok_and(|pem| pem.is_some_and(|pem| pem.is_ok_and(|pem| pem.has_key())))
        {
            return Ok(place.path);
        }
    }
    bail!(
        "no other certificate of the crt-list shows which owner and mode {} needs. Create it first",
        path.display()
    )
}

//! The files of a certificate that is to be present: what they hold, and what must be written.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Bundle, Pem};
use crate::config::crt_list::{self, Base};
use crate::ops::loaded::{Obstacle, Place, Processes, Target};
use crate::reply::Listed;

/// What HAProxy passes over in a folder.
const UNLOADED_ENDINGS: [&str; 4] = ["key", "issuer", "ocsp", "sctl"];

/// A crt-list by HAProxy's name for it.
pub struct List {
    pub name: String,
    pub host_path: Option<PathBuf>,
}

impl List {
    pub fn locate(&self, processes: &Processes) -> Result<Place> {
        processes.locate(&self.name, self.host_path.as_deref())
    }
}

/// With a `crt-base` that is unknown, only full names are found.
pub fn base(processes: &Processes) -> Base<'_> {
    processes.configuration().crt_base().unwrap_or(Base(None))
}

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

fn extra(processes: &Processes, target: &Target, ending: &str) -> Result<Place> {
    let beside = target
        .host_path
        .as_ref()
        .map(|it| processes.configuration().extra_file(&it.to_string_lossy(), ending));
    processes
        .locate(&processes.configuration().extra_file(&target.name, ending), beside.as_ref().map(Path::new))
}

/// The file of a certificate's OCSP response, if it has one. Refuses an issuer beside it that would fail a reload.
pub fn ocsp_response(processes: &Processes, target: &Target, bundle: &Bundle) -> Result<Option<PathBuf>> {
    let (response, issuer) = (extra(processes, target, "ocsp")?.path, extra(processes, target, "issuer")?);
    if !response.exists() {
        return Ok(None);
    }
    ensure!(
        read_pem(&issuer)?.is_none_or(|pem| pem.is_ok_and(|pem| bundle.is_issued_by(&pem))),
        "{} is not the issuer of this certificate, so a reload would fail. Replace or remove it first",
        issuer.path.display()
    );
    Ok(Some(response))
}

impl Files {
    /// Without `is_replaced`, the file is the source and must be whole.
    pub fn read(processes: &Processes, target: &Target, is_replaced: bool) -> Result<Self> {
        ensure!(
            !processes.configuration().has_key_in_store(&target.name),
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
            let place = extra(processes, target, "key")?;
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

    /// What a reload would load, if that is whole.
    pub fn bundle(&self) -> Option<Bundle> {
        Bundle::parse(self.completed(self.pem()?)).ok()
    }

    /// `None` if the file is as it should be. `entries` are those of its list.
    pub fn write(
        self,
        processes: &Processes,
        wanted: &Pem,
        entries: Option<&[Listed]>,
    ) -> Result<Option<Write>> {
        if self.pem.as_ref().is_some_and(|pem| pem.was_tidy && pem.text() == wanted.text()) {
            return Ok(None);
        }
        let path = self.place.path.clone();
        let model = match (&self.key, entries) {
            // A certificate alone is often readable by all.
            (Some((key, _)), _) if wanted.has_key() || !self.exists => key.path.clone(),
            _ if self.exists => path,
            (_, Some(entries)) => sibling(processes, &path, entries)?,
            (_, None) => return Err(Obstacle::NoFile(path).into()),
        };
        Ok(Some(Write { model, ..Write::new(self.place, wanted.text().into())? }))
    }
}

/// The entries that a reload would give the certificate in this list, after the write if there is one.
pub fn enlisting(processes: &Processes, list: &List, name: &str) -> Result<(Vec<Listed>, Option<Write>)> {
    let (place, plain) = (list.locate(processes)?, vec![Listed::new(name, "")]);
    if place.path.is_dir() {
        let is_loaded = Path::new(name).parent() == Some(Path::new(&list.name))
            && Path::new(name)
                .extension()
                .is_none_or(|it| !UNLOADED_ENDINGS.iter().any(|ending| it == *ending))
            && !name.rsplit('/').next().is_some_and(|file| file.starts_with('.'));
        ensure!(is_loaded, "a reload would not load {name} from the folder {}", list.name);
        return Ok((plain, None));
    }
    let (base, lines) = (base(processes), place.read_existing()?);
    let mut rests = base.rests(&lines, name);
    rests.extend(crt_list::bundle_of(name).into_iter().flat_map(|bundle| base.rests(&lines, bundle)));
    Ok(match rests.is_empty() {
        true => (plain, Some(Write::new(place, crt_list::appended(&lines, name))?)),
        false => (rests.iter().map(|rest| Listed::new(name, rest)).collect(), None),
    })
}

/// A file of the list that holds a key. HAProxy can read that, and others who should not cannot.
fn sibling(processes: &Processes, path: &Path, entries: &[Listed]) -> Result<PathBuf> {
    for name in
        entries.iter().flat_map(|it| [it.name.clone(), processes.configuration().extra_file(&it.name, "key")])
    {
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

//! The files of a certificate that is to be present: what they contain, and what must be written.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::bundle::Bundle;
use super::catalog::{Catalog, List, is_loaded_from_folder};
use super::pem::Pem;
use super::writes::Write;
use super::x509::X509;
use crate::config::crt_list;
use crate::ops::loaded::{Model, Obstacle, Place, Target};
use crate::reply::Listed;

/// A file, with its content if that is PEM.
pub struct Part {
    pub place: Place,
    pub pem: Option<Pem>,
}

pub struct Files {
    pub crt: Part,
    /// Where HAProxy takes the key from, if not from `crt`.
    pub key: Option<Part>,
    /// The file of its OCSP response, with that response.
    pub response: Option<(Place, Vec<u8>)>,
    issuer: Option<Part>,
}

pub fn read_pem(place: &Place) -> Result<Option<Result<Pem>>> {
    let pem = place.read()?.map(|bytes| Pem::new(&String::from_utf8_lossy(&bytes)));
    Ok(pem.map(|pem| pem.with_context(|| format!("cannot use {}", place.path.display()))))
}

impl Part {
    pub fn read(place: Place) -> Result<Self> {
        Ok(Part { pem: read_pem(&place)?.and_then(Result::ok), place })
    }

    /// Fails unless the file exists and is PEM.
    pub fn require_pem(&self) -> Result<Pem> {
        read_pem(&self.place)?.ok_or_else(|| Obstacle::NoFile(self.place.path.clone()))?
    }

    pub fn has_key(&self) -> bool {
        self.pem.as_ref().is_some_and(Pem::has_key)
    }

    /// `None` if the file is as it should be.
    pub fn write(&self, wanted: &Pem, model: Model) -> Result<Option<Write>> {
        let stays = self.pem.as_ref().is_some_and(|pem| pem.is_saved_form_of(wanted));
        (!stays).then(|| Write::new(&self.place, wanted.text(), model)).transpose()
    }
}

impl Files {
    /// `shown_key` is the key file that HAProxy itself names, for when the line that does cannot be read.
    pub fn read(catalog: &Catalog, target: &Target, shown_key: Option<&str>) -> Result<Self> {
        let (processes, sources) = (catalog.processes, catalog.sources(&target.name));
        let locate = |name: &str| {
            let is_beside = Path::new(name).parent() == Path::new(&sources.crt).parent();
            let beside = target.host_path.as_ref().filter(|_| is_beside).zip(Path::new(name).file_name());
            processes.locate(name, beside.map(|(own, file)| own.with_file_name(file)).as_deref())
        };
        let extra = |named: Option<&str>, ending| -> Result<Option<Place>> {
            let unnamed = processes
                .configuration()
                .extra_file(&sources.crt, ending)
                .filter(|_| sources.has_files_beside);
            match named {
                Some(name) => locate(name).map(Some),
                None => {
                    Ok(unnamed.map(|name| locate(&name)).transpose()?.filter(|place| place.path.exists()))
                }
            }
        };
        let crt = Part::read(catalog.locate(target)?)?;
        let named_key = sources.key.as_deref().or(shown_key);
        let key = if named_key.is_none() && crt.has_key() { None } else { extra(named_key, "key")? };
        let key = key.filter(|key| !key.changes_with(&crt.place)).map(Part::read).transpose()?;
        let response = extra(sources.ocsp.as_deref(), "ocsp")?;
        let response = response.map(|place| place.read_existing().map(|bytes| (place, bytes))).transpose()?;
        let issuer = extra(sources.issuer.as_deref(), "issuer")?.map(Part::read).transpose()?;
        Ok(Files { crt, key, response, issuer })
    }

    /// With the key from its own file, where there is one.
    pub fn completed(&self, pem: &Pem) -> Pem {
        match self.key.as_ref().and_then(|key| key.pem.as_ref()) {
            Some(key) => pem.without_keys().joined(&key.keys()),
            None => pem.clone(),
        }
    }

    /// What a reload would load, if that is whole.
    pub fn bundle(&self) -> Option<Bundle> {
        let mut bundle = Bundle::parse(self.completed(self.crt.pem.as_ref()?)).ok()?;
        self.staple(&mut bundle, true).ok()?;
        Some(bundle)
    }

    /// Adds the OCSP response on disk to the bundle, as a reload would, even if it is for another certificate. HAProxy
    /// does not staple that, but accepts a later `set ssl ocsp-response` only if it has some response.
    pub fn staple(&self, bundle: &mut Bundle, may_borrow_chain: bool) -> Result<()> {
        let Some((place, response)) = &self.response else { return Ok(()) };
        if let Some(Part { place, pem }) = &self.issuer {
            let is_issuer = |pem: &&Pem| {
                X509::all(pem).is_ok_and(|all| all.iter().take(1).any(|it| it.has_issued(&bundle.leaf)))
            };
            let Some(pem) = pem.as_ref().filter(is_issuer) else {
                bail!(
                    "{} is not the issuer of this certificate, so a reload would fail. Replace or remove it first",
                    place.path.display()
                )
            };
            bundle.extras.push(("issuer", pem.text().into()));
        }
        ensure!(
            self.issuer.is_some() || bundle.signers().next().is_some() || may_borrow_chain,
            "with {}, a reload would fail unless the chain has the certificate's issuer. Add that, or remove the file",
            place.path.display()
        );
        // A payload cannot be empty, as a file that awaits its first response is.
        bundle
            .extras
            .push(("ocsp", BASE64_STANDARD.encode(if response.is_empty() { &[0][..] } else { response })));
        Ok(())
    }

    /// `pem` is as it was given, and `bundle` has its key in any case. `model` is for a file that is new.
    /// `is_key_read` says that HAProxy takes the key from the certificate's own file under another name.
    pub fn writes(
        &self,
        catalog: &Catalog,
        pem: &Pem,
        bundle: &Bundle,
        is_key_read: bool,
        model: &dyn Fn() -> Result<Model>,
    ) -> Result<Vec<Write>> {
        let (crt, keys) = (&self.crt, bundle.pem.keys());
        let model = |part: &Part| match (part.place.path.exists(), &self.key) {
            (true, _) => Ok(Model::Kept),
            (false, Some(key)) if key.place.path.exists() => Ok(Model::Like(key.place.path.clone())),
            (false, _) => model(),
        };
        let key_file = self.key.as_ref().unwrap_or(crt);
        let is_key_new = !key_file.pem.as_ref().is_some_and(|old| old.keys().is_saved_form_of(&keys));
        if is_key_new && let Some(other) = catalog.other_user_of(&key_file.place, &crt.place)? {
            bail!(
                "{other} has its key in {} too, and would not load with a new one. Give each a key file of its own",
                key_file.place.path.display()
            );
        }
        // A certificate alone is often readable by all, and so is a file that `touch` has made.
        if !key_file.has_key() && key_file.place.path.exists() && !key_file.place.is_private() {
            let path = key_file.place.path.display();
            ensure!(
                key_file.pem.is_some() && self.key.is_none(),
                "{path} has no key and others can read it. Let only HAProxy read the file, or remove it"
            );
            bail!(
                "{path} has no key and others can read it, and no line that this task can read names its key file. \
                 Run it on HAProxy's host with become, or let only HAProxy read the file"
            );
        }
        let Some(key) = &self.key else { return Ok(Vec::from_iter(crt.write(pem, model(crt)?)?)) };
        let mut writes = Vec::new();
        if is_key_new {
            writes.push(Write::new(&key.place, keys.text(), model(key)?)?);
        }
        let keeps_key = crt.has_key() && (is_key_read || crt.place.is_private());
        let wanted = if keeps_key { bundle.pem.clone() } else { pem.without_keys() };
        writes.extend(crt.write(&wanted, model(crt)?)?);
        Ok(writes)
    }
}

/// The entries that a reload would give the certificate in this list, after the write if there is one.
pub fn enlisting(catalog: &Catalog, list: &List, name: &str) -> Result<(Vec<Listed>, Option<Write>)> {
    let (place, plain) = (list.locate(catalog.processes)?, vec![Listed::new(name, "")]);
    if place.path.is_dir() {
        ensure!(
            is_loaded_from_folder(name, &list.name),
            "a reload would not load {name} from the folder {}",
            list.name
        );
        return Ok((plain, None));
    }
    let (base, lines) = (catalog.base, place.read_existing()?);
    let mut rests = base.rests(&lines, name);
    rests.extend(crt_list::bundle_of(name).into_iter().flat_map(|bundle| base.rests(&lines, bundle)));
    Ok(match rests.is_empty() {
        true => (plain, Some(Write::new(&place, crt_list::appended(&lines, name), Model::Kept)?)),
        false => (rests.iter().map(|rest| Listed::new(name, rest)).collect(), None),
    })
}

/// A file of the list that contains a key. Its owner and mode are known to suit HAProxy and a private key.
pub fn sibling(catalog: &Catalog, path: &Path, entries: &[Listed]) -> Result<Model> {
    for Listed { name, .. } in entries {
        let target = |host_path| Target { name: name.clone(), host_path, ..Target::default() };
        let beside = Path::new(name).file_name().map(|file| path.with_file_name(file));
        let files = Files::read(catalog, &target(None), None)
            .or_else(|_| Files::read(catalog, &target(beside), None));
        if let Some(part) = files.ok().map(|files| files.key.unwrap_or(files.crt)).filter(Part::has_key) {
            return Ok(Model::Like(part.place.path));
        }
    }
    bail!(
        "no other certificate of the crt-list shows which owner and mode {} needs. Create it first",
        path.display()
    )
}

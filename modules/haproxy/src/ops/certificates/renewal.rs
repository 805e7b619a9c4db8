//! Makes a whole certificate of what is given and what is on disk, and checks that it is no worse than the old one.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::bundle::{Bundle, has_expired};
use super::clients;
use super::files::Files;
use super::pem::Pem;
use super::summary::Notice;
use super::x509::X509;
use crate::ops::loaded::Obstacle;
use crate::reply::Certificate;

/// Of Debian, Red Hat, SUSE and Alpine.
const TRUST_STORES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_TRUST_STORE_BYTES: usize = 16 << 20;

pub struct Renewal {
    /// As it was given, with any chain that is kept.
    pub pem: Pem,
    pub bundle: Bundle,
    /// What the files held, to go back to.
    pub old: Option<Bundle>,
}

impl Renewal {
    /// Without `given`, the files are the source.
    pub fn new(
        name: &str,
        given: Option<&Pem>,
        files: Option<&Files>,
        live: Option<&Certificate>,
    ) -> Result<Self> {
        let mut pem = match given {
            Some(pem) => pem.clone(),
            None => files.expect("the source has been read").crt.require_pem()?,
        };
        let parse = |pem: &Pem| {
            let key_file = files.filter(|_| given.is_none() || !pem.has_key());
            Bundle::parse(key_file.map_or(pem.clone(), |files| files.completed(pem)))
                .and_then(|bundle| bundle.require_valid_at(SystemTime::now()).map(|()| bundle))
                .with_context(|| format!("cannot use the PEM for {name}"))
        };
        let mut bundle = parse(&pem)?;
        if let Some(saved) =
            files.and_then(|files| files.crt.pem.as_ref()).filter(|_| bundle.chain.is_empty())
        {
            let with_old_chain = pem.joined(&saved.chain());
            if let Some(whole) = parse(&with_old_chain).ok().filter(|it| it.signers().next().is_some()) {
                (pem, bundle) = (with_old_chain, whole);
            }
        }
        if let Some(files) = files {
            files.staple(&mut bundle, live.is_some_and(|live| live.borrows_chain))?;
        }
        Ok(Renewal { pem, bundle, old: files.and_then(Files::bundle) })
    }

    pub fn require_verifiable(
        &self,
        name: &str,
        files: Option<&Files>,
        live: Option<&Certificate>,
    ) -> Result<()> {
        if live.is_some_and(|live| self.bundle.is(live)) {
            return Ok(());
        }
        // Of some keys HAProxy shows too little, and then the file tells more.
        let saved = self
            .old
            .as_ref()
            .filter(|old| live.is_none_or(|live| !live.is_shown_whole() && old.leaf.is(live)));
        let saved = saved.map(Bundle::shown);
        let cause =
            clients::of_certificate(&self.bundle, saved.as_ref().or(live), public_roots, SystemTime::now());
        let unstapled = self.stale_response(files).filter(|_| clients::must_staple(&self.bundle.leaf));
        let cause = cause
            .or(unstapled.map(|path| format!("it must be stapled, and {} is not for it", path.display())));
        ensure!(
            cause.is_none(),
            Obstacle::Unverified { name: name.into(), cause: cause.unwrap_or_default() }
        );
        Ok(())
    }

    fn stale_response(&self, files: Option<&Files>) -> Option<PathBuf> {
        let (place, response) = files?.response.as_ref()?;
        (!self.bundle.leaf.is_subject_of(response)).then(|| place.path.clone())
    }

    pub fn notices(&self, files: Option<&Files>) -> impl Iterator<Item = Notice> {
        // Some chains have such a one on purpose, for old clients.
        let expired = self.bundle.chain.iter().filter(|it| has_expired(it.shown.expires, SystemTime::now()));
        let expired = Vec::from_iter(expired.map(|it| it.shown.subject.clone()));
        let expired = (!expired.is_empty()).then_some(Notice::ExpiredInChain(expired));
        self.stale_response(files).map(Notice::OldResponse).into_iter().chain(expired)
    }
}

/// The roots that this host trusts. As for OpenSSL, `SSL_CERT_FILE` names others.
fn public_roots() -> Vec<X509> {
    let given = std::env::var("SSL_CERT_FILE").ok();
    let mut stores = given.as_deref().into_iter().chain(TRUST_STORES);
    let text = stores.find_map(|path| sluice_sys::file::read(path.as_ref(), MAX_TRUST_STORE_BYTES).ok()?);
    let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
    // One that does not parse must not hide the others.
    let roots = text
        .split_inclusive("-----END CERTIFICATE-----")
        .filter_map(|block| X509::all(&Pem::new(block).ok()?).ok());
    roots.flatten().collect()
}

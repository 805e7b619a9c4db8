//! Makes a whole certificate of what is given and what is on disk, and checks that it is no worse than the old one.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use x509_cert::der::DateTime;

use super::bundle::{Bundle, has_expired};
use super::clients;
use super::files::Files;
use super::ocsp;
use super::pem::Pem;
use super::summary::Notice;
use crate::config::Configuration;
use crate::ops::loaded::Obstacle;
use crate::reply::Certificate;

pub struct Renewal {
    /// As it was given, with any chain and DH parameters that are kept.
    pub pem: Pem,
    pub bundle: Bundle,
    /// The bundle that was on disk, for a rollback.
    pub old: Option<Bundle>,
    /// The date of the OCSP response on disk, if HAProxy would staple it.
    pub response_date: Option<DateTime>,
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
        let parameters = files.and_then(|files| files.crt.pem.as_ref()).map(Pem::dh_parameters);
        if let Some(kept) =
            parameters.filter(|it| !it.text().is_empty() && pem.dh_parameters().text().is_empty())
        {
            pem = pem.joined(&kept);
            bundle = parse(&pem)?;
        }
        if let Some(files) = files {
            files.staple(&mut bundle, live.is_some_and(|live| live.borrows_chain))?;
        }
        let response =
            files.and_then(|files| files.response.as_ref()).filter(|it| bundle.leaf.is_subject_of(&it.1));
        let response_date =
            response.and_then(|(_, response)| ocsp::current_since(response, SystemTime::now()));
        Ok(Renewal { pem, bundle, old: files.and_then(Files::bundle), response_date })
    }

    /// HAProxy does not tell one chain from another of the same names, but the file does.
    pub fn is_other_than_saved(&self) -> bool {
        let certificates = |it: &Bundle| it.pem.without_keys().text().to_owned();
        self.old.as_ref().is_some_and(|old| certificates(old) != certificates(&self.bundle))
    }

    pub fn require_verifiable(
        &self,
        name: &str,
        files: Option<&Files>,
        live: Option<&Certificate>,
        configuration: &Configuration,
    ) -> Result<()> {
        if live.is_some_and(|live| self.bundle.is(live)) && !self.is_other_than_saved() {
            return Ok(());
        }
        // The file tells more than HAProxy does, if it still has the certificate that is served.
        let saved = self.old.as_ref().filter(|old| live.is_none_or(|live| old.leaf.is(live)));
        let shown = live.filter(|live| saved.is_none() || live.is_shown_whole()).cloned();
        let shown = shown.or(saved.map(Bundle::shown));
        let is_client_certificate = configuration.is_client_certificate(name);
        let is_first = shown.as_ref().is_none_or(|old| old.is_shown_whole() && old.subject == old.issuer);
        let serves_own_chain = !is_client_certificate && !configuration.has_shared_chains();
        let old = shown.as_ref().map(|shown| clients::Old { shown, saved, is_client_certificate });
        let cause = clients::of_certificate(&self.bundle, old, SystemTime::now()).or_else(|| {
            (is_first && serves_own_chain)
                .then(|| clients::of_first_certificate(&self.bundle, SystemTime::now()))?
        });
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
        // Only a warning: some chains include an expired certificate on purpose, for old clients.
        let expired = self.bundle.chain.iter().filter(|it| has_expired(it.shown.expires, SystemTime::now()));
        let expired = Vec::from_iter(expired.map(|it| it.shown.subject.clone()));
        let expired = (!expired.is_empty()).then_some(Notice::ExpiredInChain(expired));
        self.stale_response(files).map(Notice::OldResponse).into_iter().chain(expired)
    }
}

//! Which root a chain leads to, and whether clients can be expected to trust it.

use std::time::SystemTime;

use super::bundle::{Bundle, has_expired};
use super::pem::Pem;
use super::x509::{X509, may_be};
use crate::reply::Certificate;

/// Of Debian, Red Hat, SUSE and Alpine.
const TRUST_STORES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_TRUST_STORE_BYTES: usize = 16 << 20;

/// The issuer that a chain ends at, which a client must already have.
pub struct Root<'a> {
    name: &'a str,
    /// Tells two authorities of one name apart.
    key_id: Option<Vec<u8>>,
}

impl<'a> Root<'a> {
    pub fn of_bundle(bundle: &'a Bundle, now: SystemTime) -> Vec<Self> {
        let path = path(bundle, now);
        let ends = path.iter().filter(|link| !path.iter().any(|it| it.has_issued(link)));
        ends.map(|link| Root { name: &link.shown.issuer, key_id: link.issuer_key_id() }).collect()
    }

    /// By names alone, for a certificate that is no longer on disk.
    pub fn of_shown(shown: &'a Certificate) -> Vec<Self> {
        let links = || shown.chain.iter().filter(|[subject, issuer]| subject != issuer);
        let issuers = [&shown.issuer].into_iter().chain(links().map(|[_, issuer]| issuer));
        let ends = issuers.filter(|issuer| !links().any(|[subject, _]| subject == *issuer));
        ends.map(|name| Root { name, key_id: None }).collect()
    }

    fn may_have_issued(&self, link: &X509) -> bool {
        may_be(self.name, &link.shown.issuer)
            && self.key_id.as_ref().zip(link.issuer_key_id()).is_none_or(|(own, its)| *own == its)
    }
}

/// The issuer that the new chain ends at, if it reaches neither an old root nor one that this host trusts.
pub fn unknown<'a>(new: &'a Bundle, old: &[Root], now: SystemTime) -> Option<&'a str> {
    let path = path(new, now);
    let is_familiar = old.iter().any(|root| path.iter().any(|link| root.may_have_issued(link)));
    let has_issued =
        |root: &X509| path.iter().any(|it| root.is_called(it.fields.issuer()) && root.has_issued(it));
    let end = path.last().map(|link| link.shown.issuer.as_str());
    end.filter(|_| !is_familiar && !of_this_host().iter().any(has_issued))
}

/// The leaf, and each valid certificate of the chain that signatures lead to from it. A root in the chain is left out,
/// since no client trusts it for being there.
fn path(bundle: &Bundle, now: SystemTime) -> Vec<&X509> {
    let is_usable = |it: &&X509| !has_expired(it.shown.expires, now) && !it.has_issued(it);
    let (mut path, mut rest) = (vec![&bundle.leaf], Vec::from_iter(bundle.chain.iter().filter(is_usable)));
    while let Some(next) = rest.iter().position(|it| path.iter().any(|link| it.has_issued(link))) {
        path.push(rest.remove(next));
    }
    path
}

/// As for OpenSSL, `SSL_CERT_FILE` names others than the system's.
fn of_this_host() -> Vec<X509> {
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

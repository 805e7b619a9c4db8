//! Whether clients that get through now would still do so with a new certificate, CA file or CRL.
//!
//! Each check gives the reason why some would not.

use std::time::SystemTime;

use sluice_sys::text::listed;
use x509_cert::der::oid::ObjectIdentifier;

use super::bundle::{Bundle, CLOCK_SLACK, has_expired};
use super::x509::{Revocations, X509, may_be};
use crate::reply::{Certificate, Crl};

/// The extension of RFC 7633, by which a client must get an OCSP response.
const MUST_STAPLE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.24");

/// `public_roots` is asked only when the chain leads to another root than before.
pub fn of_certificate(
    new: &Bundle,
    old: Option<&Certificate>,
    public_roots: impl Fn() -> Vec<X509>,
    now: SystemTime,
) -> Option<String> {
    let issuer = &new.leaf.shown.issuer;
    if !new.chain.is_empty() && !new.signers().any(|signer| !has_expired(signer.shown.expires, now)) {
        return Some(match new.signers().next() {
            Some(_) => format!("the certificate of its issuer {issuer} has expired"),
            None => format!("no certificate of its chain has signed it. It needs that of {issuer}"),
        });
    }
    let old = old.filter(|old| !has_expired(old.expires, now))?;
    let lost = Vec::from_iter(old.names.iter().filter(|name| !cover(&new.leaf.shown.names, name)));
    // A self-signed certificate is most often a placeholder, which no client verifies.
    let was_signed = old.subject != old.issuer;
    if !was_signed && old.is_shown_whole() {
        return None;
    } else if !lost.is_empty() {
        return Some(format!("it is no longer good for {}", listed(lost, String::clone)));
    } else if new.chain.is_empty() && !old.chain.is_empty() && !old.borrows_chain {
        return Some(format!("it comes without its chain, and the file has none with {issuer} to keep"));
    }
    let links = || [&new.leaf].into_iter().chain(&new.chain);
    let old_issuers = || [&old.issuer].into_iter().chain(old.chain.iter().map(|[_, issuer]| issuer));
    let is_familiar = links().any(|link| old_issuers().any(|old| may_be(old, &link.shown.issuer)));
    let is_public = || {
        let has_issued =
            |root: &X509, link: &X509| root.is_called(link.fields.issuer()) && root.has_issued(link);
        public_roots().iter().any(|root| links().any(|link| has_issued(root, link)))
    };
    let top = links().next_back().map_or(issuer, |link| &link.shown.issuer);
    (was_signed && !is_familiar && !is_public()).then(|| {
        format!(
            "it leads to {top}, which is neither an issuer of the old one nor a root that this host trusts"
        )
    })
}

pub fn must_staple(leaf: &X509) -> bool {
    leaf.fields.extensions().into_iter().flatten().any(|extension| extension.extn_id == MUST_STAPLE)
}

/// `saved` are those of the file, which tell the keys of the `live` ones.
pub fn of_authorities(new: &[X509], live: &[Certificate], saved: &[X509], now: SystemTime) -> Option<String> {
    let valid = || new.iter().filter(|it| !has_expired(it.shown.expires, now));
    let stays = |old: &Certificate| match saved.iter().find(|it| it.is(old)) {
        Some(old) => valid().any(|it| {
            it.is_called(old.fields.subject())
                && it.fields.subject_public_key_info() == old.fields.subject_public_key_info()
        }),
        None => valid().any(|it| it.is(old) || may_be(&old.subject, &it.shown.subject)),
    };
    let lost = Vec::from_iter(live.iter().filter(|old| !has_expired(old.expires, now) && !stays(old)));
    let describe = |it: &Certificate| format!("{} with the serial {}", it.subject, it.serial);
    (!lost.is_empty()).then(|| format!("it no longer trusts {}", listed(lost, describe)))
}

/// OpenSSL rejects every client of an authority whose CRL is missing, out of date or wrongly signed.
pub fn of_crls(new: &[Revocations], live: &[Crl], authorities: &[X509], now: SystemTime) -> Option<String> {
    for crl in new {
        let Crl { issuer, issued, expires, .. } = &crl.shown;
        let mut namesakes = authorities.iter().filter(|it| it.is_called(&crl.issuer)).peekable();
        if has_expired(*expires, now) {
            return Some(format!("the CRL of {issuer} has expired"));
        } else if issued.is_some_and(|time| time.to_system_time() > now + CLOCK_SLACK) {
            return Some(format!("the CRL of {issuer} is not valid yet"));
        } else if namesakes.peek().is_some() && !namesakes.any(|it| crl.is_signed_by(it)) {
            return Some(format!("the {issuer} of HAProxy's CA files has not signed it"));
        }
    }
    let is_trusted = |old: &&Crl| {
        authorities.is_empty() || authorities.iter().any(|it| may_be(&old.issuer, &it.shown.subject))
    };
    live.iter().filter(is_trusted).find_map(|old| {
        let successors = new.iter().filter(|it| may_be(&old.issuer, &it.shown.issuer));
        match successors.map(|it| it.shown.issued).max() {
            None => Some(format!("it has no CRL of {}", old.issuer)),
            Some(issued) => (issued < old.issued).then(|| {
                format!("its CRL of {} is older than the loaded one, and may undo revocations", old.issuer)
            }),
        }
    })
}

/// Whether a certificate for these names is good for this one.
fn cover(names: &[String], name: &str) -> bool {
    let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}")).unwrap_or_default();
    names.iter().any(|it| it.eq_ignore_ascii_case(name) || it.eq_ignore_ascii_case(&wildcard))
}

#[cfg(test)]
mod tests {
    use super::cover;

    #[test]
    fn a_wildcard_covers_one_label() {
        let names = ["*.a.test".to_owned()];
        assert!(cover(&names, "WWW.a.test") && cover(&names, "*.a.test"));
        assert!(!cover(&names, "a.test") && !cover(&names, "x.www.a.test"));
    }
}

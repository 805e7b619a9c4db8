//! Whether clients that get through now would still do so with a new certificate, CA file or CRL.
//!
//! Each check gives the reason why some would not.

use std::time::SystemTime;

use sluice_sys::text::listed;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};

use super::bundle::{Bundle, CLOCK_SLACK, has_expired};
use super::roots::{self, Root};
use super::x509::{Revocations, X509, may_be};
use crate::reply::{Certificate, Crl};

/// The extension of RFC 7633, by which a client must get an OCSP response.
const MUST_STAPLE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.24");

/// The certificate that is replaced.
pub struct Old<'a> {
    pub shown: &'a Certificate,
    pub saved: Option<&'a Bundle>,
    /// Whether a `server` line presents it.
    pub is_client_certificate: bool,
}

pub fn of_certificate(new: &Bundle, old: Option<Old>, now: SystemTime) -> Option<String> {
    let issuer = &new.leaf.shown.issuer;
    if !new.chain.is_empty() && !new.signers().any(|signer| !has_expired(signer.shown.expires, now)) {
        return Some(match new.signers().next() {
            Some(_) => format!("the certificate of its issuer {issuer} has expired"),
            None => format!("no certificate of its chain has signed it. It needs that of {issuer}"),
        });
    }
    let Old { shown: old, saved, is_client_certificate } = old?;
    let no_chain = (new.chain.is_empty() && !old.chain.is_empty() && !old.borrows_chain)
        .then(|| format!("it comes without its chain, and the file has none with {issuer} to keep"));
    if has_expired(old.expires, now) {
        return no_chain;
    }
    // A self-signed certificate is most often a placeholder, which no client verifies.
    let was_signed = old.subject != old.issuer;
    if !was_signed && old.is_shown_whole() {
        return None;
    }
    let mut lost =
        Vec::from_iter(old.names.iter().filter(|name| !cover(&new.leaf.shown.names, name)).cloned());
    lost.extend(saved.iter().flat_map(|saved| lost_uses(&new.leaf, &saved.leaf, is_client_certificate)));
    if !lost.is_empty() {
        return Some(format!("it is no longer good for {}", listed(lost, String::from)));
    } else if no_chain.is_some() {
        return no_chain;
    } else if !was_signed || new.chain.is_empty() && old.borrows_chain && may_be(&old.issuer, issuer) {
        return None;
    }
    let old_roots = match saved.filter(|_| !old.borrows_chain) {
        Some(saved) => Root::of_bundle(saved, now),
        None => Root::of_shown(old),
    };
    roots::unknown(new, &old_roots, now).map(|end| {
        format!(
            "it leads to {end}, which is neither the root of the old one nor a root that this host trusts"
        )
    })
}

/// For a certificate with no old one to compare it to. One from a public CA needs its intermediate in the chain: it has
/// a URL for that, but only some clients download it.
pub fn of_first_certificate(new: &Bundle, now: SystemTime) -> Option<String> {
    let may_need_chain =
        new.chain.is_empty() && new.leaf.links_to_issuer() && !new.leaf.has_issued(&new.leaf);
    let issuer = may_need_chain.then(|| roots::unknown(new, &[], now))??;
    Some(format!("it comes without its chain, and {issuer} is not a root that this host trusts"))
}

/// For a certificate that would become the default in place of `old`, whose file is `name`.
pub fn of_new_default(new: &Bundle, name: &str, old: &Certificate, now: SystemTime) -> Option<String> {
    let is_placeholder = has_expired(old.expires, now) || old.is_shown_whole() && old.subject == old.issuer;
    let is_covered = !old.names.is_empty() && old.names.iter().all(|it| cover(&new.leaf.shown.names, it));
    (!is_placeholder && !is_covered).then(|| {
        format!(
            "a reload would load it first, and serve it in place of the default certificate {name} to clients without \
             SNI. Give it a file name that sorts later, or name the default first on the `bind` line"
        )
    })
}

/// The addresses and purposes that only the old certificate has. HAProxy shows neither.
fn lost_uses(new: &X509, old: &X509, is_client_certificate: bool) -> Vec<String> {
    let addresses = old.addresses().into_iter().filter(|it| !new.addresses().contains(it));
    let purposes =
        [(ID_KP_SERVER_AUTH, "serverAuth", true), (ID_KP_CLIENT_AUTH, "clientAuth", is_client_certificate)];
    let purposes =
        purposes.into_iter().filter(|(it, _, is_used)| *is_used && old.allows(*it) && !new.allows(*it));
    addresses.map(|it| it.to_string()).chain(purposes.map(|(_, name, _)| name.into())).collect()
}

pub fn must_staple(leaf: &X509) -> bool {
    leaf.fields.extensions().into_iter().flatten().any(|extension| extension.extn_id == MUST_STAPLE)
}

/// HAProxy does not show the keys of the `live` CAs, so they are taken from `saved`, the CAs in the file.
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
    // An issuer that no CA file has may be an intermediate that clients send, so its CRL counts while it is valid.
    let is_needed = |old: &&Crl| {
        !has_expired(old.expires, now)
            || authorities.is_empty()
            || authorities.iter().any(|it| may_be(&old.issuer, &it.shown.subject))
    };
    live.iter().filter(is_needed).find_map(|old| {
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

//! A certificate with its chain and its key, checked before HAProxy sees it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pkcs1::{RsaPrivateKeyRef, RsaPublicKeyRef};
use pkcs8::PrivateKeyInfoRef;
use ring::digest;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use sec1::EcPrivateKey;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5912::{ID_EC_PUBLIC_KEY, RSA_ENCRYPTION};
use x509_cert::der::{DateTime, Decode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use super::Pem;
use crate::reply::Certificate;

/// A certificate that was made a moment ago, on a machine whose clock is ahead, is fine.
const CLOCK_SLACK: Duration = Duration::from_secs(300);

type Signed = TbsCertificateInner<Raw>;

pub struct Bundle {
    pub(super) pem: Pem,
    /// As HAProxy would show it, but with only the common name of each subject and issuer.
    pub leaf: Certificate,
    issuer: Name,
    starts: DateTime,
    /// When each further certificate expires.
    chain_expires: Vec<DateTime>,
}

impl Bundle {
    pub fn parse(pem: Pem) -> Result<Self> {
        let text = pem.text().as_bytes();
        ensure!(
            !pem.text().contains("ENCRYPTED PRIVATE") && !pem.text().contains("Proc-Type:"),
            "its key has a passphrase"
        );
        // The parser's own error may quote a line of the key.
        let damaged =
            |_| anyhow!("one of its blocks is damaged: it is not base64 between a BEGIN and its END");
        let encoded: Vec<_> =
            CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>().map_err(damaged)?;
        let keys: Vec<_> = PrivateKeyDer::pem_slice_iter(text).collect::<Result<_, _>>().map_err(damaged)?;
        let mut all = Vec::new();
        for (number, der) in (1..).zip(&encoded) {
            all.push(
                CertificateInner::<Raw>::from_der(der)
                    .with_context(|| format!("its certificate {number} does not parse"))?,
            );
        }
        let all = Vec::from_iter(all.iter().map(CertificateInner::tbs_certificate));
        let Some((leaf, chain)) = all.split_first() else { bail!("it has no certificate") };
        let [key] = &keys[..] else { bail!("it must have one private key, and has {}", keys.len()) };
        if fits(key, leaf)? == Some(false) {
            let is_later = chain.iter().any(|other| fits(key, other).is_ok_and(|fits| fits == Some(true)));
            ensure!(!is_later, "the certificate of its key must come before the chain");
            bail!("its private key does not match its certificate");
        }
        let expiry = |it: &Signed| it.validity().not_after.to_date_time();
        let serial = leaf.serial_number().as_bytes();
        Ok(Bundle {
            leaf: Certificate {
                serial: hexadecimal(serial.strip_prefix(&[0]).filter(|it| !it.is_empty()).unwrap_or(serial)),
                fingerprint: hexadecimal(
                    digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &encoded[0]).as_ref(),
                ),
                names: names(leaf)?,
                is_rsa: leaf.subject_public_key_info().algorithm.oid == RSA_ENCRYPTION,
                expires: Some(expiry(leaf)),
                chain: chain.iter().map(|it| [it.subject(), it.issuer()].map(common_name)).collect(),
                ..Certificate::default()
            },
            issuer: leaf.issuer().clone(),
            starts: leaf.validity().not_before.to_date_time(),
            chain_expires: chain.iter().map(|it| expiry(it)).collect(),
            pem,
        })
    }

    pub fn require_valid_at(&self, now: SystemTime) -> Result<()> {
        if let Some(end) = self.leaf.expires.filter(|end| end.to_system_time() < now) {
            bail!("its certificate expired at {end}");
        }
        ensure!(
            self.starts.to_system_time() <= now + CLOCK_SLACK,
            "its certificate is not valid until {}",
            self.starts
        );
        Ok(())
    }

    /// The common names of the chain's certificates that have expired. Some chains have one on purpose.
    pub fn expired_in_chain(&self, now: SystemTime) -> Vec<String> {
        let links = self.leaf.chain.iter().zip(&self.chain_expires);
        links.filter(|(_, end)| end.to_system_time() < now).map(|([subject, _], _)| subject.clone()).collect()
    }

    /// Goes by the name of the PEM's first certificate.
    pub fn is_issued_by(&self, pem: &Pem) -> bool {
        let Ok(der) = CertificateDer::from_pem_slice(pem.text().as_bytes()) else { return false };
        CertificateInner::<Raw>::from_der(&der).is_ok_and(|it| *it.tbs_certificate().subject() == self.issuer)
    }

    pub fn has_leaf_of(&self, live: &Certificate) -> bool {
        match live.is_shown_whole() {
            true => live.fingerprint == self.leaf.fingerprint,
            false => (&live.serial, live.expires) == (&self.leaf.serial, self.leaf.expires),
        }
    }

    /// Of the chain, HAProxy gives at most the names.
    pub fn is(&self, live: &Certificate) -> bool {
        // HAProxy escapes some characters, and cuts a name at a NUL.
        let is_plain = |name: &str| {
            !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b" .-_".contains(&it))
        };
        let has = |shown: &String, name: &String| {
            !is_plain(name) || shown.split('/').any(|part| part.strip_prefix("CN=") == Some(name))
        };
        let (ours, theirs) = (self.leaf.chain.as_flattened(), live.chain.as_flattened());
        let is_same_chain =
            ours.len() == theirs.len() && theirs.iter().zip(ours).all(|(shown, name)| has(shown, name));
        self.has_leaf_of(live)
            && (is_same_chain || ours.is_empty() && live.borrows_chain || !live.is_shown_whole())
    }
}

/// Whether a certificate for these names is good for this one.
pub fn cover(names: &[String], name: &str) -> bool {
    let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}")).unwrap_or_default();
    names.iter().any(|it| it.eq_ignore_ascii_case(name) || it.eq_ignore_ascii_case(&wildcard))
}

/// `None` where the key does not state its public half. HAProxy compares those at the commit.
fn fits(key: &PrivateKeyDer, certificate: &Signed) -> Result<Option<bool>> {
    let damaged = |_| anyhow!("its private key does not parse");
    let (algorithm, inner) = match key {
        PrivateKeyDer::Pkcs1(_) => (RSA_ENCRYPTION, key.secret_der()),
        PrivateKeyDer::Sec1(_) => (ID_EC_PUBLIC_KEY, key.secret_der()),
        _ => {
            let info = PrivateKeyInfoRef::from_der(key.secret_der()).map_err(damaged)?;
            (info.algorithm.oid, info.private_key.as_bytes())
        }
    };
    let subject = certificate.subject_public_key_info();
    let public = subject.subject_public_key.raw_bytes();
    Ok(match algorithm {
        _ if algorithm != subject.algorithm.oid => Some(false),
        RSA_ENCRYPTION => {
            let modulus = RsaPrivateKeyRef::from_der(inner).map_err(damaged)?.modulus;
            Some(RsaPublicKeyRef::from_der(public).is_ok_and(|public| public.modulus == modulus))
        }
        ID_EC_PUBLIC_KEY => {
            let point = EcPrivateKey::from_der(inner).ok().and_then(|key| key.public_key);
            // One of the two may be compressed.
            point.filter(|point| point.len() == public.len()).map(|point| point == public)
        }
        _ => None,
    })
}

fn names(leaf: &Signed) -> Result<Vec<String>> {
    let extension = leaf.get_extension::<SubjectAltName>().context("its alternative names do not parse")?;
    let mut names = Vec::new();
    for name in extension.iter().flat_map(|(_, names)| &names.0) {
        if let GeneralName::DnsName(name) = name {
            names.push(name.to_string());
        }
    }
    if names.is_empty() {
        names.extend(Some(common_name(leaf.subject())).filter(|name| !name.is_empty()));
    }
    Ok(names)
}

fn common_name(name: &Name) -> String {
    let attribute = name.iter().find(|attribute| attribute.oid == COMMON_NAME);
    attribute.map(|it| String::from_utf8_lossy(it.value.value()).into()).unwrap_or_default()
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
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

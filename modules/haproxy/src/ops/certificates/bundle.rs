//! A certificate with its chain and its key, checked before HAProxy sees it.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use pkcs1::{RsaPrivateKeyRef, RsaPublicKeyRef};
use pkcs8::PrivateKeyInfoRef;
use sec1::EcPrivateKey;
use x509_cert::der::oid::db::rfc5912::{ID_EC_PUBLIC_KEY, RSA_ENCRYPTION};
use x509_cert::der::{DateTime, Decode};

use super::pem::Pem;
use super::x509::{X509, may_be};
use crate::reply::Certificate;

/// Allows for a certificate or CRL that was just issued on a machine whose clock is ahead.
pub const CLOCK_SLACK: Duration = Duration::from_secs(300);
const RSA_KEY: &str = "RSA PRIVATE KEY";
const EC_KEY: &str = "EC PRIVATE KEY";

pub struct Bundle {
    pub(super) pem: Pem,
    pub(super) leaf: X509,
    pub(super) chain: Vec<X509>,
    /// What a commit would drop unless it is sent too: `ocsp` and `issuer`, each with its payload.
    pub(super) extras: Vec<(&'static str, String)>,
}

impl Bundle {
    pub fn parse(pem: Pem) -> Result<Self> {
        ensure!(
            !pem.text().contains("ENCRYPTED PRIVATE") && !pem.text().contains("Proc-Type:"),
            "its key has a passphrase"
        );
        let keys = pem.decoded(&["PRIVATE KEY", RSA_KEY, EC_KEY])?;
        let mut all = X509::all(&pem)?.into_iter();
        let Some(leaf) = all.next() else { bail!("it has no certificate") };
        let chain = Vec::from_iter(all.filter(|it| !it.is_marked_trusted));
        ensure!(!keys.is_empty(), "it has no private key");
        for key in &keys {
            if fits(key, &leaf)? == Some(false) {
                ensure!(
                    keys.len() == 1,
                    "it has {} private keys, and not all are its certificate's",
                    keys.len()
                );
                let is_later =
                    chain.iter().any(|other| fits(key, other).is_ok_and(|fits| fits == Some(true)));
                ensure!(!is_later, "the certificate of its key must come before the chain");
                bail!("its private key does not match its certificate");
            }
        }
        Ok(Bundle { pem, leaf, chain, extras: Vec::new() })
    }

    /// As HAProxy would show it, but with only the common name of each subject and issuer.
    pub(super) fn shown(&self) -> Certificate {
        let chain = self.chain.iter().map(|it| [it.shown.subject.clone(), it.shown.issuer.clone()]).collect();
        Certificate { chain, ..self.leaf.shown.clone() }
    }

    pub(super) fn require_valid_at(&self, now: SystemTime) -> Result<()> {
        let validity = self.leaf.fields.validity();
        ensure!(
            now <= validity.not_after.to_system_time(),
            "its certificate expired at {}",
            validity.not_after
        );
        let starts = validity.not_before;
        ensure!(starts.to_system_time() <= now + CLOCK_SLACK, "its certificate is not valid until {starts}");
        Ok(())
    }

    /// The certificates of the chain that have signed the leaf.
    pub(super) fn signers(&self) -> impl Iterator<Item = &X509> {
        self.chain.iter().filter(|it| it.has_issued(&self.leaf))
    }

    /// Whether HAProxy has loaded this bundle. Chains are compared by name, which is all that HAProxy shows.
    pub(super) fn is(&self, live: &Certificate) -> bool {
        let shown = self.shown();
        let (ours, theirs) = (shown.chain.as_flattened(), live.chain.as_flattened());
        let is_same_chain =
            ours.len() == theirs.len() && theirs.iter().zip(ours).all(|(theirs, ours)| may_be(theirs, ours));
        self.leaf.is(live)
            && (is_same_chain || ours.is_empty() && live.borrows_chain || !live.is_shown_whole())
    }
}

pub fn has_expired(expires: Option<DateTime>, now: SystemTime) -> bool {
    expires.is_some_and(|end| end.to_system_time() < now)
}

/// Whether the key matches the certificate. `None` if the key lacks its public half; HAProxy then checks at the commit.
fn fits((label, key): &(&str, Vec<u8>), certificate: &X509) -> Result<Option<bool>> {
    let damaged = |_| anyhow!("its private key does not parse");
    let (algorithm, inner) = match *label {
        RSA_KEY => (RSA_ENCRYPTION, &key[..]),
        EC_KEY => (ID_EC_PUBLIC_KEY, &key[..]),
        _ => {
            let info = PrivateKeyInfoRef::from_der(key).map_err(damaged)?;
            (info.algorithm.oid, info.private_key.as_bytes())
        }
    };
    let subject = certificate.fields.subject_public_key_info();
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

//! Certificates and CRLs out of a PEM, and who has signed them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ring::digest;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::crl::{CertificateList, TbsCertList};
use x509_cert::der::asn1::{AnyRef, BitStringRef};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_AD_CA_ISSUERS;
use x509_cert::der::oid::db::rfc5912::RSA_ENCRYPTION;
use x509_cert::der::{Decode, Encode, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityInfoAccessSyntax, AuthorityKeyIdentifier, ExtendedKeyUsage, SubjectAltName,
};
use x509_cert::name::Name;

use super::pem::Pem;
use crate::reply::{Certificate, Crl};

/// What `openssl x509 -trustout` writes: a certificate, and then what it is trusted for.
const TRUSTED: &str = "TRUSTED CERTIFICATE";

pub struct X509 {
    der: Vec<u8>,
    pub fields: TbsCertificateInner<Raw>,
    /// As HAProxy would show it, but with only the common name of its subject and issuer.
    pub shown: Certificate,
    /// OpenSSL skips a `TRUSTED CERTIFICATE` block in a chain.
    pub is_marked_trusted: bool,
}

impl X509 {
    pub fn all(pem: &Pem) -> Result<Vec<Self>> {
        let blocks = (1..).zip(pem.decoded(&["CERTIFICATE", "X509 CERTIFICATE", TRUSTED])?);
        let parse = |(number, (label, der)): (usize, (&str, Vec<u8>))| {
            Self::parse(&der, label == TRUSTED)
                .with_context(|| format!("its certificate {number} does not parse"))
        };
        blocks.map(parse).collect()
    }

    fn parse(block: &[u8], is_marked_trusted: bool) -> Result<Self> {
        let der = AnyRef::decode(&mut SliceReader::new(block)?)?.to_der()?;
        let fields = CertificateInner::<Raw>::from_der(&der)?.tbs_certificate().clone();
        let shown = Certificate {
            serial: serial(fields.serial_number().as_bytes()),
            fingerprint: hexadecimal(sha1(&der).as_ref()),
            subject: shown(fields.subject()),
            issuer: shown(fields.issuer()),
            names: names(&fields)?,
            is_rsa: fields.subject_public_key_info().algorithm.oid == RSA_ENCRYPTION,
            expires: Some(fields.validity().not_after.to_date_time()),
            ..Certificate::default()
        };
        Ok(X509 { der, fields, shown, is_marked_trusted })
    }

    pub fn is(&self, live: &Certificate) -> bool {
        match live.is_shown_whole() {
            true => live.fingerprint == self.shown.fingerprint,
            false => (&live.serial, live.expires) == (&self.shown.serial, self.shown.expires),
        }
    }

    pub fn has_issued(&self, other: &X509) -> bool {
        self.has_signed(&other.der, other.fields.issuer())
    }

    /// Goes by the issuer's name alone where the algorithm is one that `ring` lacks, such as P-521.
    fn has_signed(&self, der: &[u8], issuer: &Name) -> bool {
        let by_signature = || {
            let [signed, algorithm, signature] = Vec::<AnyRef>::from_der(der).ok()?.try_into().ok()?;
            let (signed, signature) = (signed.to_der().ok()?, signature.decode_as::<BitStringRef>().ok()?);
            let key = self.fields.subject_public_key_info();
            let key_kind = key.algorithm.to_der().ok()?;
            let key_kind = AnyRef::from_der(&key_kind).ok()?.value();
            let all = webpki::ALL_VERIFICATION_ALGS.iter();
            let mut for_key = all.clone().filter(|it| *it.public_key_alg_id() == *key_kind).peekable();
            for_key.peek().and(all.clone().find(|it| *it.signature_alg_id() == *algorithm.value()))?;
            let key = key.subject_public_key.raw_bytes();
            Some(for_key.any(|it| it.verify_signature(key, &signed, signature.raw_bytes()).is_ok()))
        };
        by_signature().unwrap_or_else(|| self.is_called(issuer))
    }

    pub fn issuer_key_id(&self) -> Option<Vec<u8>> {
        let (_, extension) = self.fields.get_extension::<AuthorityKeyIdentifier>().ok()??;
        Some(extension.key_identifier?.as_bytes().into())
    }

    /// Whether it says where to download its issuer's certificate.
    pub fn links_to_issuer(&self) -> bool {
        let access = self.fields.get_extension::<AuthorityInfoAccessSyntax>().ok().flatten();
        access.is_some_and(|(_, access)| access.0.iter().any(|it| it.access_method == ID_AD_CA_ISSUERS))
    }

    /// The IP addresses among its alternative names.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let names = self.fields.get_extension::<SubjectAltName>().ok().flatten();
        let address = |name| {
            let GeneralName::IpAddress(octets) = name else { return None };
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok()
        };
        names.into_iter().flat_map(|(_, names)| names.0).filter_map(address).collect()
    }

    /// A certificate that lists no purposes allows all.
    pub fn allows(&self, purpose: ObjectIdentifier) -> bool {
        let listed = self.fields.get_extension::<ExtendedKeyUsage>().ok().flatten();
        listed.is_none_or(|(_, purposes)| purposes.0.contains(&purpose))
    }

    pub fn is_called(&self, name: &Name) -> bool {
        self.fields.subject().to_string().eq_ignore_ascii_case(&name.to_string())
    }

    /// Whether an OCSP response is about this certificate, which it names by its issuer's hash and its serial.
    pub fn is_subject_of(&self, response: &[u8]) -> bool {
        let has = |part: &[u8]| memchr::memmem::find(response, part).is_some();
        self.fields.issuer().to_der().is_ok_and(|issuer| has(sha1(&issuer).as_ref()))
            && self.fields.serial_number().to_der().is_ok_and(|serial| has(&serial))
    }
}

pub struct Revocations {
    der: Vec<u8>,
    pub issuer: Name,
    /// As HAProxy would show it, but with only the common name of its issuer.
    pub shown: Crl,
}

impl Revocations {
    pub fn all(pem: &Pem) -> Result<Vec<Self>> {
        let blocks = (1..).zip(pem.decoded(&["X509 CRL"])?);
        let parse =
            |(number, (_, der))| Self::parse(der).with_context(|| format!("its CRL {number} does not parse"));
        blocks.map(parse).collect()
    }

    fn parse(der: Vec<u8>) -> Result<Self> {
        let fields =
            CertificateList::<Raw>::from_der(&der).map(|it| it.tbs_cert_list).or_else(|_| version_1(&der))?;
        let revoked = fields.revoked_certificates.iter().flatten();
        let shown = Crl {
            issuer: shown(&fields.issuer),
            issued: Some(fields.this_update.to_date_time()),
            expires: fields.next_update.map(|time| time.to_date_time()),
            revoked: revoked.map(|it| serial(it.serial_number.as_bytes())).collect(),
        };
        Ok(Revocations { der, issuer: fields.issuer, shown })
    }

    pub fn is_signed_by(&self, authority: &X509) -> bool {
        authority.has_signed(&self.der, &self.issuer)
    }
}

/// `openssl ca` may write a CRL without a version, which the parser requires.
fn version_1(der: &[u8]) -> Result<TbsCertList<Raw>> {
    let parts = Vec::<AnyRef>::from_der(der)?;
    let (version, mut fields) =
        (0u8.to_der()?, parts.first().context("it is empty")?.decode_as::<Vec<AnyRef>>()?);
    fields.insert(0, AnyRef::from_der(&version)?);
    Ok(TbsCertList::from_der(&fields.to_der()?)?)
}

/// Whether a name that HAProxy shows can be one of ours. It escapes some characters and cuts a name at a NUL, so an
/// unusual name matches any.
pub fn may_be(theirs: &str, ours: &str) -> bool {
    let name = ours.strip_prefix("/CN=").unwrap_or_default();
    let is_plain =
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b" .-_".contains(&it));
    !is_plain || theirs == ours || theirs.split('/').any(|part| part.strip_prefix("CN=") == Some(name))
}

fn names(fields: &TbsCertificateInner<Raw>) -> Result<Vec<String>> {
    let extension = fields.get_extension::<SubjectAltName>().context("its alternative names do not parse")?;
    let mut names = Vec::new();
    for name in extension.iter().flat_map(|(_, names)| &names.0) {
        if let GeneralName::DnsName(name) = name {
            names.push(name.to_string());
        }
    }
    if names.is_empty() {
        names.extend(common_name(fields.subject()));
    }
    Ok(names)
}

fn common_name(name: &Name) -> Option<String> {
    let attribute = name.iter().find(|attribute| attribute.oid == COMMON_NAME)?;
    Some(String::from_utf8_lossy(attribute.value.value()).into())
}

fn shown(name: &Name) -> String {
    format!("/CN={}", common_name(name).unwrap_or_default())
}

fn serial(bytes: &[u8]) -> String {
    hexadecimal(bytes.strip_prefix(&[0]).filter(|it| !it.is_empty()).unwrap_or(bytes))
}

fn sha1(bytes: &[u8]) -> digest::Digest {
    digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes)
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

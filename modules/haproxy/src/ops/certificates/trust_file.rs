//! A CA file or a CRL file, and what HAProxy shows of it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use sluice_sys::text::listed;
use x509_cert::der::DateTime;

use super::pem::Pem;
use super::store::Store;
use super::x509::{Revocations, X509};
use crate::ops::loaded::{Processes, What};
use crate::reply::{self, Certificate, Crl};
use crate::{Command, Success};

/// For each branch, the first release known to be safe. In older ones, after a change of a CA file or a CRL, HAProxy
/// confirms a new certificate but serves the old one, and crashes at the next CA or CRL change.
const SAFE_RELEASES: [[u32; 3]; 3] = [[2, 8, 18], [3, 0, 14], [3, 2, 8]];

#[derive(Clone, Copy, PartialEq)]
pub enum TrustFile {
    Ca,
    Crl,
}

/// HAProxy shows only the certificates of a CA file, and only the CRLs of a CRL file.
#[derive(Default)]
pub struct TrustData {
    pub authorities: Vec<Certificate>,
    pub crls: Vec<Crl>,
    /// HAProxy cut the listing short, because the CRL file does not fit its buffer.
    is_cut: bool,
}

pub fn changes_safely(version: &str) -> bool {
    let numbers = Vec::from_iter(version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()));
    numbers[..] >= [3, 3][..]
        || SAFE_RELEASES.iter().any(|safe| numbers.starts_with(&safe[..2]) && numbers[..] >= safe[..])
}

impl TrustFile {
    pub(super) fn command(self, verb: &'static str) -> Command {
        Command::new(verb).words(if self == TrustFile::Ca { "ssl ca-file" } else { "ssl crl-file" })
    }

    /// Those that name such a file in the configuration.
    pub(super) fn keywords(self) -> &'static [&'static str] {
        if self == TrustFile::Ca { &["ca-file", "ca-verify-file"] } else { &["crl-file"] }
    }

    pub(super) fn what(self) -> What {
        if self == TrustFile::Ca { What::CaFile } else { What::CrlFile }
    }

    pub(super) fn contents(self, store: Store) -> Result<reply::Store> {
        Ok(store.client.query(self.command("show"), reply::store)?)
    }

    pub(super) fn show(self, processes: &Processes, store: Store, name: &str) -> Result<TrustData> {
        let command = self.command("show").text(name)?.expecting(Success::Says(&["Filename"]));
        let data = store.client.query(command, |reply| match self {
            TrustFile::Ca => {
                Ok(TrustData { authorities: reply::authorities(reply)?, ..TrustData::default() })
            }
            TrustFile::Crl => Ok(TrustData {
                crls: reply::crls(reply)?,
                is_cut: reply.len() > processes.room(),
                ..TrustData::default()
            }),
        });
        Ok(data?)
    }

    pub(super) fn parse(self, pem: &Pem) -> Result<TrustData> {
        let mut data = TrustData::default();
        match self {
            TrustFile::Ca => data.authorities.extend(X509::all(pem)?.into_iter().map(|it| it.shown)),
            TrustFile::Crl => data.crls.extend(Revocations::all(pem)?.into_iter().map(|it| it.shown)),
        }
        ensure!(
            !data.items().is_empty(),
            "it has no {}",
            if self == TrustFile::Ca { "certificate" } else { "CRL" }
        );
        Ok(data)
    }
}

impl TrustData {
    fn items(&self) -> BTreeSet<String> {
        let time = |time: Option<DateTime>| time.map(|it| it.to_string()).unwrap_or_default();
        let authorities =
            self.authorities.iter().map(|it| format!("serial {} until {}", it.serial, time(it.expires)));
        let crls = self.crls.iter().filter_map(|it| Some(format!("CRL of {}", it.issued?)));
        authorities.chain(crls).collect()
    }

    fn revoked(&self) -> BTreeSet<&String> {
        self.crls.iter().flat_map(|crl| &crl.revoked).collect()
    }

    /// Whether all that HAProxy shows agrees with `wanted`.
    pub fn may_be(&self, wanted: &TrustData) -> bool {
        match self.is_cut {
            true => self.items().is_subset(&wanted.items()) && self.revoked().is_subset(&wanted.revoked()),
            false => (self.items(), self.revoked()) == (wanted.items(), wanted.revoked()),
        }
    }

    /// Like `may_be`, but HAProxy must also have shown the date of every CRL.
    pub fn is(&self, wanted: &TrustData) -> bool {
        self.may_be(wanted) && (!self.is_cut || self.crls.len() == wanted.crls.len())
    }

    pub fn describe(&self) -> String {
        listed(self.items(), String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::changes_safely;

    #[test]
    fn only_a_release_that_is_known_to_have_the_fix_is_safe() {
        assert!(["2.8.18", "3.0.14-1", "3.2.26-1", "3.3.0", "4.0"].into_iter().all(changes_safely));
        assert!(
            !["2.6.12-1+deb12u3", "2.9.20", "3.0.11", "3.2.7", "3.2-dev9", ""]
                .into_iter()
                .any(changes_safely)
        );
    }
}

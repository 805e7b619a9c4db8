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

/// For each branch, a release from which a certificate can still be changed after a CA file or a CRL has been.
/// Before, HAProxy confirms that change and goes on with the old certificate, and the next CA or CRL crashes it.
const SAFE_RELEASES: [[u32; 3]; 3] = [[2, 8, 18], [3, 0, 14], [3, 2, 8]];

#[derive(Clone, Copy, PartialEq)]
pub enum TrustFile {
    Ca,
    Crl,
}

/// HAProxy shows only the certificates of a CA file, and only the CRLs of a CRL file.
#[derive(Default)]
pub struct Held {
    pub authorities: Vec<Certificate>,
    pub crls: Vec<Crl>,
    /// It shows no more of a CRL file than fits its buffer.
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

    pub(super) fn show(self, processes: &Processes, store: Store, name: &str) -> Result<Held> {
        let command = self.command("show").text(name)?.expecting(Success::Says(&["Filename"]));
        let held = store.client.query(command, |reply| match self {
            TrustFile::Ca => Ok(Held { authorities: reply::authorities(reply)?, ..Held::default() }),
            TrustFile::Crl => Ok(Held {
                crls: reply::crls(reply)?,
                is_cut: reply.len() > processes.room(),
                ..Held::default()
            }),
        });
        Ok(held?)
    }

    pub(super) fn parse(self, pem: &Pem) -> Result<Held> {
        let mut held = Held::default();
        match self {
            TrustFile::Ca => held.authorities.extend(X509::all(pem)?.into_iter().map(|it| it.shown)),
            TrustFile::Crl => held.crls.extend(Revocations::all(pem)?.into_iter().map(|it| it.shown)),
        }
        ensure!(
            !held.items().is_empty(),
            "it has no {}",
            if self == TrustFile::Ca { "certificate" } else { "CRL" }
        );
        Ok(held)
    }
}

impl Held {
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
    pub fn may_be(&self, wanted: &Held) -> bool {
        match self.is_cut {
            true => self.items().is_subset(&wanted.items()) && self.revoked().is_subset(&wanted.revoked()),
            false => (self.items(), self.revoked()) == (wanted.items(), wanted.revoked()),
        }
    }

    /// The same, where it shows at least the date of each CRL.
    pub fn is(&self, wanted: &Held) -> bool {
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

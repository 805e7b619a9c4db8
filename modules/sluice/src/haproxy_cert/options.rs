use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sluice_haproxy::ops::certificates::{Pem, TrustFile, Wish};
use sluice_protocol::{Secret, opt, options};

use crate::shared::loaded::{Loaded, STATES, Source, State, text_or_file};

options! {
    pub struct Options {
        /// The certificate, then its chain, and its key anywhere, as PEM. The key may be left out where HAProxy
        /// takes it from a file of its own, and the chain where the old one has signed this certificate too.
        ///
        /// Without this and O(src), HAProxy gets what is in the file now.
        content: Option<Secret<String>> = opt::string().no_log(),
        /// The private key, if it is not in O(content) or O(src). It is saved where HAProxy reads it.
        key_content: Option<Secret<String>> = opt::string().no_log().added("2.0.0"),
        /// A file to take in place of O(key_content), such as certbot's C(privkey.pem). O(remote_src) applies to it.
        key_src: Option<PathBuf> = opt::path().added("2.0.0"),
        /// What O(path) is to HAProxy: a C(crt), a C(ca-file) or a C(crl-file). To change the last two while it runs,
        /// HAProxy must be at least 2.8.18, 3.0.14 or 3.2.8.
        r#type: Type = opt::string().default("certificate").choices(&["certificate", "ca_file", "crl_file"]).added("2.0.0"),
        /// Go ahead although clients that verify now may then fail, as when a name, the chain or a CA is dropped.
        allow_unverified: bool = opt::flag().added("2.0.0"),
        /// The crt-list, or the folder of certificates, that is to have it, as the configuration names that. A new
        /// certificate needs one. Its file gets the owner and mode of another one there.
        crt_list: Option<String> = opt::string(),
        /// Where O(crt_list) is on this host, as O(host_path) is for O(path).
        host_crt_list: Option<PathBuf> = opt::path(),
        /// V(absent) takes it out of every crt-list, and deletes its file.
        state: State = opt::string().default("present").choices(STATES),
        ..source: Source,
        ..loaded: Loaded,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Certificate,
    CaFile,
    CrlFile,
}

impl Options {
    pub fn wish(&self) -> Result<Wish> {
        ensure!(
            self.crt_list.is_some() || self.host_crt_list.is_none(),
            "option host_crt_list needs crt_list"
        );
        let exposed = |secret: &Option<Secret<String>>| secret.as_ref().map(|text| text.expose().clone());
        let text = self.source.or_content(exposed(&self.content))?;
        let key =
            text_or_file(exposed(&self.key_content), self.key_src.as_deref(), ["key_content", "key_src"])?;
        ensure!(
            self.r#type == Type::Certificate
                || self.state == State::Present && key.is_none() && self.crt_list.is_none(),
            "a CA file or a CRL takes no key, no crt_list and no state: absent"
        );
        let mut pem = text.map(|text| Pem::new(&text).context("cannot use the given PEM")).transpose()?;
        if let Some(key) = key {
            let key = Pem::new(&key).context("cannot use the given key")?.keys();
            ensure!(key.has_key(), "key_content or key_src has no private key");
            pem = Some(pem.context("key_content and key_src need content or src")?.joined(&key));
        }
        Ok(match (self.state, self.r#type) {
            (State::Absent, _) if pem.is_some() => bail!("state: absent takes neither content nor src"),
            (State::Absent, _) => Wish::Absent,
            (_, Type::Certificate) => Wish::Present(pem),
            (_, Type::CaFile) => Wish::Trusted(TrustFile::Ca, pem),
            (_, Type::CrlFile) => Wish::Trusted(TrustFile::Crl, pem),
        })
    }
}

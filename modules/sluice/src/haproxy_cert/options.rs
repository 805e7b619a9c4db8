use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use sluice_haproxy::ops::certificates::{Pem, Wish};
use sluice_protocol::{Secret, opt, options};

use crate::shared::loaded::{Loaded, STATES, Source, State};

options! {
    pub struct Options {
        /// The certificate, then its chain, and its key anywhere, as PEM. The key may be left out where HAProxy
        /// takes it from a file beside O(path).
        ///
        /// Without this and O(src), HAProxy gets what is in the file now.
        content: Option<Secret<String>> = opt::string().no_log(),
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

impl Options {
    pub fn wish(&self) -> Result<Wish> {
        ensure!(
            self.crt_list.is_some() || self.host_crt_list.is_none(),
            "option host_crt_list needs crt_list"
        );
        let text = self.source.or_content(self.content.as_ref().map(|content| content.expose().clone()))?;
        Ok(match (self.state, text) {
            (State::Absent, Some(_)) => bail!("state: absent takes neither content nor src"),
            (State::Absent, None) => Wish::Absent,
            (State::Present, None) => Wish::AsInFile,
            (State::Present, Some(text)) => Wish::Given(Pem::new(&text).context("cannot use the given PEM")?),
        })
    }
}

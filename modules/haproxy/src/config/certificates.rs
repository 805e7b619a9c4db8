//! What the configuration says of certificates. A line that HAProxy may have skipped counts as read.

use std::path::Path;

use super::configuration::Configuration;
use super::crt_list::Base;
use super::unknown::Known;

impl Configuration {
    pub fn crt_base(&self) -> Known<Base<'_>> {
        self.likely_setting("crt-base").map(Base)
    }

    /// Where HAProxy looks for a certificate's key, OCSP response or issuer.
    pub fn extra_file(&self, name: &str, ending: &str) -> String {
        let cuts_ending = self.directives(&["ssl-load-extra-del-ext"]).next().is_some();
        format!("{}.{ending}", name.strip_suffix(".crt").filter(|_| cuts_ending).unwrap_or(name))
    }

    /// Whether a line that begins with one of `keywords`, or any line if there are none, has `crt NAME`.
    pub fn names_certificate(&self, keywords: &[&str], name: &str) -> bool {
        let base = self.crt_base().unwrap_or(Base(None));
        let names_it = |pair: &[&str]| pair[0].ends_with("crt") && base.is_name_of(pair[1], name);
        self.directives(keywords).any(|line| line.words.windows(2).any(names_it))
    }

    /// Whether a `crt-store` gives it a key file by any name. That key is loaded over the PEM's own.
    pub fn has_key_in_store(&self, name: &str) -> bool {
        let is_it = |word: &&str| Path::new(word).file_name() == Path::new(name).file_name();
        self.directives(&["load"]).any(|line| line.words.contains(&"key") && line.words.iter().any(is_it))
    }

    /// For each `bind` line, the certificates, folders and crt-lists that it names, in their order.
    pub fn bound_certificates(&self) -> impl Iterator<Item = Vec<&str>> {
        self.directives(&["bind"]).map(|line| {
            let pairs = line.words.windows(2);
            pairs
                .filter(|pair| ["crt", "default-crt", "crt-list"].contains(&pair[0]))
                .map(|pair| pair[1])
                .collect()
        })
    }
}

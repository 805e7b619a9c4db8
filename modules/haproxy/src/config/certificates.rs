//! What the configuration says of certificates. A line that HAProxy may have skipped counts as read.

use super::configuration::Configuration;
use super::crt_list::Base;
use super::unknown::Known;
use super::words::known;

/// The files that a `load` line, an `ssl-f-use` line or a line of a crt-list gives a certificate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    /// What HAProxy calls the certificate.
    pub name: String,
    pub crt: String,
    /// A separate key file, which overrides any key in `crt`.
    pub key: Option<String>,
    pub ocsp: Option<String>,
    pub issuer: Option<String>,
    /// Whether HAProxy looks for `NAME.key` and the like.
    pub has_files_beside: bool,
}

impl Sources {
    /// Of a line that is not in a `crt-store`. No base applies to its options.
    pub fn listed(name: &str, options: &[&str]) -> Self {
        let [key, ocsp, issuer, sctl] =
            ["key", "ocsp", "issuer", "sctl"].map(|keyword| value(options, keyword).map(String::from));
        let has_files_beside = [&key, &ocsp, &issuer, &sctl].iter().all(|file| file.is_none());
        Sources { name: name.into(), crt: name.into(), key, ocsp, issuer, has_files_beside }
    }

    /// Of a `load` line, from its second word.
    fn stored(store: &str, options: &[&str], bases: Bases, global: Bases) -> Option<Self> {
        let (crt, file) =
            (value(options, "crt")?, |keyword, base: Base| Some(base.join(value(options, keyword)?)));
        Some(Sources {
            name: match value(options, "alias") {
                Some(alias) => format!("@{store}/{alias}"),
                None if store.is_empty() => global.crt.join(crt),
                None => format!("@{store}/{}", crt.strip_prefix('/').unwrap_or(crt)),
            },
            crt: bases.crt.join(crt),
            key: file("key", bases.key),
            ocsp: file("ocsp", bases.crt),
            issuer: file("issuer", bases.crt),
            has_files_beside: false,
        })
    }
}

fn value<'a>(words: &[&'a str], keyword: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == keyword).map(|pair| pair[1])
}

/// `crt-base`, `key-base` and `ca-base`. Each applies from its own line on.
#[derive(Clone, Copy, Default)]
struct Bases<'a> {
    crt: Base<'a>,
    key: Base<'a>,
    ca: Base<'a>,
}

/// All that the configuration itself loads for TLS.
#[derive(Default)]
pub struct TlsFiles {
    pub sources: Vec<Sources>,
    /// Each with its keyword, and under its base. A `crt` may be a folder, or an entry of a `crt-store`.
    named: Vec<(String, String)>,
}

impl TlsFiles {
    /// What follows any of these keywords. A name may have a variable whose value is not known.
    pub fn named<'a>(&'a self, keywords: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.named
            .iter()
            .filter(|(keyword, _)| keywords.contains(&keyword.as_str()))
            .map(|(_, name)| name.as_str())
    }

    /// Whether a name whose variable is not known could be this one.
    pub fn may_be(unsure: &str, name: &str) -> bool {
        let file = |name| str::rsplit(name, '/').next().unwrap_or_default();
        known(unsure).is_err() && (known(file(unsure)).is_err() || file(unsure) == file(name))
    }
}

impl Configuration {
    pub fn crt_base(&self) -> Known<Base<'_>> {
        self.likely_setting("crt-base").map(Base)
    }

    pub fn ca_base(&self) -> Known<Base<'_>> {
        self.likely_setting("ca-base").map(Base)
    }

    /// Where HAProxy looks for a certificate's `key`, `ocsp` or `issuer`, if it does.
    pub fn extra_file(&self, name: &str, ending: &str) -> Option<String> {
        let kinds = self.directives(&["ssl-load-extra-files"]).last();
        let is_loaded = kinds.is_none_or(|line| line.words.iter().any(|kind| [ending, "all"].contains(kind)));
        let cuts_ending = self.directives(&["ssl-load-extra-del-ext"]).next().is_some();
        is_loaded.then(|| {
            format!("{}.{ending}", name.strip_suffix(".crt").filter(|_| cuts_ending).unwrap_or(name))
        })
    }

    pub fn tls_files(&self) -> TlsFiles {
        let (mut files, mut global) = (TlsFiles::default(), Bases::default());
        for section in &self.sections.all {
            let (mut bases, is_store) = (global, section.keyword == "crt-store");
            for line in self.sections.directives(section, &[], None) {
                match line.words[..] {
                    ["crt-base", folder] => bases.crt = Base(Some(folder)),
                    ["key-base", folder] => bases.key = Base(Some(folder)),
                    ["ca-base", folder] => bases.ca = Base(Some(folder)),
                    ["load", ref options @ ..] if is_store => {
                        files.sources.extend(Sources::stored(&section.name, options, bases, global));
                    }
                    ["ssl-f-use", ref options @ ..] => {
                        let crt = value(options, "crt").map(|crt| bases.crt.join(crt));
                        files.sources.extend(crt.map(|crt| Sources::listed(&crt, options)));
                    }
                    _ => {}
                }
                for pair in line.words.windows(2) {
                    let name = match pair[0] {
                        "crt" | "default-crt" => bases.crt.join(pair[1]),
                        "ca-file" | "ca-verify-file" | "ca-sign-file" | "crl-file" => bases.ca.join(pair[1]),
                        "crt-list" => pair[1].into(),
                        _ => continue,
                    };
                    files.named.push((pair[0].into(), name));
                }
            }
            if !is_store {
                global = bases;
            }
        }
        files
    }

    /// Whether HAProxy may complete a certificate with a chain from a folder of them.
    pub fn has_shared_chains(&self) -> bool {
        self.directives(&["issuers-chain-path"]).next().is_some()
    }

    /// Whether a server presents this certificate.
    pub fn is_client_certificate(&self, name: &str) -> bool {
        let (base, lines) =
            (self.crt_base().unwrap_or_default(), ["server", "default-server", "server-template"]);
        self.directives(&lines)
            .any(|line| value(&line.words, "crt").is_some_and(|crt| base.is_name_of(crt, name)))
    }

    /// For each `bind` line, the certificates, folders and crt-lists that it names, in their order.
    pub fn bound_certificates(&self) -> impl Iterator<Item = Vec<&str>> {
        self.directives(&["bind"]).map(|line| certificates_of(&line.words))
    }

    /// The same, for the lines that serve their first certificate to clients without a known SNI.
    pub fn bound_with_default(&self) -> impl Iterator<Item = Vec<&str>> {
        let defaults = Vec::from_iter(self.directives(&["ssl-default-bind-options"]).flat_map(|it| it.words));
        self.directives(&["bind"]).filter_map(move |line| {
            let last =
                defaults.iter().chain(&line.words).rfind(|it| ["strict-sni", "no-strict-sni"].contains(it));
            (last != Some(&"strict-sni")).then(|| certificates_of(&line.words))
        })
    }
}

fn certificates_of<'a>(bind: &[&'a str]) -> Vec<&'a str> {
    let pairs = bind.windows(2).filter(|pair| ["crt", "default-crt", "crt-list"].contains(&pair[0]));
    pairs.map(|pair| pair[1]).collect()
}

#[cfg(test)]
mod tests {
    use super::TlsFiles;
    use crate::config::tests::parse;

    #[test]
    fn each_line_has_the_bases_that_haproxy_gives_it() {
        let files = parse(
            "global\n crt-base /c\n key-base /k\n\
             crt-store web\n crt-base /own\n load crt a key a.key alias one\n load crt /b\n\
             crt-store\n crt-base /other\n key-base /keys\n load crt c key c.key\n\
             frontend f\n bind :1 ssl crt @web/one crt d\n ssl-f-use crt e key e.key",
        )
        .tls_files();
        let sources =
            files.sources.iter().map(|it| [&it.name, &it.crt, it.key.as_deref().unwrap_or("-")].join(" "));
        assert_eq!(
            Vec::from_iter(sources),
            ["@web/one /own/a /k/a.key", "@web/b /b -", "/c/c /other/c /keys/c.key", "/c/e /c/e e.key"]
        );
        assert_eq!(
            Vec::from_iter(files.named(&["crt"])),
            ["/own/a", "/b", "/other/c", "@web/one", "/c/d", "/c/e"]
        );
    }

    #[test]
    fn a_name_with_an_unknown_variable_may_be_any_that_ends_alike() {
        let files =
            parse("frontend f\n bind :1 crt \"$HAPROXY_CLI/a\" crt \"/$HAPROXY_CLI\" crt /b").tls_files();
        let may_be = |name| Vec::from_iter(files.named(&["crt"]).map(|it| TlsFiles::may_be(it, name)));
        assert_eq!([may_be("/c/a"), may_be("/c/b")], [[true, true, false], [false, true, false]]);
    }
}

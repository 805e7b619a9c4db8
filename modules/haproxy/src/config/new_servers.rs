//! What a backend says of a server that is added to it.

use super::sections::{Directive, Section, Sections};
use super::unknown::Known;
use super::words::known;

const KEYWORDS: [&str; 6] = ["default-server", "server", "server-template", "cookie", "balance", "hash-type"];
const HASHES: [&str; 6] = ["source", "uri", "url_param", "hdr", "rdp-cookie", "hash"];

#[derive(Debug, Default)]
pub struct NewServers {
    /// The words of `default-server` that a line at the backend's end would get.
    pub defaults: Vec<String>,
    /// Each server's name, with the words of `default-server` and then its own.
    pub declared: Vec<(String, Known<Vec<String>>)>,
    pub cookies: Cookies,
    /// Its algorithm takes no server at run time.
    pub is_static: bool,
}

/// Where a server's cookie comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cookies {
    #[default]
    Unused,
    ServerLine,
    Dynamic,
}

impl NewServers {
    pub(super) fn read(sections: &Sections, backend: &Section) -> Known<Self> {
        let (mut it, mut algorithm, mut is_consistent) = (NewServers::default(), "", false);
        for line in sections.inherited(backend, &KEYWORDS)? {
            match line.words[..] {
                ["default-server", ..] => it.defaults.extend(words(&line, 1)?),
                [keyword @ ("server" | "server-template"), name, ..] => {
                    let own = words(&line, if keyword == "server" { 3 } else { 4 });
                    it.declared.push((name.into(), own.map(|own| [it.defaults.clone(), own].concat())));
                }
                ["cookie", ..] if words(&line, 2)?.contains(&"dynamic".into()) => {
                    it.cookies = Cookies::Dynamic
                }
                ["cookie", ..] => it.cookies = Cookies::ServerLine,
                ["balance", ..] => algorithm = line.word(1).unwrap_or_default(),
                ["hash-type", ..] => is_consistent = line.word(1) != Ok("map-based"),
                _ => {}
            }
        }
        let is_hash = HASHES.contains(&algorithm.split('(').next().unwrap_or_default());
        Ok(NewServers { is_static: algorithm == "static-rr" || (is_hash && !is_consistent), ..it })
    }
}

fn words(line: &Directive, from: usize) -> Known<Vec<String>> {
    line.is_read.clone()?;
    line.words.iter().skip(from).map(|word| known(word).map(String::from)).collect()
}

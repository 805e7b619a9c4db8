//! A PEM file, cleaned up so that it can be sent as a payload on HAProxy's socket.

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

/// Its blocks, without the comments and empty lines around and in them. An empty line would end a payload,
/// and HAProxy would commit what came before it.
#[derive(Clone, Default)]
pub struct Pem {
    text: String,
    /// Whether OpenSSL reads the original as it is.
    pub was_tidy: bool,
}

impl Pem {
    pub fn new(original: &str) -> Result<Self> {
        ensure!(!original.contains('\0'), "it is not text in UTF-8. Convert DER, PKCS #12 or UTF-16 to PEM");
        // `cat` glues files together that do not end in a line break.
        let parted = original.replace('\u{feff}', "").replace("----------BEGIN", "-----\n-----BEGIN");
        let (mut pem, mut is_inside) = (Pem { text: String::new(), was_tidy: parted == original }, false);
        for raw in parted.lines() {
            for (part, line) in raw.trim_end().split('\r').map(str::trim).enumerate() {
                is_inside |= line.starts_with("-----BEGIN ");
                if is_inside {
                    pem.was_tidy &= part == 0 && !line.is_empty() && raw.starts_with(line);
                    pem.text.extend([line, if line.is_empty() { "" } else { "\n" }]);
                }
                is_inside &= !line.starts_with("-----END ");
            }
        }
        ensure!(!is_inside, "its last block has no END line; it may have been cut short");
        ensure!(!pem.text.is_empty(), "it has no PEM block, which begins with a line `-----BEGIN`");
        Ok(pem)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each with its label.
    fn blocks(&self) -> impl Iterator<Item = (&str, &str)> {
        let starts = Vec::from_iter(self.text.match_indices("-----BEGIN ").map(|(start, _)| start));
        (0..starts.len()).map(move |place| {
            let block = &self.text[starts[place]..starts.get(place + 1).copied().unwrap_or(self.text.len())];
            (block["-----BEGIN ".len()..].split('-').next().unwrap_or_default(), block)
        })
    }

    /// The label and the content of each block that has one of these labels.
    pub fn decoded(&self, labels: &[&str]) -> Result<Vec<(&str, Vec<u8>)>> {
        let blocks = self.blocks().filter(|(label, _)| labels.contains(label));
        let contents = blocks.map(|(label, block)| {
            let body = String::from_iter(block.lines().filter(|line| !line.starts_with("-----")));
            BASE64_STANDARD.decode(body).map(|content| (label, content))
        });
        // The decoder's own error may quote the key.
        let damaged =
            |_| anyhow!("one of its blocks is damaged: it is not base64 between a BEGIN and its END");
        contents.collect::<Result<_, _>>().map_err(damaged)
    }

    fn only<'a>(&self, blocks: impl Iterator<Item = (&'a str, &'a str)>) -> Pem {
        Pem { text: blocks.map(|(_, block)| block).collect(), was_tidy: self.was_tidy }
    }

    pub fn keys(&self) -> Pem {
        self.only(self.blocks().filter(|(label, _)| label.ends_with("PRIVATE KEY")))
    }

    pub fn without_keys(&self) -> Pem {
        self.only(self.blocks().filter(|(label, _)| !label.ends_with("PRIVATE KEY")))
    }

    /// All certificates but the first.
    pub fn chain(&self) -> Pem {
        self.only(self.blocks().filter(|(label, _)| label.ends_with("CERTIFICATE")).skip(1))
    }

    pub fn dh_parameters(&self) -> Pem {
        self.only(self.blocks().filter(|(label, _)| label.ends_with("DH PARAMETERS")))
    }

    pub fn has_key(&self) -> bool {
        !self.keys().text.is_empty()
    }

    /// Whether a file with this can stay as it is.
    pub fn is_saved_form_of(&self, wanted: &Pem) -> bool {
        self.was_tidy && self.text == wanted.text
    }

    pub fn joined(&self, other: &Pem) -> Pem {
        Pem { text: [self.text(), other.text()].concat(), was_tidy: false }
    }
}

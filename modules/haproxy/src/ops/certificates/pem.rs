//! A PEM file as people save it, reduced to what a payload can carry.

use anyhow::{Result, ensure};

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

    pub fn has_key(&self) -> bool {
        self.text.contains("PRIVATE KEY-----")
    }

    pub fn joined(&self, other: &Pem) -> Pem {
        Pem { text: [self.text(), other.text()].concat(), was_tidy: false }
    }
}

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 1000;

/// A proxy's or server's name. It contains only what HAProxy allows in one, so it is safe in a command.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Name(CompactString);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("the name is empty; check the variable that it comes from".into());
        }
        if text.len() > MAX_BYTES {
            return Err(format!("the name is longer than {MAX_BYTES} bytes"));
        }
        match text.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.' | ':')) {
            Some(bad) => Err(format!(
                "{text:?} contains {bad:?}; a name in HAProxy has only letters, digits, '-', '_', '.' and ':'"
            )),
            None => Ok(Name(text.into())),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ServerId {
    pub backend: Name,
    pub name: Name,
}

impl ServerId {
    pub fn new(backend: &str, name: &str) -> Result<Self, String> {
        Ok(ServerId { backend: backend.parse()?, name: name.parse()? })
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.backend, self.name)
    }
}

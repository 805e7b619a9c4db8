use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;

const MAX_PATH_BYTES: usize = 107;

/// Where a command socket listens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
}

impl Address {
    /// As HAProxy writes where it listens. There, TCP needs no prefix.
    pub(crate) fn of_listener(text: &str) -> Option<Self> {
        Address::try_from(text.to_owned()).or_else(|_| Address::try_from(format!("tcp://{text}"))).ok()
    }

    /// The same for every spelling of a path.
    pub(crate) fn canonical(&self) -> String {
        match self {
            Address::Unix(path) => path.canonicalize().unwrap_or(path.clone()).display().to_string(),
            tcp => tcp.to_string(),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > 300 {
            return Err("the address is too long to be a socket's".into());
        }
        if let Some(bad) = text.chars().find(|c| c.is_whitespace() || c.is_control() || *c == ';') {
            return Err(format!("{text:?} contains {bad:?}; remove it"));
        }
        // As in HAProxy's own syntax, a missing host is the wildcard, which loopback reaches.
        for (prefix, loopback) in [("tcp://", "127.0.0.1"), ("ipv4@", "127.0.0.1"), ("ipv6@", "::1")] {
            if let Some(rest) = text.strip_prefix(prefix) {
                return tcp(rest, loopback).ok_or_else(|| format!("{text:?} is not {prefix}HOST:PORT"));
            }
        }
        let path = text.strip_prefix("unix@").or(text.strip_prefix("unix://")).unwrap_or(&text);
        if path.is_empty() {
            Err("the address is empty; check the variable that it comes from".into())
        } else if path.contains("://") || (!path.contains('/') && path.contains([':', '@'])) {
            Err(format!("{text:?} is neither a path nor tcp://HOST:PORT, ipv4@, ipv6@ or unix@"))
        } else if path.len() > MAX_PATH_BYTES {
            Err(format!("{text:?} is longer than a socket's path can be, {MAX_PATH_BYTES} bytes"))
        } else {
            Ok(Address::Unix(path.into()))
        }
    }
}

fn tcp(text: &str, loopback: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    let host = if matches!(host, "" | "*") { loopback } else { host };
    let valid = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
    Some(Address::Tcp { host: host.into(), port: port.parse().ok().filter(|port| valid && *port != 0)? })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Unix(path) => path.display().fmt(f),
            Address::Tcp { host, port } if host.contains(':') => write!(f, "tcp://[{host}]:{port}"),
            Address::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn reads_every_spelling() {
        for (text, meaning) in [
            ("/run/haproxy.sock", "/run/haproxy.sock"),
            ("unix@/run/a:b", "/run/a:b"),
            ("tcp://lb.example:9999", "tcp://lb.example:9999"),
            ("tcp://[::1]:9999", "tcp://[::1]:9999"),
            ("ipv6@::1:9999", "tcp://[::1]:9999"),
            ("ipv4@*:9999", "tcp://127.0.0.1:9999"),
            ("ipv6@:9999", "tcp://[::1]:9999"),
        ] {
            assert_eq!(Address::try_from(text.to_owned()).unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in
            ["", "unix@", "tcp://lb", "tcp://lb:0", "tcp://lb:70000", "lb:9999", "http://lb:1", "/a b"]
        {
            assert!(Address::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

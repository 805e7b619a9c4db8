use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use crate::reply::State;

/// Where servers send their traffic: an IP address, with one port or any.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    ip: IpAddr,
    port: Option<u16>,
}

impl Endpoint {
    pub fn is_of(&self, server: &State) -> bool {
        server.ip() == Some(self.ip) && self.port.is_none_or(|port| server.port == Some(port))
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&text);
        match (bare.parse::<IpAddr>(), text.parse::<SocketAddr>()) {
            (Ok(ip), _) => Ok(Endpoint { ip: ip.to_canonical(), port: None }),
            (_, Ok(both)) => Ok(Endpoint { ip: both.ip().to_canonical(), port: Some(both.port()) }),
            _ => Err(format!(
                "{:?} is neither an IP address nor IP:PORT",
                String::from_iter(text.chars().take(80))
            )),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn reads_addresses_and_nothing_else() {
        let read = |text: &str| Endpoint::try_from(text.to_owned()).ok().map(|it| it.to_string());
        for (text, meaning) in
            [("[::1]", "::1"), ("0::1", "::1"), ("[::1]:80", "[::1]:80"), ("::ffff:10.0.0.1", "10.0.0.1")]
        {
            assert_eq!(read(text).as_deref(), Some(meaning));
        }
        assert_eq!(["", "web1", "10.0.0.1:70000", "10.0.1"].map(read), [None, None, None, None]);
    }
}

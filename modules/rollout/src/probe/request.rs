//! What an HTTP probe asks for, checked when it is parsed.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;

use rustls::pki_types::ServerName;
use serde::Deserialize;

/// An HTTP GET.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub path: UrlPath,
    pub https: bool,
    /// By default, the server's address.
    pub host: Option<HostName>,
}

/// Safe in a request line.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct UrlPath(pub(super) String);

impl TryFrom<String> for UrlPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.starts_with('/') || text.len() > 2000 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!(
                "{text:.80?} is not a path such as /health; percent-encode spaces and the like"
            ));
        }
        // The HTTP library refuses these unless they are encoded.
        let encode = |text: String, sign: char| text.replace(sign, &format!("%{:X}", sign as u8));
        Ok(UrlPath(['"', '<', '>', '`'].into_iter().fold(text, encode)))
    }
}

/// A name or an address, with or without a port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName {
    /// Safe in a Host header.
    pub(super) header: String,
    /// Without the port.
    pub(super) name: ServerName<'static>,
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let header = if text.parse::<Ipv6Addr>().is_ok() { format!("[{text}]") } else { text };
        match server_name(&header) {
            Some(name) => Ok(HostName { header, name }),
            None => Err(format!(
                "{header:.80?} is not a name or an address, such as www.example.com or www.example.com:8443"
            )),
        }
    }
}

fn server_name(header: &str) -> Option<ServerName<'static>> {
    let is_port = |text: &str| !text.starts_with('+') && text.parse::<NonZeroU16>().is_ok();
    let host = header.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(header, |(host, _)| host);
    match host.strip_prefix('[') {
        Some(rest) => Some(IpAddr::V6(rest.strip_suffix(']')?.parse().ok()?).into()),
        None if host.contains(':') => None,
        None => host.to_owned().try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_request_line() {
        for text in ["", "health", "/a b", "/a\r\nHost: b"] {
            assert!(UrlPath::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_host_is_a_name_or_an_address_with_an_optional_port() {
        for (text, header, name) in [
            ("my_app", "my_app", "my_app"),
            ("www.example.com:8443", "www.example.com:8443", "www.example.com"),
            ("192.0.2.1:80", "192.0.2.1:80", "192.0.2.1"),
            ("2001:db8::1:80", "[2001:db8::1:80]", "2001:db8::1:80"),
            ("[::1]", "[::1]", "::1"),
            ("[::1]:80", "[::1]:80", "::1"),
        ] {
            let host = HostName::try_from(text.to_owned()).unwrap();
            assert_eq!((&*host.header, &*host.name.to_str()), (header, name));
        }
    }

    #[test]
    fn nothing_else_is_a_host() {
        let names = ["", "a b", "a\n", "a\r\nCookie: b", "a/b", "u@a", "http://a", "é", &"a.".repeat(200)];
        let ports = [":80", "a:", "a:0", "a:+80", "a:65536", "a:80:80", "[a]", "[::1", "1:2:3:4:5:6:7:8:80"];
        for text in names.into_iter().chain(ports) {
            assert!(HostName::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

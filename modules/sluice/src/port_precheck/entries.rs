//! The entries of the `ports` option.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use sluice_ports::address::{Host, Protocol, cut, parse_ports, quoted};
use sluice_ports::entry::{Entry, Target};
use sluice_protocol::{opt, options, read_options};

const MAX_ENTRIES: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;

options! {
    /// The long form of an entry, which the short forms are split into.
    struct Fields {
        name: Option<String> = opt::string(),
        host: Option<String> = opt::string(),
        port: Option<String> = opt::string(),
        protocol: Option<String> = opt::string(),
        enabled: bool = opt::boolean().default("true"),
    }
}

pub fn parse(values: Vec<Value>, default_host: &Host) -> Result<Vec<Entry>> {
    ensure!(
        values.len() <= MAX_ENTRIES,
        "ports has {} entries, over the limit of {MAX_ENTRIES}",
        values.len()
    );
    let entries = values.into_iter().enumerate().map(|(index, value)| {
        let place = match value.get("name").unwrap_or(&value) {
            Value::String(text) => format!("ports[{index}] ({})", quoted(text)),
            other => format!("ports[{index}] ({})", cut(&other.to_string())),
        };
        fields(value).and_then(|fields| fields.into_entry(&place, default_host)).context(place)
    });
    entries.collect()
}

fn fields(value: Value) -> Result<Fields> {
    match value {
        Value::Object(map) if !map.is_empty() => read_options(map),
        Value::Number(number) => short_form(&number.to_string()),
        Value::String(text) if !text.trim().is_empty() => short_form(text.trim()),
        Value::Null | Value::Object(_) | Value::String(_) => bail!("the entry is empty"),
        Value::Array(_) => bail!("the entry is a list; pass ports through the flatten filter"),
        Value::Bool(_) => bail!("the entry must be a port, a range, host:port or a dictionary"),
    }
}

/// Splits `[HOST:]PORTS[/PROTOCOL]`.
fn short_form(text: &str) -> Result<Fields> {
    let (host, rest) = text.rsplit_once(':').map_or((None, text), |(host, rest)| (Some(host), rest));
    ensure!(
        !rest.ends_with(']') && host.is_none_or(|host| !host.contains(':') || host.starts_with('[')),
        "write an address as HOST:PORT, and one of IPv6 as [fd00::1]:80"
    );
    let (port, protocol) = rest.split_once('/').map_or((rest, None), |(port, name)| (port, Some(name)));
    Ok(Fields {
        name: None,
        host: host.map(str::to_owned),
        port: Some(port.to_owned()),
        protocol: protocol.map(str::to_owned),
        enabled: true,
    })
}

impl Fields {
    fn into_entry(self, place: &str, default_host: &Host) -> Result<Entry> {
        let name = self.name.as_deref().map(str::trim).filter(|name| !name.is_empty());
        ensure!(
            name.is_none_or(|name| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)),
            "the name must be one line of at most {MAX_NAME_BYTES} bytes"
        );
        // A disabled service's variables are often left blank, so they are not looked at.
        let target = self.enabled.then(|| self.target(default_host)).transpose()?;
        Ok(Entry { place: place.to_owned(), name: name.map(str::to_owned), target })
    }

    fn target(&self, default_host: &Host) -> Result<Target> {
        Ok(Target {
            host: self.host.as_deref().map_or_else(|| Ok(default_host.clone()), str::parse)?,
            ports: parse_ports(self.port.as_deref().context("the entry has no port")?)?,
            protocol: self.protocol.as_deref().map_or(Ok(Protocol::Tcp), str::parse)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn one(value: Value) -> Result<Entry> {
        Ok(parse(vec![value], &Host::Name("vip".into()))?.remove(0))
    }

    #[test]
    fn every_form() {
        for (value, expected) in [
            (json!(80), "vip 80..=80 tcp"),
            (json!(" 80-82\r\n"), "vip 80..=82 tcp"),
            (json!("53/UDP"), "vip 53..=53 udp"),
            (json!("*:80"), "0.0.0.0 80..=80 tcp"),
            (json!("db : 1-2"), "db 1..=2 tcp"),
            (json!("[::1]:53/udp"), "::1 53..=53 udp"),
            (json!({"port": "80", "host": null, "enabled": "Yes "}), "vip 80..=80 tcp"),
            (json!({"port": 80.0, "host": "::1", "protocol": "udp"}), "::1 80..=80 udp"),
        ] {
            let Target { host, ports, protocol } = one(value).unwrap().target.unwrap();
            assert_eq!(format!("{host} {ports:?} {protocol}"), expected);
        }
    }

    #[test]
    fn a_disabled_entry_may_be_blank() {
        let entry = one(json!({"name": 7, "host": "", "port": "", "enabled": "False"})).unwrap();
        assert_eq!((entry.name.as_deref(), entry.target), (Some("7"), None));
    }

    #[test]
    fn an_error_names_the_entry_and_the_cause() {
        for (value, expected) in [
            (json!(null), "ports[0] (null): the entry is empty"),
            (json!(" "), r#"ports[0] (" "): the entry is empty"#),
            (json!({}), "ports[0] ({}): the entry is empty"),
            (json!([80]), "ports[0] ([80]): the entry is a list"),
            (json!(true), "ports[0] (true): the entry must be a port"),
            (json!(65536), "ports[0] (65536): port 65536 is out of range"),
            (json!(":80"), "the host is empty"),
            (json!("vip:"), "the port is empty"),
            (json!("::1:80"), "[fd00::1]:80"),
            (json!("[::1]"), "[fd00::1]:80"),
            (json!("80/sctp"), "must be tcp or udp"),
            (json!({"name": "web"}), r#"ports[0] ("web"): the entry has no port"#),
            (json!({"name": "web", "prot": 1}), "Did you mean port?"),
            (json!({"port": 1, "enabled": ""}), "enabled must be true or false"),
            (json!({"port": 1, "name": "a\nb"}), "one line"),
        ] {
            let message = format!("{:#}", one(value).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }

    fn anything() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            r"\PC{0,200}|(\[?[0-9a-f:.]{0,9}\]?:)?[0-9 -]{0,9}(/udp)?".prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            any::<Option<bool>>().prop_map(Value::from),
        ];
        scalar.prop_recursive(2, 8, 4, |inner| {
            prop::collection::vec(("name|host|port|protocol|enabled", inner), 0..4).prop_map(Value::from_iter)
        })
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn any_value_gives_real_ports_or_a_short_error(value in anything()) {
            match one(value) {
                Ok(entry) => prop_assert!(entry.target.is_none_or(|t| !t.ports.is_empty() && !t.ports.contains(&0))),
                Err(error) => {
                    let message = format!("{error:#}");
                    prop_assert!(message.starts_with("ports[0] (") && message.len() < 2000, "{message}");
                }
            }
        }

        #[test]
        fn the_short_and_long_forms_agree(ip: IpAddr, port in 1..=u16::MAX) {
            prop_assume!(!matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
            let expected = Some(Target { host: Host::Ip(ip.to_canonical()), ports: port..=port, protocol: Protocol::Tcp });
            prop_assert_eq!(&one(json!(SocketAddr::new(ip, port))).unwrap().target, &expected);
            prop_assert_eq!(&one(json!({"host": ip, "port": port})).unwrap().target, &expected);
        }
    }
}

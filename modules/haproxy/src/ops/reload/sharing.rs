//! Finds the addresses that two sections would begin to share. Pure.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::config::Bind;

/// A sentence for each TCP address, whose clients the kernel would deal out at random.
/// `listening` has an address for each socket of the old process.
pub fn newly_shared(binds: &[Bind], listening: &[SocketAddr]) -> Vec<String> {
    let mut sections = BTreeMap::<_, Vec<&str>>::new();
    for bind in binds.iter().filter(|bind| !bind.is_udp) {
        let ip = match bind.host.as_str() {
            "" | "*" => Ok(IpAddr::from(Ipv4Addr::UNSPECIFIED)),
            host => host.parse().map_err(|_| host),
        };
        let (first, last) = bind.ports.split_once('-').unwrap_or((&bind.ports, &bind.ports));
        for port in first.parse().unwrap_or(1_u16)..=last.parse().unwrap_or(0) {
            sections.entry((ip, port)).or_default().push(&bind.section);
        }
    }
    let mut shared = Vec::new();
    for ((ip, port), mut sections) in sections {
        let binds = sections.len();
        sections.dedup();
        let is_there = |it: &&SocketAddr| it.port() == port && (ip.is_err() || ip == Ok(it.ip()));
        if sections.len() > 1 && listening.iter().filter(is_there).count() < binds {
            let address =
                ip.map_or_else(|host| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string());
            shared.push(format!(
                "{} bind {address}, and would each get some of its clients. Give each an address of its own",
                sections.join(" and ")
            ));
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use crate::config::tests::parse;

    #[test]
    fn an_address_is_shared_however_it_is_written_unless_it_already_is() {
        for (one, other, sockets, is_refused) in [
            (":80", "0.0.0.0:80", 1, true),
            ("*:79-81", "ipv4@:80", 0, true),
            (":80", ":80", 2, false),
            (":80", "127.0.0.1:80", 1, false),
            (":80", "quic4@:80", 1, false),
            (":80\nbind :80", ":81", 1, false),
            (":80", ":80\ndisabled", 1, false),
        ] {
            let binds = parse(&format!("frontend a\nbind {one}\nfrontend b\nbind {other}")).binds();
            let shared = super::newly_shared(&binds, &vec!["0.0.0.0:80".parse().unwrap(); sockets]);
            assert_eq!(!shared.is_empty(), is_refused, "{one} {other}");
        }
    }
}

//! Rules as `iptables-save` prints them.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;

use super::rule::{self, Action, Rule, Set, Step};
use super::walk::Source;
use super::xtables;

/// One table.
pub struct Saved(pub String);

impl Source for Saved {
    fn chain(&mut self, name: &str) -> Result<Vec<Rule>> {
        let rules =
            self.0.lines().filter_map(|line| line.strip_prefix("-A ")?.strip_prefix(name)?.strip_prefix(' '));
        Ok(rules.map(parse).collect())
    }

    fn set(&mut self, _: &str) -> Result<Set> {
        Ok(Set::default())
    }
}

/// Reads what follows a chain's name.
pub fn parse(line: &str) -> Rule {
    let words = split(line);
    let (mut steps, mut module, mut negated) = (Vec::new(), "", false);
    let mut rest = words.as_slice();
    while let [option, after @ ..] = rest {
        let count = after.iter().take_while(|word| !word.starts_with(['-', '!'])).count();
        let (values, value) = (&after[..count], after.first().copied().unwrap_or_default());
        rest = &after[count..];
        match *option {
            "!" => {}
            "-m" => module = value,
            "-g" => steps.push(Step::Do(Action::Goto(value.into()))),
            "-j" => {
                target(value, rest, &mut steps);
                break;
            }
            // Its text may look like an option.
            "--comment" => rest = after.get(1..).unwrap_or_default(),
            _ => steps
                .push(condition(module, option, values, negated).unwrap_or(Step::depends_on(rule::UNKNOWN))),
        }
        negated = *option == "!";
    }
    steps
}

/// Splits at spaces outside quotes.
fn split(line: &str) -> Vec<&str> {
    let (mut quoted, mut escaped) = (false, false);
    let is_gap = |letter| {
        quoted ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        letter == ' ' && !quoted
    };
    line.split(is_gap).filter(|word| !word.is_empty()).collect()
}

fn condition(module: &str, option: &str, values: &[&str], negated: bool) -> Option<Step> {
    let value = values.last().copied().unwrap_or_default();
    Some(match option {
        "-p" => {
            let number = match value {
                "tcp" | "6" => 6,
                "udp" | "17" => 17,
                _ => 0,
            };
            Step::equals(rule::PROTOCOL, number, negated)
        }
        "-d" => {
            let (ip, prefix) = value.split_once('/')?;
            let (ip, prefix): (IpAddr, usize) = (ip.parse().ok()?, prefix.parse().ok()?);
            let (mut bounds, mut high) = (rule::octets(ip), rule::octets(ip));
            (prefix..high.len() * 8).for_each(|bit| high[bit / 8] |= 0x80 >> (bit % 8));
            let length = high.len() as u8;
            bounds.extend(high);
            Step::Within { at: rule::destination(ip.is_ipv6()), length, bounds, negated }
        }
        "--dport" | "--dports" | "--ports" => {
            let mut bounds = Vec::new();
            for range in value.split(',') {
                let (low, high) = range.split_once(':').unwrap_or((range, range));
                for port in [low, high] {
                    bounds.extend(port.parse::<u16>().ok()?.to_be_bytes());
                }
            }
            Step::Within { at: rule::PORT, length: 2, bounds, negated }
        }
        "--dst-type" => Step::constant(value.split(',').any(|kind| kind == "LOCAL") != negated),
        "--match-set" if value.split(',').any(|side| side != "src") => return None,
        "-s" | "-i" | "--sport" | "--sports" | "--tcp-flags" | "--src-type" | "--limit-iface-in"
        | "--ctstate" | "--match-set" => Step::depends_on(rule::VARIES),
        _ => xtables::is_about_clients(module).then(|| Step::depends_on(rule::VARIES))?,
    })
}

fn target(name: &str, options: &[&str], steps: &mut Rule) {
    let action = match name {
        "ACCEPT" | "DROP" => Action::Stop,
        "RETURN" => Action::Return,
        "TPROXY" => rule::TRANSPARENT_PROXY,
        "DNAT" | "REDIRECT" | "NETMAP" => {
            let to = options
                .iter()
                .skip_while(|word| !word.starts_with("--to"))
                .nth(1)
                .copied()
                .unwrap_or_default();
            let to = if name == "REDIRECT" { to.split('-').next().unwrap_or(to) } else { to };
            let (ip, port) = match (to.parse::<SocketAddr>(), to.parse(), to.trim_start_matches(':').parse())
            {
                (Ok(both), ..) => (Some(both.ip()), Some(both.port())),
                (_, Ok(ip), _) => (Some(ip), None),
                (.., Ok(port)) => (None, Some(port)),
                _ if to.is_empty() => (None, None),
                _ => return xtables::nat_to_many(steps),
            };
            return xtables::nat(name, ip.map(rule::octets).as_deref(), port.map(u16::to_be_bytes), steps);
        }
        // A target such as MARK passes for an empty chain, and lets the packet go on.
        chain => Action::Jump(chain.into()),
    };
    steps.push(Step::Do(action));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn no_comment_changes_a_rule(comment: String, port: u16) {
            let comment = comment.replace('\\', "\\\\").replace('"', "\\\"");
            let rule = |more: &str| parse(&format!("-p tcp {more} -m tcp ! --dport {port} -j RETURN"));
            prop_assert_eq!(rule("").len(), 3);
            prop_assert_eq!(rule(&format!("-m comment --comment \"{comment} -j DNAT\"")), rule(""));
            prop_assert_eq!(rule("-m comment --comment -j"), rule(""));
        }
    }
}

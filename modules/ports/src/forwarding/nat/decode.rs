//! The rules and sets of nftables, from netlink. The numbers are those of linux/netfilter/nf_tables.h.

use anyhow::{Context, Result};
use sluice_sys::netlink::{Attributes, list};

use super::rule::{self, Action, At, Element, Rule, Step};
use super::xtables;

const VALUE: u16 = 1;
const VERDICT: u16 = 2;

pub fn number(attributes: &Attributes, kind: u16) -> Result<u32> {
    attributes.bytes_or_zero(kind).map(u32::from_be_bytes)
}

fn value(attributes: &Attributes, kind: u16) -> Result<Vec<u8>> {
    let data = Attributes::parse(attributes.get(kind).unwrap_or_default())?;
    Ok(data.get(VALUE).unwrap_or_default().into())
}

fn action(attributes: &Attributes, kind: u16) -> Result<Option<Action>> {
    let data = Attributes::parse(attributes.get(kind).unwrap_or_default())?;
    let Some(verdict) = data.get(VERDICT) else { return Ok(None) };
    let verdict = Attributes::parse(verdict)?;
    Ok(Some(match number(&verdict, 1)?.cast_signed() {
        -1 | -2 => Action::Continue,
        -3 => Action::Jump(verdict.text(2)?),
        -4 => Action::Goto(verdict.text(2)?),
        -5 => Action::Return,
        _ => Action::Stop,
    }))
}

/// Reads a list of a set's elements.
pub fn elements(bytes: &[u8], all: &mut Vec<Element>) -> Result<()> {
    list(bytes, &mut |element| {
        let fields = Attributes::parse(element)?;
        all.push(Element {
            key: value(&fields, 1)?,
            last: Some(value(&fields, 10)?).filter(|last| !last.is_empty()),
            ends_interval: number(&fields, 3)? & 1 != 0,
            value: value(&fields, 2)?,
            action: action(&fields, 2)?,
        });
        Ok(())
    })
}

/// Reads a rule's list of expressions.
pub fn rule(bytes: &[u8]) -> Result<Rule> {
    let mut steps = Vec::new();
    list(bytes, &mut |bytes| {
        let outer = Attributes::parse(bytes)?;
        expression(&outer.text(1)?, &Attributes::parse(outer.get(2).unwrap_or_default())?, &mut steps)
    })?;
    Ok(steps)
}

fn expression(name: &str, fields: &Attributes, steps: &mut Rule) -> Result<()> {
    let number = |kind| number(fields, kind);
    let optional = |kind| -> Result<Option<At>> {
        // Four registers of 16 bytes, which also have numbers by fours of bytes.
        let offset = |number: u32| if number < 8 { number * 16 } else { (number - 4).wrapping_mul(4) } as At;
        Ok(fields.get(kind).and(Some(offset(number(kind)?))))
    };
    let register = |kind| optional(kind)?.context("a rule lacks a register");
    let load = |kind, from, length| register(kind).map(|to| Step::Copy { from, to, length });
    let within = |mut bounds: Vec<u8>, high: Vec<u8>, negated| {
        let length = high.len() as u8;
        bounds.extend(high);
        register(1).map(|at| Step::Within { at, length, bounds, negated })
    };
    let step = match name {
        "counter" | "log" | "objref" | "dynset" | "byteorder" | "last" => return Ok(()),
        // Without a register to load, these set something.
        "meta" | "ct" | "payload" if fields.get(1).is_none() => return Ok(()),
        "match" => {
            return xtables::condition(
                &fields.text(1)?,
                number(2)?,
                fields.get(3).unwrap_or_default(),
                steps,
            );
        }
        "target" => return xtables::target(&fields.text(1)?, fields.get(3).unwrap_or_default(), steps),
        "limit" | "quota" | "connlimit" => Step::depends_on(rule::VARIES),
        "numgen" => load(1, rule::VARIES, 4)?,
        "hash" => load(2, rule::VARIES, 4)?,
        "meta" => match number(2)? {
            1 => load(1, rule::ETHERTYPE, 2)?,
            15 => load(1, rule::FAMILY, 1)?,
            16 => load(1, rule::PROTOCOL, 1)?,
            // The incoming interface's name and kind; then its other traits, chance and the time.
            6 | 26 => load(1, rule::VARIES, 16)?,
            4 | 8 | 19 | 21 | 24 | 31 | 32 => load(1, rule::VARIES, 4)?,
            _ => load(1, rule::UNKNOWN, 16)?,
        },
        // The state, the direction and the status.
        "ct" if number(2)? <= 2 => load(1, rule::VARIES, 4)?,
        "payload" => {
            let (offset, length) = (number(3)?, number(4)?.min(64) as u8);
            let from = match (number(2)?, offset.saturating_add(length.into())) {
                (0, _) => rule::VARIES,
                (1, ..=40) => rule::NETWORK + offset as u8,
                (2, ..=20) => rule::TRANSPORT + offset as u8,
                _ => rule::UNKNOWN,
            };
            load(1, from, length)?
        }
        // The type of an address, which for the destination is local.
        "fib" if number(2)? == 3 => match number(3)? & 2 {
            0 => load(1, rule::VARIES, 4)?,
            _ => Step::Put { to: register(1)?, bytes: 2u32.to_ne_bytes().into() },
        },
        "bitwise" if number(6)? == 0 => {
            let mut bits = value(fields, 4)?;
            bits.extend(value(fields, 5)?);
            Step::Mask { from: register(1)?, to: register(2)?, bits }
        }
        "cmp" => {
            // In the order of their numbers: ==, !=, <, <=, >, >=.
            let (operator, given) = (number(2)?, value(fields, 3)?);
            let low = if matches!(operator, 3 | 4) { vec![0; given.len()] } else { given.clone() };
            let high = if matches!(operator, 2 | 5) { vec![0xff; given.len()] } else { given };
            within(low, high, matches!(operator, 1 | 2 | 4))?
        }
        "range" => within(value(fields, 3)?, value(fields, 4)?, number(2)? == 1)?,
        "lookup" => Step::Lookup {
            at: register(2)?,
            set: fields.text(1)?,
            to: optional(3)?,
            negated: number(5)? & 1 != 0,
        },
        "immediate" => match action(fields, 2)? {
            Some(action) => Step::Do(action),
            None => Step::Put { to: register(1)?, bytes: value(fields, 2)? },
        },
        "nat" => {
            // In a table for both families, it passes over packets of the other.
            if let family @ (rule::IPV4 | rule::IPV6) = number(2)? as u8 {
                steps.push(Step::equals(rule::FAMILY, family, false));
            }
            Step::Do(Action::Nat { address: optional(3)?, port: optional(5)? })
        }
        "redir" => Step::Do(Action::Redirect { port: optional(1)? }),
        "tproxy" => {
            if let family @ (rule::IPV4 | rule::IPV6) = number(1)? as u8 {
                steps.push(Step::equals(rule::FAMILY, family, false));
            }
            Step::Do(rule::TRANSPARENT_PROXY)
        }
        // It may be a condition, or load any register.
        _ => {
            steps.push(Step::depends_on(rule::UNKNOWN));
            Step::Copy { from: rule::UNKNOWN, to: 0, length: rule::REGISTER_BYTES }
        }
    };
    steps.push(step);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use sluice_sys::netlink::Writer;
    use sluice_sys::wait::Deadline;

    use super::super::rule::Set;
    use super::super::walk::{Source, Walker};
    use super::*;
    use crate::address::Protocol;

    struct Encoded(Vec<u8>);

    impl Source for Encoded {
        fn chain(&mut self, _: &str) -> Result<Vec<Rule>> {
            Ok(vec![rule(&self.0)?])
        }

        fn set(&mut self, _: &str) -> Result<Set> {
            Ok(Set::default())
        }
    }

    const NAMES: &[&str] =
        &["meta", "ct", "payload", "fib", "hash", "lookup", "match", "target", "cmp", "new"];

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn no_numbers_in_a_condition_change_where_a_rule_leads(
            name in select(NAMES),
            numbers in vec(prop_oneof![0..24u32, any::<u32>()], 0..7),
        ) {
            let mut writer = Writer::default();
            for (name, numbers) in [(name, &numbers[..]), ("redir", &[])] {
                writer.nest(1, |writer| {
                    writer.put_text(1, name);
                    writer.nest(2, |writer| (1..).zip(numbers).for_each(|(kind, n)| writer.put(kind, &n.to_be_bytes())));
                });
            }
            if let Ok(steps) = rule(&writer.0) {
                prop_assert_eq!(steps.last(), Some(&Step::Do(Action::Redirect { port: None })));
                let (mut source, deadline) = (Encoded(writer.0), Deadline::after(Duration::from_secs(60)));
                let hits = Walker::new(&mut source, &deadline).follow("a", Protocol::Udp, ([192, 0, 2, 1], 1).into());
                prop_assert!(hits.unwrap().len() <= 1);
            }
        }
    }
}

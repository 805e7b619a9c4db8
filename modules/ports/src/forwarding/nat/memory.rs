//! A new connection's first packet and the registers, with how well each byte is known. Pure.

use std::net::{IpAddr, SocketAddr};

use super::rule::{self, At, Element, Set};
use crate::address::Protocol;

/// Which clients a condition matches. `max` combines two conditions as AND, and `min` as OR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    Always,
    ForSome,
    Unknown,
    Never,
}

impl Match {
    pub fn negated_if(self, negated: bool) -> Self {
        match self {
            Match::Always if negated => Match::Never,
            Match::Never if negated => Match::Always,
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
struct Cell {
    value: u8,
    known: Match,
    /// The length of what was last loaded here, which tells the fields of a key apart.
    field: u8,
}

/// 256 cells, so that every [`At`] is a valid index.
pub struct Memory([Cell; 256]);

impl Memory {
    pub fn of(protocol: Protocol, to: SocketAddr) -> Self {
        let mut memory = Memory([Cell { value: 0, known: Match::Unknown, field: 0 }; 256]);
        (rule::NETWORK..rule::UNKNOWN).for_each(|at| memory.cell(at, 0).known = Match::ForSome);
        let number = if protocol == Protocol::Tcp { 6 } else { 17 };
        let (family, ethertype, offset) =
            if to.is_ipv6() { (rule::IPV6, [0x86, 0xdd], 6) } else { (rule::IPV4, [8, 0], 9) };
        memory.write(rule::NETWORK + offset, &[number]);
        memory.write(rule::destination(to.is_ipv6()), &rule::octets(to.ip()));
        memory.write(rule::PORT, &to.port().to_be_bytes());
        memory.write(rule::FAMILY, &[family, number]);
        memory.write(rule::ETHERTYPE, &ethertype);
        memory
    }

    fn get(&self, at: At, offset: usize) -> Cell {
        self.0[(usize::from(at) + offset) % 256]
    }

    fn cell(&mut self, at: At, offset: usize) -> &mut Cell {
        &mut self.0[(usize::from(at) + offset) % 256]
    }

    pub fn write(&mut self, to: At, bytes: &[u8]) {
        for (offset, &value) in bytes.iter().enumerate() {
            *self.cell(to, offset) = Cell { value, known: Match::Always, field: bytes.len() as u8 };
        }
    }

    /// Pads with zeros to whole registers, as the kernel does.
    pub fn copy(&mut self, from: At, to: At, length: u8) {
        for offset in 0..usize::from(length).next_multiple_of(4) {
            let zero = Cell { value: 0, known: Match::Always, field: 0 };
            let cell = if offset < length.into() { self.get(from, offset) } else { zero };
            *self.cell(to, offset) = Cell { field: length, ..cell };
        }
    }

    pub fn mask(&mut self, from: At, to: At, bits: &[u8]) {
        let (mask, flip) = bits.split_at(bits.len() / 2);
        for (offset, (mask, flip)) in mask.iter().zip(flip).enumerate() {
            let cell = self.get(from, offset);
            let known = if *mask == 0 { Match::Always } else { cell.known };
            *self.cell(to, offset) = Cell { value: (cell.value & mask) ^ flip, known, ..cell };
        }
    }

    /// The bytes, if they are the same for every client.
    fn read<const N: usize>(&self, at: At) -> Option<[u8; N]> {
        let is_known = (0..N).all(|offset| self.get(at, offset).known == Match::Always);
        is_known.then(|| std::array::from_fn(|offset| self.get(at, offset).value))
    }

    /// Where a NAT rule sends the packet, if that is known.
    pub fn rewritten(&self, old: SocketAddr, address: Option<At>, port: Option<At>) -> Option<SocketAddr> {
        let at = address.unwrap_or(rule::destination(old.is_ipv6()));
        let ip: IpAddr = if old.is_ipv6() { self.read::<16>(at)?.into() } else { self.read::<4>(at)?.into() };
        Some(SocketAddr::new(ip, u16::from_be_bytes(self.read(port.unwrap_or(rule::PORT))?)))
    }

    pub fn within(&self, at: At, low: &[u8], high: &[u8]) -> Match {
        // A bound is settled by the first byte that differs from it.
        let (mut at_low, mut at_high, mut matched) = (true, true, Match::Always);
        for (offset, (&lowest, &highest)) in low.iter().zip(high).enumerate() {
            let Cell { value, known, .. } = self.get(at, offset);
            if known != Match::Always {
                matched = matched.max(known);
                if !(at_low && at_high && lowest == highest) {
                    break;
                }
            } else if (at_low && value < lowest) || (at_high && value > highest) {
                return Match::Never;
            } else {
                (at_low, at_high) = (at_low && value == lowest, at_high && value == highest);
            }
        }
        matched
    }

    /// The elements that the key at a place may match.
    pub fn find<'a>(&self, at: At, set: &'a Set) -> Vec<(Match, &'a Element)> {
        let mut found: Vec<(Match, &Element)> = Vec::new();
        let mut below: Option<&Element> = None;
        for element in set.elements.iter().filter(|element| !element.key.is_empty()) {
            let matched = match &element.last {
                None if set.has_intervals => match self.within(at, &element.key, &[0xff; 64]) {
                    Match::Always => {
                        // One interval may begin where another ends.
                        if below.is_none_or(|it| {
                            it.key < element.key || (it.key == element.key && it.ends_interval)
                        }) {
                            below = Some(element);
                        }
                        continue;
                    }
                    other => other,
                },
                last => self.fields_within(at, &element.key, last.as_ref().unwrap_or(&element.key)),
            };
            if matched != Match::Never && !element.ends_interval {
                found.push((matched, element));
            }
        }
        if let Some(element) = below.filter(|element| !element.ends_interval) {
            found.push((Match::Always, element));
        }
        if let Some(other) = set.elements.iter().find(|element| element.key.is_empty()) {
            match found.first().map_or(Match::Always, |(matched, _)| matched.negated_if(true)) {
                Match::Never => {}
                matched => found.push((matched, other)),
            }
        }
        found
    }

    /// Each field of a concatenation has a range of its own.
    fn fields_within(&self, at: At, low: &[u8], high: &[u8]) -> Match {
        let (mut start, mut matched, length) = (0, Match::Always, low.len().min(high.len()));
        while start < length && matched != Match::Never {
            let end = length.min(start + usize::from(self.get(at, start).field.max(1)).next_multiple_of(4));
            matched =
                matched.max(self.within(at.wrapping_add(start as u8), &low[start..end], &high[start..end]));
            start = end;
        }
        matched
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn a_port_compares_as_a_number(port in 250..520u16, low in 250..520u16, high in 250..520u16) {
            let memory = Memory::of(Protocol::Tcp, ([192, 0, 2, 1], port).into());
            let matched = memory.within(rule::PORT, &low.to_be_bytes(), &high.to_be_bytes());
            prop_assert_eq!(matched, Match::Never.negated_if((low..=high).contains(&port)));
        }
    }

    /// nft merges conditions on neighbouring fields into one.
    #[test]
    fn a_known_port_decides_beside_the_clients_own() {
        let memory = Memory::of(Protocol::Tcp, ([192, 0, 2, 1], 80).into());
        for (ports, expected) in [([0, 9, 0, 80], Match::ForSome), ([0, 9, 0, 81], Match::Never)] {
            assert_eq!(memory.within(rule::TRANSPORT, &ports, &ports), expected);
        }
    }
}

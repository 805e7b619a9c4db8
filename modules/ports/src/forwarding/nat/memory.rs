//! A new connection's first packet and the registers, with how well each byte is known. Pure.

use std::net::{IpAddr, SocketAddr};

use super::rule::{self, At, Element, Set};
use crate::address::Protocol;

/// For whom a condition holds. Of two conditions, the later one here decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    Always,
    ForSome,
    Unknown,
    Never,
}

impl Holds {
    pub fn negated_if(self, negated: bool) -> Self {
        match self {
            Holds::Always if negated => Holds::Never,
            Holds::Never if negated => Holds::Always,
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
struct Cell {
    value: u8,
    known: Holds,
    /// The length of what was last loaded here, which tells the fields of a key apart.
    field: u8,
}

/// Every [`At`] is within it.
pub struct Memory([Cell; 256]);

impl Memory {
    pub fn of(protocol: Protocol, to: SocketAddr) -> Self {
        let mut memory = Memory([Cell { value: 0, known: Holds::Unknown, field: 0 }; 256]);
        (rule::NETWORK..rule::UNKNOWN).for_each(|at| memory.cell(at, 0).known = Holds::ForSome);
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
            *self.cell(to, offset) = Cell { value, known: Holds::Always, field: bytes.len() as u8 };
        }
    }

    /// Pads with zeros to whole registers, as the kernel does.
    pub fn copy(&mut self, from: At, to: At, length: u8) {
        for offset in 0..usize::from(length).next_multiple_of(4) {
            let zero = Cell { value: 0, known: Holds::Always, field: 0 };
            let cell = if offset < length.into() { self.get(from, offset) } else { zero };
            *self.cell(to, offset) = Cell { field: length, ..cell };
        }
    }

    pub fn mask(&mut self, from: At, to: At, bits: &[u8]) {
        let (mask, flip) = bits.split_at(bits.len() / 2);
        for (offset, (mask, flip)) in mask.iter().zip(flip).enumerate() {
            let cell = self.get(from, offset);
            let known = if *mask == 0 { Holds::Always } else { cell.known };
            *self.cell(to, offset) = Cell { value: (cell.value & mask) ^ flip, known, ..cell };
        }
    }

    /// The bytes, if they are the same for every client.
    fn read<const N: usize>(&self, at: At) -> Option<[u8; N]> {
        let is_known = (0..N).all(|offset| self.get(at, offset).known == Holds::Always);
        is_known.then(|| std::array::from_fn(|offset| self.get(at, offset).value))
    }

    /// Where a NAT rule sends the packet, if that is known.
    pub fn rewritten(&self, old: SocketAddr, address: Option<At>, port: Option<At>) -> Option<SocketAddr> {
        let at = address.unwrap_or(rule::destination(old.is_ipv6()));
        let ip: IpAddr = if old.is_ipv6() { self.read::<16>(at)?.into() } else { self.read::<4>(at)?.into() };
        Some(SocketAddr::new(ip, u16::from_be_bytes(self.read(port.unwrap_or(rule::PORT))?)))
    }

    pub fn within(&self, at: At, low: &[u8], high: &[u8]) -> Holds {
        // A bound is settled by the first byte that differs from it.
        let (mut at_low, mut at_high, mut holds) = (true, true, Holds::Always);
        for (offset, (&lowest, &highest)) in low.iter().zip(high).enumerate() {
            let Cell { value, known, .. } = self.get(at, offset);
            if known != Holds::Always {
                holds = holds.max(known);
                if !(at_low && at_high && lowest == highest) {
                    break;
                }
            } else if (at_low && value < lowest) || (at_high && value > highest) {
                return Holds::Never;
            } else {
                (at_low, at_high) = (at_low && value == lowest, at_high && value == highest);
            }
        }
        holds
    }

    /// The elements that the key at a place may match.
    pub fn find<'a>(&self, at: At, set: &'a Set) -> Vec<(Holds, &'a Element)> {
        let mut found: Vec<(Holds, &Element)> = Vec::new();
        let mut below: Option<&Element> = None;
        for element in set.elements.iter().filter(|element| !element.key.is_empty()) {
            let holds = match &element.last {
                None if set.has_intervals => match self.within(at, &element.key, &[0xff; 64]) {
                    Holds::Always => {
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
            if holds != Holds::Never && !element.ends_interval {
                found.push((holds, element));
            }
        }
        if let Some(element) = below.filter(|element| !element.ends_interval) {
            found.push((Holds::Always, element));
        }
        if let Some(other) = set.elements.iter().find(|element| element.key.is_empty()) {
            match found.first().map_or(Holds::Always, |(holds, _)| holds.negated_if(true)) {
                Holds::Never => {}
                holds => found.push((holds, other)),
            }
        }
        found
    }

    /// Each field of a concatenation has a range of its own.
    fn fields_within(&self, at: At, low: &[u8], high: &[u8]) -> Holds {
        let (mut start, mut holds, length) = (0, Holds::Always, low.len().min(high.len()));
        while start < length && holds != Holds::Never {
            let end = length.min(start + usize::from(self.get(at, start).field.max(1)).next_multiple_of(4));
            holds = holds.max(self.within(at.wrapping_add(start as u8), &low[start..end], &high[start..end]));
            start = end;
        }
        holds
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
            let holds = memory.within(rule::PORT, &low.to_be_bytes(), &high.to_be_bytes());
            prop_assert_eq!(holds, Holds::Never.negated_if((low..=high).contains(&port)));
        }
    }

    /// nft merges conditions on neighbouring fields into one.
    #[test]
    fn a_known_port_decides_beside_the_clients_own() {
        let memory = Memory::of(Protocol::Tcp, ([192, 0, 2, 1], 80).into());
        for (ports, expected) in [([0, 9, 0, 80], Holds::ForSome), ([0, 9, 0, 81], Holds::Never)] {
            assert_eq!(memory.within(rule::TRANSPORT, &ports, &ports), expected);
        }
    }
}

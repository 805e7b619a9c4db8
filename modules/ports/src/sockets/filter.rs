//! The inet_diag program that has the kernel pass over sockets on other ports.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

const JUMP: u8 = 1;
const PORT_AT_LEAST: u8 = 2;
const PORT_AT_MOST: u8 = 3;
/// True unless the socket was bound to its port by number.
const AUTOMATIC_PORT: u8 = 6;

/// The kernel runs the program for every socket, so it is kept short.
const MAX_RANGES: usize = 64;
const OP_BYTES: usize = 4;
const RANGE_BYTES: usize = 4 * OP_BYTES;

/// Passes sockets on the given ports, and perhaps some between them. With `ephemeral`, a socket
/// must also be in that range or have been bound by number.
///
/// An op that fails jumps ahead. A jump to the very end passes the socket, and one op beyond drops it.
pub fn compile(ports: &BTreeSet<u16>, ephemeral: Option<RangeInclusive<u16>>) -> Vec<u8> {
    let ranges = ranges(ports);
    let mut program = Vec::new();
    // Ranges ascend, so a port below this one can match no later one.
    let mut left = ranges.len() * (RANGE_BYTES + OP_BYTES) + OP_BYTES;
    let tail = if ephemeral.is_some() { OP_BYTES + RANGE_BYTES } else { 0 };
    for range in ranges {
        compare(&mut program, PORT_AT_LEAST, *range.start(), left + tail + OP_BYTES);
        compare(&mut program, PORT_AT_MOST, *range.end(), 3 * OP_BYTES);
        left -= RANGE_BYTES;
        op(&mut program, JUMP, OP_BYTES, left);
        left -= OP_BYTES;
    }
    op(&mut program, JUMP, OP_BYTES, left + tail + OP_BYTES);
    if let Some(range) = ephemeral {
        op(&mut program, AUTOMATIC_PORT, OP_BYTES, tail);
        compare(&mut program, PORT_AT_LEAST, *range.start(), RANGE_BYTES + OP_BYTES);
        compare(&mut program, PORT_AT_MOST, *range.end(), 3 * OP_BYTES);
    }
    program
}

fn op(program: &mut Vec<u8>, code: u8, yes: usize, no: usize) {
    program.extend([code, yes as u8]);
    program.extend((no as u16).to_ne_bytes());
}

fn compare(program: &mut Vec<u8>, code: u8, port: u16, no: usize) {
    op(program, code, 2 * OP_BYTES, no);
    op(program, 0, 0, port.into());
}

/// Covers the ports with few ranges, by bridging ever wider gaps.
fn ranges(ports: &BTreeSet<u16>) -> Vec<RangeInclusive<u16>> {
    let ports: Vec<u16> = ports.iter().copied().collect();
    let mut gap = 1;
    loop {
        let runs = ports.chunk_by(|a, b| b - a <= gap);
        if runs.clone().count() <= MAX_RANGES {
            return runs.map(|run| run[0]..=run[run.len() - 1]).collect();
        }
        gap *= 2;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn passes(program: &[u8], port: u16, automatic: bool) -> bool {
        let word = |at: usize| u16::from_ne_bytes([program[at], program[at + 1]]);
        let mut at = 0;
        while at < program.len() {
            let passed = match program[at] {
                PORT_AT_LEAST => port >= word(at + 6),
                PORT_AT_MOST => port <= word(at + 6),
                AUTOMATIC_PORT => automatic,
                _ => false,
            };
            at += usize::from(if passed { program[at + 1].into() } else { word(at + 2) });
        }
        assert!(at <= program.len() + OP_BYTES, "the kernel refuses a longer jump");
        at == program.len()
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn no_wanted_port_is_lost(ports in prop::collection::btree_set(any::<u16>(), 1..150), other: u16) {
            let (plain, outgoing) = (compile(&ports, None), compile(&ports, Some(30_000..=50_000)));
            for &port in &ports {
                prop_assert!(passes(&plain, port, true) && passes(&outgoing, port, false));
                prop_assert_eq!(passes(&outgoing, port, true), (30_000..=50_000).contains(&port));
            }
            if ports.len() <= MAX_RANGES && !ports.contains(&other) {
                prop_assert!(!passes(&plain, other, false) && !passes(&outgoing, other, false));
            }
        }
    }
}

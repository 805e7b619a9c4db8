//! The one form of a rule, modelled on nftables: steps that move and compare bytes in a small memory.

use std::net::IpAddr;

/// The error when nftables or iptables refuses to list its rules.
pub(super) const NEEDS_ROOT: &str = "that takes root, with CAP_NET_ADMIN";

/// A place in that memory. The kernel's registers come first, at the kernel's own offsets.
pub type At = u8;

/// Where a rule that has no registers of its own keeps the new destination.
pub const NEW_ADDRESS: At = 0;
pub const NEW_PORT: At = 16;
pub const REGISTER_BYTES: u8 = 80;
/// The packet's network header, and then the beginning of its transport header.
pub const NETWORK: At = 80;
pub const TRANSPORT: At = 120;
pub const PORT: At = TRANSPORT + 2;
pub const FAMILY: At = 140;
pub const PROTOCOL: At = 141;
pub const ETHERTYPE: At = 142;
/// Bytes that differ from client to client.
pub const VARIES: At = 144;
/// Bytes that cannot be known. There are enough to fill the registers.
pub const UNKNOWN: At = 176;

pub const IPV4: u8 = 2;
pub const IPV6: u8 = 10;

pub fn destination(is_ipv6: bool) -> At {
    NETWORK + if is_ipv6 { 24 } else { 16 }
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub type Rule = Vec<Step>;

#[derive(Debug, PartialEq)]
pub enum Step {
    Put {
        to: At,
        bytes: Vec<u8>,
    },
    Copy {
        from: At,
        to: At,
        length: u8,
    },
    /// `bits` has the mask, and then what to flip.
    Mask {
        from: At,
        to: At,
        bits: Vec<u8>,
    },
    /// `bounds` has the lowest and the highest value of each range.
    Within {
        at: At,
        length: u8,
        bounds: Vec<u8>,
        negated: bool,
    },
    /// A map's value goes `to` a register, unless it is an action.
    Lookup {
        at: At,
        set: String,
        to: Option<At>,
        negated: bool,
    },
    Do(Action),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Continue,
    Stop,
    Return,
    Jump(String),
    Goto(String),
    /// What is left out stays as it is.
    Nat {
        address: Option<At>,
        port: Option<At>,
    },
    /// To the primary address of the interface that the client came by.
    Redirect {
        port: Option<At>,
    },
}

/// TPROXY hands clients to another socket without rewriting them. An ordinary server never gets them.
pub const TRANSPARENT_PROXY: Action = Action::Nat { address: Some(VARIES), port: None };

impl Step {
    pub fn equals(at: At, value: u8, negated: bool) -> Self {
        Step::Within { at, length: 1, bounds: vec![value; 2], negated }
    }

    /// A condition on [`VARIES`] or [`UNKNOWN`].
    pub fn depends_on(at: At) -> Self {
        Step::equals(at, 0, false)
    }

    /// A condition whose result is known in advance, such as whether the destination is local.
    pub fn constant(is_true: bool) -> Self {
        Step::equals(FAMILY, 0, is_true)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Set {
    /// Whether an element without a `last` key reaches up to the next.
    pub has_intervals: bool,
    pub elements: Vec<Element>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Element {
    /// Empty for the element that matches when no other does.
    pub key: Vec<u8>,
    pub last: Option<Vec<u8>>,
    pub ends_interval: bool,
    pub value: Vec<u8>,
    pub action: Option<Action>,
}

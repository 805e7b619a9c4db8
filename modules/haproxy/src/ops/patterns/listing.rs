//! Entries as text: a line for each, as `show map` prints them and a payload takes them.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, bail, ensure};
use foldhash::{HashSet, HashSetExt};
use memchr::{memchr2, memchr3};

use crate::reply::{at_space, whole_lines};

pub(super) const BLANKS: [char; 2] = [' ', '\t'];
pub(super) const BYTE_ORDER_MARK: &str = "\u{feff}";

fn first_blank(text: &str) -> Option<usize> {
    memchr2(b' ', b'\t', text.as_bytes())
}

/// Text of an entry, for a message.
pub fn quoted(text: &str, is_secret: bool) -> String {
    if is_secret { "(hidden)".into() } else { format!("{:?}", String::from_iter(text.chars().take(80))) }
}

/// An address, with any mask.
pub(super) fn is_address(word: &str) -> bool {
    word.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
}

/// An address with no mask, or with one that HAProxy can read.
pub(super) fn is_network(entry: &str) -> bool {
    let (address, mask) = entry.split_once('/').unwrap_or((entry, "0"));
    let is_within = |most| mask.parse::<u8>().is_ok_and(|bits| bits <= most);
    match address.parse() {
        Ok(IpAddr::V4(_)) => is_within(32) || mask.parse::<Ipv4Addr>().is_ok(),
        Ok(IpAddr::V6(_)) => is_within(128),
        Err(_) => false,
    }
}

/// A line of a published list of addresses, without its comment or further columns. `None` if it is all comment.
/// A second address or a mask is no remark, so such a line stays whole, and HAProxy refuses it.
pub(super) fn without_remark(line: &str) -> Option<&str> {
    let data = line.split([';', '#']).next().unwrap_or_default().trim_matches(BLANKS);
    let (first, rest) = data.split_once(BLANKS).unwrap_or((data, ""));
    let says_more = rest.split([' ', '\t', '-', ',']).any(|word| is_address(word) || word.starts_with('/'));
    Some(if says_more { data } else { first }).filter(|entry| !entry.is_empty())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A line is a key, one space and a value, which may be empty.
    Map,
    /// A line is a pattern, which counts as its key.
    Acl,
}

impl Kind {
    pub fn split(self, line: &str) -> (&str, &str) {
        match self {
            Kind::Map => at_space(line),
            Kind::Acl => (line, ""),
        }
    }

    pub fn key(self, line: &str) -> &str {
        self.split(line).0
    }

    /// The key and the value that HAProxy reads from a line of a file, which has no line break.
    pub(super) fn read(self, line: &str) -> Option<(&str, &str)> {
        let entry =
            Some(line.trim_start_matches(BLANKS)).filter(|it| !it.is_empty() && !line.starts_with('#'))?;
        Some(match (self, first_blank(entry)) {
            (Kind::Map, Some(end)) => (&entry[..end], entry[end..].trim_matches(BLANKS)),
            _ => (entry, ""),
        })
    }

    /// Whether a key has what its writer hardly meant: HAProxy takes an indented comment, a pattern's trailing
    /// blank and invisible characters for text to match.
    pub(super) fn is_suspect(self, line: &str) -> bool {
        let key = self.key(line);
        let is_invisible = |it| {
            matches!(it, '\u{1a}' | '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{3000}' | '\u{feff}')
        };
        key.starts_with('#') || key.ends_with(BLANKS) || key.contains(is_invisible)
    }

    /// Refuses what a file would give back as something else.
    pub(super) fn require_storable(self, key: &str, value: &str) -> Result<()> {
        let either = |test: fn(&str) -> bool| test(key) || test(value);
        let fault = match () {
            () if key.is_empty() => "it is empty",
            () if either(|it| memchr3(b'\n', b'\r', 0, it.as_bytes()).is_some()) => {
                "it has a line break or a NUL"
            }
            () if either(|it| !it.is_ascii() && it.contains(char::REPLACEMENT_CHARACTER)) => {
                "it is not UTF-8"
            }
            () if key.starts_with('#') => "it begins with #",
            () if key.starts_with(BYTE_ORDER_MARK) => "it begins with a byte order mark",
            () if self == Kind::Map && first_blank(key).is_some() => {
                "a map's key cannot have a space or a tab"
            }
            () if key.starts_with(BLANKS) => "it begins with a space or a tab",
            () if value.trim_matches(BLANKS) != value => "its value begins or ends with a space or a tab",
            () => return Ok(()),
        };
        bail!("HAProxy's file cannot store this entry: {fault}")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing(String);

impl Listing {
    /// Adds an entry of the user's.
    pub fn add(&mut self, kind: Kind, key: &str, value: &str) -> Result<()> {
        kind.require_storable(key, value)?;
        self.push(kind, key, value);
        Ok(())
    }

    pub(super) fn push(&mut self, kind: Kind, key: &str, value: &str) {
        self.0.extend([key, if kind == Kind::Map { " " } else { "" }, value, "\n"]);
    }

    pub(super) fn of(lines: &[&str]) -> Self {
        Listing(lines.iter().flat_map(|line| [line, "\n"]).collect())
    }

    /// Reads a file as a person has saved it. Blanks around a line mean nothing.
    pub fn parse(kind: Kind, text: &str) -> Result<Self> {
        ensure!(!text.contains('\0'), "it has NUL bytes, as a file in UTF-16 does. Save it as UTF-8");
        let mut listing = Listing::default();
        for (number, line) in (1..).zip(text.split('\n')) {
            for line in line.trim_start_matches(BYTE_ORDER_MARK).split('\r') {
                if let Some((key, value)) = kind.read(line.trim()) {
                    listing.add(kind, key, value).with_context(|| format!("line {number}"))?;
                }
            }
        }
        Ok(listing)
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        whole_lines(&self.0)
    }

    /// Keeps the first entry of each key, which is the one that HAProxy uses. Returns the keys of the
    /// others, where their value differs.
    pub fn drop_duplicates(&mut self, kind: Kind) -> Vec<String> {
        let lines = Vec::from_iter(self.lines());
        let mut seen = HashSet::with_capacity(lines.len());
        let (firsts, later): (Vec<&str>, Vec<&str>) =
            lines.into_iter().partition(|line| seen.insert(kind.key(line)));
        if later.is_empty() {
            return Vec::new();
        }
        let kept = HashSet::<&str>::from_iter(firsts.iter().copied());
        let overruled =
            later.iter().filter(|line| !kept.contains(*line)).map(|line| kind.key(line).into()).collect();
        *self = Listing::of(&firsts);
        overruled
    }
}

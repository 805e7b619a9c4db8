//! HAProxy's own file of a map or an ACL, read as HAProxy reads it and rewritten with its comments.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashMapExt};
use memchr::memchr;

use super::listing::{BLANKS, BYTE_ORDER_MARK, Kind, Listing};

pub struct File<'a> {
    kind: Kind,
    /// With their line breaks. Comments may be in any encoding.
    lines: Vec<&'a [u8]>,
    /// The line of each entry.
    places: Vec<usize>,
    pub entries: Listing,
    /// HAProxy would take it for the start of a key.
    pub has_byte_order_mark: bool,
}

impl<'a> File<'a> {
    pub fn parse(kind: Kind, bytes: &'a [u8]) -> Result<Self> {
        ensure!(!bytes.contains(&0), "it has NUL bytes, as a file in UTF-16 does. Save it as UTF-8");
        let text = bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes);
        let lines = Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n'));
        let (mut entries, mut places) = (Listing::default(), Vec::new());
        for (place, line) in lines.iter().enumerate() {
            let line = String::from_utf8_lossy(line);
            let line = line.trim_end_matches(['\n', '\r']);
            ensure!(
                memchr(b'\r', line.as_bytes()).is_none(),
                "HAProxy stops reading line {} at a CR. End lines with LF or CRLF",
                place + 1
            );
            if let Some((key, value)) = kind.read(line) {
                entries.push(kind, key, value);
                places.push(place);
            }
        }
        Ok(File { kind, lines, places, entries, has_byte_order_mark: text.len() < bytes.len() })
    }

    /// The file with these entries. The comments above an entry move with it, or pass to the next when it goes.
    pub fn render(&self, wanted: &[&str]) -> Vec<u8> {
        let had = Vec::from_iter(self.entries.lines());
        let origins = origins(self.kind, &had, wanted);
        let mut stays = vec![false; had.len()];
        origins.iter().flatten().for_each(|entry| stays[*entry] = true);
        let mut out = Output::like(self.lines.first().copied().unwrap_or_default());
        let header_end = self.places.first().copied().unwrap_or(self.lines.len());
        self.lines[..header_end].iter().for_each(|line| out.line(line));

        // Writes the comments between this entry, or the file's end, and the nearest entry above that stays.
        let comments_above = |entry: usize, out: &mut Output| {
            let first = stays[..entry].iter().rposition(|stays| *stays).unwrap_or(0);
            for above in first..entry {
                let end = self.places.get(above + 1).copied().unwrap_or(self.lines.len());
                self.lines[self.places[above] + 1..end].iter().for_each(|line| out.line(line));
            }
        };
        let known = origins.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        for (line, origin) in wanted[..known].iter().zip(origins) {
            let Some(entry) = origin else {
                out.entry(self.kind, line);
                continue;
            };
            comments_above(entry, &mut out);
            let old = self.lines[self.places[entry]];
            match had[entry] == *line {
                true => out.line(old),
                false => out.line(&with_value(old, self.kind.split(line).1)),
            }
        }
        comments_above(had.len(), &mut out);
        wanted[known..].iter().for_each(|line| out.entry(self.kind, line));
        out.bytes
    }
}

/// For each wanted entry, the one of its key that it continues. Duplicates pair off in order.
fn origins(kind: Kind, had: &[&str], wanted: &[&str]) -> Vec<Option<usize>> {
    let (mut first, mut next) = (HashMap::with_capacity(had.len()), vec![None; had.len()]);
    for (entry, line) in had.iter().enumerate().rev() {
        next[entry] = first.insert(kind.key(line), Some(entry)).flatten();
    }
    let mut take = |key| {
        let slot = first.get_mut(key)?;
        std::mem::replace(slot, next[(*slot)?])
    };
    wanted.iter().map(|line| take(kind.key(line))).collect()
}

/// Keeps the line's indent, and the blanks that align its value.
fn with_value(line: &[u8], value: &str) -> Vec<u8> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_end_matches(['\n', '\r']);
    let old = line
        .trim_start_matches(BLANKS)
        .trim_start_matches(|it| !BLANKS.contains(&it))
        .trim_start_matches(BLANKS);
    let start = &line[..line.len() - old.len()];
    [start, if start.ends_with(BLANKS) { "" } else { " " }, value].concat().into()
}

struct Output {
    bytes: Vec<u8>,
    line_break: &'static [u8],
}

impl Output {
    fn like(line: &[u8]) -> Self {
        Output { bytes: Vec::new(), line_break: if line.ends_with(b"\r\n") { b"\r\n" } else { b"\n" } }
    }

    fn line(&mut self, line: &[u8]) {
        self.bytes.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            self.bytes.extend_from_slice(self.line_break);
        }
    }

    fn entry(&mut self, kind: Kind, line: &str) {
        self.line(if kind == Kind::Map { line.trim_end_matches(' ') } else { line }.as_bytes());
    }
}

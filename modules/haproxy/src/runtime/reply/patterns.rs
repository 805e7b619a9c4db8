//! `show map` and `show acl`, which answer alike.

use memchr::{memchr, memchr_iter};

use super::{Result, number, text, unexpected};

/// A file that HAProxy has loaded as a map or an ACL.
#[derive(Debug, PartialEq)]
pub struct PatternFile {
    pub name: String,
    /// Whether a version has been prepared since the last commit.
    pub has_prepared: bool,
    /// The version in use, from HAProxy 2.4.
    pub version: Option<u32>,
}

/// Leaves out the ACLs whose patterns stand in the configuration.
pub fn pattern_files(reply: &[u8]) -> Result<Vec<PatternFile>> {
    let text = text(reply);
    let rows = text.strip_prefix("# id (file)").ok_or_else(|| unexpected("show map", reply))?;
    let file = |row: &str| {
        let rest = row.split_once(" (")?.1;
        let (name, description) = rest.split_once(") pattern ").or_else(|| rest.split_once(") "))?;
        let field = |key| description.rsplit(' ').find_map(|word| word.strip_prefix(key));
        let version = field("curr_ver=").and_then(|digits| digits.parse().ok());
        let has_prepared = field("curr_ver=") != field("next_ver=");
        let file = PatternFile { name: name.into(), has_prepared, version };
        Some(file).filter(|_| !name.is_empty())
    };
    Ok(rows.lines().skip(1).filter_map(file).collect())
}

/// The lines that end in a line break. This and `at_space` run for each entry, where `str`'s own searches are slow.
pub fn whole_lines(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    memchr_iter(b'\n', text.as_bytes()).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// What stands before and after the first space.
pub fn at_space(line: &str) -> (&str, &str) {
    memchr(b' ', line.as_bytes()).map_or((line, ""), |space| (&line[..space], &line[space + 1..]))
}

/// The entries of one file, in HAProxy's order.
pub struct Entries(String);

impl Entries {
    /// Each is a pattern, or a key, a space and a value.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        whole_lines(&self.0).map(|row| at_space(row).1)
    }

    /// The entries' addresses in memory, which tell duplicates apart.
    pub fn pointers(&self) -> Result<Vec<u64>> {
        let pointer = |row: &str| u64::from_str_radix(row.strip_prefix("0x")?.split(' ').next()?, 16).ok();
        let pointers: Option<_> = whole_lines(&self.0).map(pointer).collect();
        pointers.ok_or_else(|| "`show map` gave an entry without its address".into())
    }
}

pub fn entries(reply: Vec<u8>) -> Result<Entries> {
    match reply.is_empty() || reply.starts_with(b"0x") {
        true => Ok(Entries(String::from_utf8(reply).unwrap_or_else(|error| text(error.as_bytes()).into()))),
        false => Err(unexpected("show map", &reply)),
    }
}

/// `get acl`, which has a line for each way in which rules match the file. Says whether all take it for addresses.
pub fn matches_addresses(reply: &[u8]) -> Result<bool> {
    let text = text(reply);
    Ok(!text.is_empty() && text.lines().all(|line| line.starts_with("type=ip,")))
}

/// `prepare map`.
pub fn version(reply: &[u8]) -> Result<u32> {
    let text = text(reply);
    let digits = text.strip_prefix("New version created:").ok_or_else(|| unexpected("prepare", reply))?;
    number("the version", digits.trim())
}

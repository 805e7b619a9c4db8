//! Which entries there should be, and the steps that lead there.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::listing::{BYTE_ORDER_MARK, Kind, Listing};

/// A listing here has no key twice.
pub enum Wish {
    Present(Listing),
    Absent(Listing),
    Exactly(Listing),
    /// What a reload would load.
    AsInFile,
}

/// The first entry of each key, which is the one that HAProxy uses.
fn by_key<'a>(kind: Kind, lines: &[&'a str]) -> HashMap<&'a str, &'a str> {
    lines.iter().rev().map(|line| (kind.key(line), *line)).collect()
}

impl Wish {
    /// The entries that it asks to be there or not, where it leaves the others as they are.
    pub(super) fn named(&self) -> Option<&Listing> {
        match self {
            Wish::Present(named) | Wish::Absent(named) => Some(named),
            Wish::Exactly(_) | Wish::AsInFile => None,
        }
    }

    /// Entries keep their places, new ones come last, and a key that is named is left at most once.
    pub(super) fn applied_to<'a>(&'a self, kind: Kind, mut lines: Vec<&'a str>) -> Vec<&'a str> {
        let named = match self {
            Wish::AsInFile => return lines,
            Wish::Exactly(all) => return all.lines().collect(),
            Wish::Present(named) | Wish::Absent(named) => named,
        };
        let is_present = matches!(self, Wish::Present(_));
        let mut unplaced: HashMap<_, _> =
            named.lines().map(|line| (kind.key(line), is_present.then_some(line))).collect();
        lines.retain_mut(|line| match unplaced.get_mut(kind.key(line)) {
            Some(wanted) => wanted.take().map(|wanted| *line = wanted).is_some(),
            None => true,
        });
        lines.extend(named.lines().filter(|line| unplaced[kind.key(line)].is_some()));
        lines
    }
}

/// How a process differs from the file, in the keys that are not named.
#[derive(Debug, Default, PartialEq)]
pub struct Drift<'a> {
    pub unsaved: Vec<&'a str>,
    pub unloaded: Vec<&'a str>,
    /// Keys with two values, and entries that no file can hold or whose key cannot be told from their value.
    pub unclear: Vec<&'a str>,
}

pub fn drift<'a>(kind: Kind, file: &[&'a str], live: &[&'a str], named: &Listing) -> Drift<'a> {
    let mut drift = Drift::default();
    if file == live {
        return drift;
    }
    let (saved, loaded) = (by_key(kind, file), by_key(kind, live));
    let mut settled: HashSet<&str> = named.lines().map(|line| kind.key(line)).collect();
    for line in live.iter().filter(|line| !line.starts_with(BYTE_ORDER_MARK)) {
        let (key, value) = kind.split(line);
        match saved.get(key) {
            _ if !settled.insert(key) => {}
            Some(same) if same == line => {}
            None if !value.contains(' ') && kind.require_storable(key, value).is_ok() => {
                drift.unsaved.push(line)
            }
            _ => drift.unclear.push(key),
        }
    }
    let is_unloaded =
        |line: &&&'a str| !loaded.contains_key(kind.key(line)) && settled.insert(kind.key(line));
    drift.unloaded = file.iter().filter(is_unloaded).copied().collect();
    drift
}

/// A key with its value before and after; `None` where it has no entry.
pub type Difference<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

pub fn differences<'a>(
    kind: Kind,
    before: &[&'a str],
    after: &[&'a str],
    found: &mut dyn FnMut(Difference<'a>),
) {
    let mut old: HashMap<&str, Option<&str>> = HashMap::with_capacity(before.len().max(after.len()));
    old.extend(before.iter().rev().map(|line| kind.split(line)).map(|(key, value)| (key, Some(value))));
    for (key, value) in after.iter().map(|line| kind.split(line)) {
        match old.insert(key, None) {
            None => found((key, None, Some(value))),
            Some(Some(was)) if was != value => found((key, Some(was), Some(value))),
            Some(_) => {}
        }
    }
    for key in before.iter().map(|line| kind.key(line)) {
        if let Some(was) = old.get_mut(key).and_then(Option::take) {
            found((key, Some(was), None));
        }
    }
}

/// Changes of single entries, by their place among the live ones, in the order to make them. A key that is
/// there before and after always has its old value or its new one.
#[derive(Debug, PartialEq)]
pub struct Steps<'a> {
    pub add: &'a [&'a str],
    pub set: Vec<(usize, &'a str)>,
    /// The last first, so that no duplicate comes to light.
    pub delete: Vec<usize>,
}

/// HAProxy only appends, so an entry moves by being added again before its old self goes.
pub fn steps<'a>(kind: Kind, live: &[&str], wanted: &'a [&'a str]) -> Steps<'a> {
    let (mut kept, mut set, mut delete) = (0, Vec::new(), Vec::new());
    for (place, line) in live.iter().enumerate() {
        match wanted.get(kept).map(|wanted| (wanted == line, kind.split(wanted))) {
            Some((true, _)) => kept += 1,
            // Only a payload can carry an empty value.
            Some((_, (key, value))) if key == kind.key(line) && !value.is_empty() => {
                set.push((place, value));
                kept += 1;
            }
            _ => delete.push(place),
        }
    }
    delete.reverse();
    Steps { add: &wanted[kept..], set, delete }
}

/// HAProxy 2 searches the whole list for each deletion.
const MAX_SINGLE_DELETIONS: usize = 100;

impl Steps<'_> {
    pub fn count(&self) -> usize {
        self.add.len() + self.set.len() + self.delete.len()
    }

    /// Whether named entries are better changed by these steps than by a new version.
    pub fn beat_a_version(&self, kind: Kind, persist: bool, has_prepared: bool) -> bool {
        match persist {
            // A version sends every entry again, and a running HAProxy refuses the host names of an IP list.
            true => kind == Kind::Acl && self.delete.len() <= MAX_SINGLE_DELETIONS,
            // A version would lose what HAProxy's own rules add meanwhile. But 3.2.0 crashes on setting a
            // key that a prepared version has too.
            false => !has_prepared || self.set.is_empty(),
        }
    }
}

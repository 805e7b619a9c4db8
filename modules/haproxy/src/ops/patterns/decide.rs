//! Which entries there should be, and the steps that lead there.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::listing::{Kind, Listing, without_remark};

/// A listing here has no key twice.
pub enum Wish {
    Present(Listing),
    Absent(Listing),
    Exactly(Listing),
    /// What a reload would load.
    AsInFile,
}

impl Wish {
    /// The entries that it asks to be there or not, where it leaves the others as they are.
    pub(super) fn named(&self) -> Option<&Listing> {
        match self {
            Wish::Present(named) | Wish::Absent(named) => Some(named),
            Wish::Exactly(_) | Wish::AsInFile => None,
        }
    }

    pub(super) fn given(&self) -> impl Iterator<Item = &str> {
        let listing = if let Wish::Exactly(all) = self { Some(all) } else { self.named() };
        listing.into_iter().flat_map(Listing::lines)
    }

    /// The same wish for an ACL of addresses.
    pub(super) fn without_remarks(&self) -> Wish {
        let mut bare = Listing::of(&Vec::from_iter(self.given().filter_map(without_remark)));
        bare.drop_duplicates(Kind::Acl);
        match self {
            Wish::Present(_) => Wish::Present(bare),
            Wish::Absent(_) => Wish::Absent(bare),
            Wish::Exactly(_) => Wish::Exactly(bare),
            Wish::AsInFile => Wish::AsInFile,
        }
    }

    /// The entries to go back to after a failure. What HAProxy's own rules have added meanwhile stays.
    pub(super) fn undone<'a>(&self, kind: Kind, mut before: Vec<&'a str>, now: &[&'a str]) -> Vec<&'a str> {
        if let Some(named) = self.named() {
            let known: HashSet<_> =
                named.lines().chain(before.iter().copied()).map(|it| kind.key(it)).collect();
            before.extend(now.iter().filter(|line| !known.contains(kind.key(line))));
        }
        before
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
    /// In reverse order, so that deleting an entry never exposes a later duplicate of its key.
    pub delete: Vec<usize>,
}

/// HAProxy can only append, so an entry is moved by adding it again and then deleting the old one.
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
    pub fn beat_a_version(&self, kind: Kind, is_as_in_file: bool, has_prepared: bool) -> bool {
        match is_as_in_file {
            // A version sends every entry again, and a running HAProxy refuses the host names of an IP list.
            true => kind == Kind::Acl && self.delete.len() <= MAX_SINGLE_DELETIONS,
            // A version would lose what HAProxy's own rules add meanwhile. But 3.2.0 crashes on setting a
            // key that a prepared version has too.
            false => !has_prepared || self.set.is_empty(),
        }
    }
}

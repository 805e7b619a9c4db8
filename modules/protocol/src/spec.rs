//! What a module's `ansible-doc` page says besides its options.
//!
//! Text is in Ansible's markup: `O(option)`, `V(value)`, `C(code)`.

pub struct Spec {
    /// Without the collection's prefix.
    pub name: &'static str,
    pub summary: &'static str,
    pub doc: &'static [&'static str],
    pub version_added: &'static str,
    pub notes: &'static [&'static str],
    /// False for a module that only reads, and so has no diff.
    pub makes_changes: bool,
    /// A YAML list of tasks.
    pub examples: &'static str,
    pub returns: &'static [Returned],
}

/// The type of a result.
#[derive(Clone, Copy)]
pub enum Shape {
    Str,
    Bool,
    Int,
    Float,
    Dict,
    List(&'static Shape),
}

/// A key of the result.
#[derive(Clone, Copy)]
pub struct Returned {
    pub name: &'static str,
    pub kind: Shape,
    pub doc: &'static str,
    pub when: &'static str,
    /// `None` for a key as old as its module.
    pub version_added: Option<&'static str>,
    /// The keys of a dict, or of each dict in a list.
    pub contains: &'static [Returned],
}

impl Returned {
    pub const fn new(name: &'static str, kind: Shape, doc: &'static str) -> Self {
        Returned { name, kind, doc, when: "success", version_added: None, contains: &[] }
    }

    pub const fn dict(name: &'static str, doc: &'static str, contains: &'static [Returned]) -> Self {
        Returned { contains, ..Self::new(name, Shape::Dict, doc) }
    }

    pub const fn dicts(name: &'static str, doc: &'static str, contains: &'static [Returned]) -> Self {
        Returned { contains, ..Self::new(name, Shape::List(&Shape::Dict), doc) }
    }

    pub const fn when(self, when: &'static str) -> Self {
        Returned { when, ..self }
    }

    pub const fn added(self, version: &'static str) -> Self {
        Returned { version_added: Some(version), ..self }
    }

    /// Joins two lists of keys. `N` is their total length.
    pub const fn joined<const N: usize>(first: &[Returned], second: &[Returned]) -> [Returned; N] {
        assert!(first.len() + second.len() == N);
        let mut all = [first[0]; N];
        let (head, tail) = all.split_at_mut(first.len());
        head.copy_from_slice(first);
        tail.copy_from_slice(second);
        all
    }
}

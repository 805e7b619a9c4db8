//! The one description of a module. Validation and the `ansible-doc` page both come from it.
//!
//! Each `doc` is a list of paragraphs in Ansible's markup: `O(option)`, `V(value)`, `C(code)`.

pub struct Spec {
    /// Without the collection's prefix.
    pub name: &'static str,
    pub summary: &'static str,
    pub doc: &'static [&'static str],
    pub options: &'static [Opt],
    pub notes: &'static [&'static str],
    /// False for a module that only reads, and so has no diff.
    pub makes_changes: bool,
    /// A YAML list of tasks.
    pub examples: &'static str,
    pub returns: &'static [Returned],
}

#[derive(Clone, Copy)]
pub enum Type {
    Str,
    Bool,
    Int,
    Float,
    Path,
    /// Any JSON value, passed on as it came.
    Raw,
    List(&'static Type),
    Dict(&'static [Opt]),
}

impl Type {
    /// Ansible's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Type::Str => "str",
            Type::Bool => "bool",
            Type::Int => "int",
            Type::Float => "float",
            Type::Path => "path",
            Type::Raw => "raw",
            Type::List(_) => "list",
            Type::Dict(_) => "dict",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Opt {
    pub name: &'static str,
    pub kind: Type,
    pub doc: &'static [&'static str],
    pub required: bool,
    /// Written as a user would write it, and coerced like a user's value.
    pub default: Option<&'static str>,
    pub choices: &'static [&'static str],
    /// Inclusive bounds of a number.
    pub range: Option<(i64, i64)>,
}

impl Opt {
    pub const fn new(name: &'static str, kind: Type, doc: &'static [&'static str]) -> Self {
        Opt { name, kind, doc, required: false, default: None, choices: &[], range: None }
    }

    pub const fn required(self) -> Self {
        Opt { required: true, ..self }
    }

    pub const fn default(self, value: &'static str) -> Self {
        Opt { default: Some(value), ..self }
    }

    pub const fn choices(self, choices: &'static [&'static str]) -> Self {
        Opt { choices, ..self }
    }

    pub const fn range(self, min: i64, max: i64) -> Self {
        Opt { range: Some((min, max)), ..self }
    }
}

/// A key of the result.
#[derive(Clone, Copy)]
pub struct Returned {
    pub name: &'static str,
    pub kind: Type,
    pub doc: &'static str,
    pub when: &'static str,
    /// The keys of a dict, or of each dict in a list.
    pub contains: &'static [Returned],
}

impl Returned {
    pub const fn new(name: &'static str, kind: Type, doc: &'static str) -> Self {
        Returned { name, kind, doc, when: "success", contains: &[] }
    }

    pub const fn dict(name: &'static str, doc: &'static str, contains: &'static [Returned]) -> Self {
        Returned { contains, ..Self::new(name, Type::Dict(&[]), doc) }
    }

    pub const fn dicts(name: &'static str, doc: &'static str, contains: &'static [Returned]) -> Self {
        Returned { contains, ..Self::new(name, Type::List(&Type::Dict(&[])), doc) }
    }

    pub const fn when(self, when: &'static str) -> Self {
        Returned { when, ..self }
    }
}

//! Each option is declared once. [`options!`](crate::options) makes that its spec, its field and its page.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
#[doc(hidden)]
pub use serde_json::Value;

/// Declares a struct of options. Each field has its Rust type, and after `=` what Ansible knows of it.
///
/// A doc comment is the option's description, in Ansible's markup; an empty line starts a paragraph.
/// `..field: Struct` takes in the options of another such struct. A field that the module never
/// reads is a compiler warning, so no option can be accepted and then ignored.
///
/// ```
/// use sluice_protocol::{opt, options};
///
/// options! {
///     struct Lamp {
///         /// How bright it is, from V(0) to V(9).
///         level: u8 = opt::int().default("5").range(0, 9).added("1.1.0"),
///     }
/// }
/// let given = [("level".to_owned(), " 7".into())].into_iter().collect();
/// assert_eq!(sluice_protocol::read_options::<Lamp>(given).unwrap().level, 7);
/// ```
#[macro_export]
macro_rules! options {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])* $field:ident: $type:ty = $opt:expr,)*
            $(..$group:ident: $group_type:ty,)*
        }
    )+) => {$(
        $(#[$attribute])*
        #[derive(serde::Deserialize)]
        $visibility struct $name {
            $($visibility $field: $type,)*
            $(#[serde(flatten)] $visibility $group: $group_type,)*
        }

        impl $crate::Options for $name {
            fn declared() -> Vec<$crate::Opt> {
                let own = vec![$($opt.declare(stringify!($field), concat!($($doc, "\n"),*))),*];
                [own, $(<$group_type as $crate::Options>::declared()),*].concat()
            }

            fn parse(validated: &$crate::opt::Value) -> anyhow::Result<Self> {
                Ok($name {
                    $($field: $crate::opt::field(validated, stringify!($field))?,)*
                    $($group: $crate::Options::parse(validated)?,)*
                })
            }
        }
    )+};
}

/// Implemented by [`options!`](crate::options).
pub trait Options: Sized {
    fn declared() -> Vec<Opt>;

    /// Builds the typed options from validated arguments. An error names the option.
    fn parse(validated: &Value) -> Result<Self>;
}

#[derive(Clone)]
pub enum Type {
    Str,
    Bool,
    Int,
    Float,
    Path,
    /// Any JSON value, passed on as it came.
    Raw,
    Dict(Vec<Opt>),
}

#[derive(Clone)]
pub struct Opt {
    pub name: &'static str,
    /// Lines, with an empty one between paragraphs.
    pub doc: &'static str,
    /// Of the value, or of each item of a list.
    pub kind: Type,
    pub is_list: bool,
    pub required: bool,
    /// Written as a user would write it, and coerced like a user's value.
    pub default: Option<&'static str>,
    /// A value matches in any letter case.
    pub choices: &'static [&'static str],
    /// Inclusive bounds of a number.
    pub range: Option<(i64, i64)>,
    /// `None` for an option as old as its module.
    pub version_added: Option<&'static str>,
    pub no_log: bool,
}

pub fn string() -> Opt {
    Opt::of(Type::Str)
}

pub fn boolean() -> Opt {
    Opt::of(Type::Bool)
}

/// False unless it is given.
pub fn flag() -> Opt {
    boolean().default("false")
}

pub fn int() -> Opt {
    Opt::of(Type::Int)
}

pub fn float() -> Opt {
    Opt::of(Type::Float)
}

pub fn path() -> Opt {
    Opt::of(Type::Path)
}

pub fn raw() -> Opt {
    Opt::of(Type::Raw)
}

pub fn dict<O: Options>() -> Opt {
    Opt::of(Type::Dict(O::declared()))
}

pub fn list(item: Opt) -> Opt {
    Opt { is_list: true, ..item }
}

impl Opt {
    fn of(kind: Type) -> Self {
        Opt {
            name: "",
            doc: "",
            kind,
            is_list: false,
            required: false,
            default: None,
            choices: &[],
            range: None,
            version_added: None,
            no_log: false,
        }
    }

    #[doc(hidden)]
    pub fn declare(self, field: &'static str, doc: &'static str) -> Self {
        Opt { name: option_name(field), doc, ..self }
    }

    pub fn required(self) -> Self {
        Opt { required: true, ..self }
    }

    pub fn default(self, value: &'static str) -> Self {
        Opt { default: Some(value), ..self }
    }

    pub fn choices(self, choices: &'static [&'static str]) -> Self {
        Opt { choices, ..self }
    }

    pub fn range(self, min: i64, max: i64) -> Self {
        Opt { range: Some((min, max)), ..self }
    }

    pub fn added(self, version: &'static str) -> Self {
        Opt { version_added: Some(version), ..self }
    }

    /// Keeps the value out of results, diffs, errors and command lines. Give the field the type
    /// [`Secret`](crate::Secret) too, which cannot be printed by accident.
    pub fn no_log(self) -> Self {
        Opt { no_log: true, ..self }
    }

    /// Whether it is secret, or has a suboption that is.
    pub fn has_secret(&self) -> bool {
        self.no_log || matches!(&self.kind, Type::Dict(inner) if inner.iter().any(Opt::has_secret))
    }
}

/// A field named as a keyword is spelled `r#type`.
fn option_name(field: &str) -> &str {
    field.trim_start_matches("r#")
}

#[doc(hidden)]
pub fn field<T: DeserializeOwned>(validated: &Value, field: &str) -> Result<T> {
    let name = option_name(field);
    serde_path_to_error::deserialize(&validated[name]).map_err(|error| {
        let inside = error.path().iter().map(|segment| match segment {
            serde_path_to_error::Segment::Seq { index } => format!("[{index}]"),
            key => format!(".{key}"),
        });
        anyhow!("option {name}{}: {}", inside.collect::<String>(), error.inner())
    })
}

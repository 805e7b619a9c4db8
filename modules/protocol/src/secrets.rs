//! Keeps the values of `no_log` options out of all that a module says.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::{Map, Value};

use crate::opt::{Opt, Type};

const MASK: &str = "********";
/// What Ansible's own modules show in `invocation`.
const HIDDEN: &str = "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER";
/// A message may quote one line of a secret. Shorter lines would mask ordinary words.
const MIN_LINE_BYTES: usize = 8;

/// The value of a `no_log` option. It cannot be printed or serialized, and a parse error does not quote it.
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Secret<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer)
            .map(Secret)
            .map_err(|_| D::Error::custom("its secret value is not valid"))
    }
}

/// The texts to mask, the longest first.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// Notes the secret values among validated arguments, and hides them there.
    pub fn take_from(&mut self, options: &[Opt], arguments: &mut Map<String, Value>) {
        for option in options {
            match (arguments.get_mut(option.name), &option.kind) {
                (None | Some(Value::Null), _) => {}
                (Some(value), _) if option.no_log => self.note(&std::mem::replace(value, HIDDEN.into())),
                (Some(Value::Object(map)), Type::Dict(inner)) => self.take_from(inner, map),
                (Some(Value::Array(items)), Type::Dict(inner)) => {
                    items
                        .iter_mut()
                        .filter_map(Value::as_object_mut)
                        .for_each(|map| self.take_from(inner, map));
                }
                _ => {}
            }
        }
        self.0.sort_by_key(|text| std::cmp::Reverse(text.len()));
    }

    fn note(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                let lines = text.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
                for piece in lines.chain([text.trim()]).filter(|piece| !piece.is_empty()) {
                    // Messages quote text as Rust or as JSON does.
                    let quoted = [format!("{piece:?}"), Value::from(piece).to_string()];
                    self.0.extend(quoted.map(|quoted| quoted[1..quoted.len() - 1].to_owned()));
                    self.0.push(piece.to_owned());
                }
            }
            Value::Number(number) => self.0.push(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.note(item)),
            Value::Object(map) => map.values().for_each(|item| self.note(item)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mask_text(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, MASK))
    }

    pub fn mask(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.mask_text(text).into(),
            Value::Number(number) if self.0.contains(&number.to_string()) => MASK.into(),
            Value::Array(items) => items.into_iter().map(|item| self.mask(item)).collect(),
            Value::Object(map) => {
                // A key is a result's own name unless it is a whole secret.
                let is_secret = |key: &str| self.0.iter().any(|secret| secret == key.trim());
                let key = |key: String| if is_secret(&key) { MASK.into() } else { key };
                map.into_iter().map(|(name, item)| (key(name), self.mask(item))).collect()
            }
            other => other,
        }
    }
}

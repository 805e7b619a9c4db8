//! Checks arguments against a list of options, and turns them into typed parameters.

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::spec::{Opt, Type};
use crate::{close_matches, coerce, expand};

const MAX_SHOWN_CHARS: usize = 80;

/// Coerces every option and fills in defaults. An option that is left out becomes null.
pub fn validate(options: &[Opt], given: Map<String, Value>) -> Result<Map<String, Value>> {
    validate_at("", options, given)
}

/// Builds typed parameters from validated arguments. An error names the option.
pub fn parse<T: DeserializeOwned>(validated: &Value) -> Result<T> {
    serde_path_to_error::deserialize(validated).map_err(|error| match error.path().iter().len() {
        0 => anyhow!("{}", error.inner()),
        _ => anyhow!("option {}: {}", error.path(), error.inner()),
    })
}

fn validate_at(prefix: &str, options: &[Opt], mut given: Map<String, Value>) -> Result<Map<String, Value>> {
    if let Some(unknown) = given.keys().find(|key| options.iter().all(|option| option.name != *key)) {
        let names = || options.iter().map(|option| option.name);
        let hint = close_matches(unknown, names()).first().map(|name| format!(" Did you mean {name}?"));
        bail!(
            "unknown option {}.{} The options are: {}",
            shown(&format!("{prefix}{unknown}").into()),
            hint.unwrap_or_default(),
            names().collect::<Vec<_>>().join(", ")
        );
    }
    let mut validated = Map::new();
    for option in options {
        let place = format!("{prefix}{}", option.name);
        let value = match given.remove(option.name).or_else(|| option.default.map(Value::from)) {
            None | Some(Value::Null) if option.required => bail!("missing required option {place}"),
            Some(Value::Null) if option.default.is_some() => {
                bail!("option {place} is null; give it a value, or leave it out with default(omit)")
            }
            None | Some(Value::Null) => Value::Null,
            Some(value) => convert(&place, option, option.kind, value)?,
        };
        validated.insert(option.name.to_owned(), value);
    }
    Ok(validated)
}

fn convert(place: &str, option: &Opt, kind: Type, value: Value) -> Result<Value> {
    let refuse =
        |wanted: &str, value: &Value| anyhow!("option {place} must be {wanted}, not {}", shown(value));
    let (converted, wanted) = match kind {
        Type::Raw => return Ok(value),
        Type::List(element) => {
            let items = coerce::list(value).map_err(|value| refuse("a list", &value))?;
            let items = items.into_iter().enumerate();
            return items
                .map(|(i, item)| convert(&format!("{place}[{i}]"), option, *element, item))
                .collect();
        }
        Type::Dict(options) => {
            let map = coerce::dict(value).map_err(|value| refuse("a dictionary", &value))?;
            return validate_at(&format!("{place}."), options, map).map(Value::Object);
        }
        Type::Str => (coerce::string(&value).map(Value::from), "a string"),
        Type::Path => (coerce::string(&value).map(|text| expand::path(&text).into()), "a path"),
        Type::Bool => (coerce::boolean(&value).map(Value::from), "true or false"),
        Type::Int => (coerce::integer(&value).map(Value::from), "a whole number"),
        Type::Float => (coerce::float(&value).map(Value::from), "a number"),
    };
    let converted = converted.ok_or_else(|| refuse(wanted, &value))?;
    if !option.choices.is_empty() && !option.choices.iter().any(|choice| converted == *choice) {
        return Err(refuse(&format!("one of {}", option.choices.join(", ")), &value));
    }
    if let (Some((min, max)), Some(number)) = (option.range, converted.as_f64())
        && !(min as f64..=max as f64).contains(&number)
    {
        return Err(refuse(&format!("between {min} and {max}"), &value));
    }
    Ok(converted)
}

/// A value as JSON, so that stray spaces and newlines show, cut to a readable length.
fn shown(value: &Value) -> String {
    let json = value.to_string();
    match json.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &json[..end]),
        None => json,
    }
}

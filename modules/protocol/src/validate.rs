//! Checks arguments against a list of options.

use anyhow::{Result, anyhow, bail};
use serde_json::{Map, Value};
use sluice_sys::text::close_matches;

use crate::opt::{Opt, Options, Type};
use crate::{coerce, expand};

const MAX_SHOWN_CHARS: usize = 80;

/// Coerces every option and fills in defaults. An option that is left out becomes null.
pub fn validate(options: &[Opt], given: Map<String, Value>) -> Result<Map<String, Value>> {
    validate_at("", options, given)
}

/// Validates arguments, and makes typed options of them.
pub fn read_options<O: Options>(given: Map<String, Value>) -> Result<O> {
    O::parse(&validate(&O::declared(), given)?.into())
}

fn validate_at(prefix: &str, options: &[Opt], mut given: Map<String, Value>) -> Result<Map<String, Value>> {
    if let Some(unknown) = given.keys().find(|key| options.iter().all(|option| option.name != *key)) {
        let names = || options.iter().map(|option| option.name);
        let hint = close_matches(unknown, names()).first().map(|name| format!(" Did you mean {name}?"));
        // A secret with a space in it, written as `key=value`, spills over into a key.
        let may_be_secret = hint.is_none() && options.iter().any(Opt::has_secret);
        bail!(
            "unknown option {}.{} The options are: {}",
            if may_be_secret { "(hidden)".into() } else { shown(&format!("{prefix}{unknown}").into()) },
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
            Some(value) if option.is_list => convert_list(&place, option, value)?,
            Some(value) => convert(&place, option, value)?,
        };
        validated.insert(option.name.to_owned(), value);
    }
    Ok(validated)
}

fn convert_list(place: &str, option: &Opt, value: Value) -> Result<Value> {
    let items = coerce::list(value).map_err(|value| refusal(place, option, "a list", &value))?;
    items.into_iter().enumerate().map(|(i, item)| convert(&format!("{place}[{i}]"), option, item)).collect()
}

fn convert(place: &str, option: &Opt, value: Value) -> Result<Value> {
    let refuse = |wanted: &str, value: &Value| refusal(place, option, wanted, value);
    let (converted, wanted) = match &option.kind {
        Type::Raw => return Ok(value),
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
    if !option.choices.is_empty() {
        let given = converted.as_str().unwrap_or_default().trim();
        let choice = option.choices.iter().find(|choice| choice.eq_ignore_ascii_case(given));
        let choice = choice.ok_or_else(|| refuse(&format!("one of {}", option.choices.join(", ")), &value));
        return choice.map(|choice| Value::from(*choice));
    }
    if let (Some((min, max)), Some(number)) = (option.range, converted.as_f64())
        && !(min as f64..=max as f64).contains(&number)
    {
        return Err(refuse(&format!("between {min} and {max}"), &value));
    }
    Ok(converted)
}

fn refusal(place: &str, option: &Opt, wanted: &str, value: &Value) -> anyhow::Error {
    match option.has_secret() {
        true => anyhow!("option {place} must be {wanted}"),
        false => anyhow!("option {place} must be {wanted}, not {}", shown(value)),
    }
}

/// A value as JSON, so that stray spaces and newlines show, cut to a readable length.
fn shown(value: &Value) -> String {
    let json = value.to_string();
    match json.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &json[..end]),
        None => json,
    }
}

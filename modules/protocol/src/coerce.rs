//! Ansible's conversions of one value. Each gives `None` for a value that it cannot convert.

use serde_json::{Map, Value};

pub fn string(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(true) => Some("True".into()),
        Value::Bool(false) => Some("False".into()),
        // Ansible would pass on Python's rendering of a list or a dict, which no option can use.
        _ => None,
    }
}

pub fn boolean(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::Number(number) => number.as_f64().filter(|n| *n == 0.0 || *n == 1.0).map(|n| n == 1.0),
        Value::String(text) => match text.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" | "on" | "1" | "true" | "t" => Some(true),
            "n" | "no" | "off" | "0" | "false" | "f" => Some(false),
            _ => None,
        },
        _ => None,
    }
}

pub fn float(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) => number.as_f64(),
        Value::String(text) => text.trim().replace('_', "").parse().ok().filter(|n: &f64| n.is_finite()),
        _ => None,
    }
}

pub fn integer(value: &Value) -> Option<i64> {
    const LARGEST_EXACT_FLOAT: f64 = (1u64 << 53) as f64;
    let exact = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
    exact.or_else(|| {
        float(value).filter(|n| n.fract() == 0.0 && n.abs() <= LARGEST_EXACT_FLOAT).map(|n| n as i64)
    })
}

pub fn list(value: Value) -> Result<Vec<Value>, Value> {
    match value {
        Value::Array(items) => Ok(items),
        Value::String(text) => Ok(text.split(',').map(Value::from).collect()),
        Value::Number(_) | Value::Bool(_) => Ok(vec![string(&value).into()]),
        other => Err(other),
    }
}

/// A dict, or a string that contains JSON or `key=value` pairs.
pub fn dict(value: Value) -> Result<Map<String, Value>, Value> {
    match value {
        Value::Object(map) => Ok(map),
        Value::String(ref text) if text.starts_with('{') => serde_json::from_str(text).map_err(|_| value),
        Value::String(ref text) if text.contains('=') => pairs(text).ok_or(value),
        other => Err(other),
    }
}

fn pairs(text: &str) -> Option<Map<String, Value>> {
    let mut fields = vec![String::new()];
    let mut quote = None;
    let mut letters = text.trim().chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\\', _) => fields.last_mut()?.extend(letters.next()),
            ('\'' | '"', None) => quote = Some(letter),
            (_, Some(open)) if letter == open => quote = None,
            (',' | ' ', None) => fields.push(String::new()),
            _ => fields.last_mut()?.push(letter),
        }
    }
    let fields = fields.iter().filter(|field| !field.is_empty());
    fields.map(|field| field.split_once('=').map(|(key, value)| (key.to_owned(), value.into()))).collect()
}

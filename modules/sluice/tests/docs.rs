//! What is generated from the registry is up to date. Under `make docs` these tests write it instead.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use sluice::MODULES;
use sluice::internal_rolling_step::options::Options;
use sluice::internal_rolling_step::reply::Reply;
use sluice_protocol::opt::Type;
use sluice_protocol::{Opt, Options as _, docs};

fn keep(file: &str, content: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../collection/plugins").join(file);
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, content).unwrap();
    }
    assert!(fs::read_to_string(&path).is_ok_and(|kept| kept == content), "{file} is stale: run `make docs`");
}

#[test]
fn each_module_has_its_page_with_examples_that_it_accepts() {
    for module in MODULES {
        docs::check_examples(module).unwrap();
        keep(&format!("modules/{}.py", module.spec.name), &docs::page(module));
    }
}

#[test]
fn the_controller_knows_each_module_and_its_secrets() {
    let mut manifest = BTreeMap::new();
    for module in MODULES {
        let secret =
            (module.options)().into_iter().filter(|option| option.has_secret()).map(|option| option.name);
        manifest.insert(module.spec.name, json!({"secret_options": Vec::from_iter(secret)}));
    }
    keep("plugin_utils/delivery/modules.json", &(serde_json::to_string_pretty(&manifest).unwrap() + "\n"));
}

const MESSAGES: &str = r#"# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What internal_rolling_step takes and returns. `make docs` writes this from its Rust types."""

from __future__ import annotations

from typing import Literal, TypedDict


class Result(TypedDict, total=False):
    changed: bool
    failed: bool
    msg: str
    warnings: list[str]
    diff: dict[str, str]
"#;

fn literal(choices: impl Iterator<Item = String>) -> String {
    format!("Literal[\n{}    ]", String::from_iter(choices.map(|choice| format!("        {choice},\n"))))
}

/// The class for some options, after those that it uses.
fn request_class(name: &str, options: &[Opt]) -> String {
    let (mut used, mut fields) = (String::new(), String::new());
    for option in options {
        let item = match &option.kind {
            _ if !option.choices.is_empty() => literal(option.choices.iter().map(|it| format!("{it:?}"))),
            Type::Str | Type::Path => "str".into(),
            Type::Bool => "bool".into(),
            Type::Int => "int".into(),
            Type::Float | Type::Raw => panic!("{} has a type that the controller does not know", option.name),
            Type::Dict(inner) => {
                let class = format!(
                    "{}{}Options",
                    option.name[..1].to_uppercase(),
                    option.name[1..].trim_end_matches('s')
                );
                used += &request_class(&class, inner);
                class
            }
        };
        fields += &format!(
            "    {}: {}\n",
            option.name,
            if option.is_list { format!("list[{item}]") } else { item }
        );
    }
    format!("{used}\n\nclass {name}(TypedDict, total=False):\n{fields}")
}

/// `None` is left out of the reply's own fields, and is null in those below them.
fn reply_type(schema: &Value, all: &Value, keeps_null: bool) -> String {
    let inner = |schema| reply_type(schema, all, true);
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return if all[name]["properties"].is_object() { name.into() } else { inner(&all[name]) };
    }
    let variants = schema["oneOf"].as_array().map_or(std::slice::from_ref(schema), |variants| variants);
    let choices =
        variants.iter().flat_map(|it| it["enum"].as_array().into_iter().flatten().chain(it.get("const")));
    if choices.clone().next().is_some() {
        return literal(choices.map(Value::to_string));
    }
    let of_kind = |kind: &Value| match kind.as_str().unwrap() {
        "array" => format!("list[{}]", inner(&schema["items"])),
        "object" => format!("dict[str, {}]", inner(&schema["additionalProperties"])),
        "string" => "str".into(),
        "integer" => "int".into(),
        "number" => "float".into(),
        "boolean" => "bool".into(),
        _ => "None".into(),
    };
    let mut kinds: Vec<String> = match (&schema["anyOf"], &schema["type"]) {
        (Value::Array(each), _) => each.iter().map(inner).collect(),
        (_, Value::Array(each)) => each.iter().map(of_kind).collect(),
        (_, kind) => vec![of_kind(kind)],
    };
    kinds.retain(|kind| keeps_null || kind != "None");
    kinds.join(" | ")
}

#[test]
fn the_controller_has_the_types_of_a_steps_request_and_reply() {
    let reply = schemars::schema_for!(Reply).to_value();
    let class = |head: String, schema: &Value, keeps_null| {
        let field =
            |(name, field)| format!("    {name}: {}\n", reply_type(field, &reply["$defs"], keeps_null));
        Some(format!(
            "\n\nclass {head}:\n{}",
            String::from_iter(schema["properties"].as_object()?.iter().map(field))
        ))
    };
    let parts = reply["$defs"].as_object().unwrap().iter();
    let parts =
        String::from_iter(parts.filter_map(|(name, part)| class(format!("{name}(TypedDict)"), part, true)));
    let whole = class("Reply(Result, total=False)".into(), &reply, false).unwrap();
    let request = request_class("Request", &Options::declared());
    keep("plugin_utils/rollout/core/messages.py", &[MESSAGES, &request, &parts, &whole].concat());
}

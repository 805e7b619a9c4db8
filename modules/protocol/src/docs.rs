//! Renders a module's `ansible-doc` page from its spec, and checks the examples against the spec.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::{Module, Opt, Returned, Spec, Type, parse, validate};

const PAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../collection/plugins/modules");
const WIDTH: usize = 110;
const HEADER: &str = "#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations
";

/// A module's documentation test. Under `make docs` it writes the page instead of comparing it.
pub fn check<M: Module>() {
    check_examples::<M>().unwrap();
    let path = Path::new(PAGES).join(M::SPEC.name).with_extension("py");
    let page = page(M::SPEC);
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(&path).is_ok_and(|kept| kept == page), "{path:?} is stale: run `make docs`");
}

fn check_examples<M: Module>() -> Result<()> {
    let tasks: Vec<Map<String, Value>> = serde_saphyr::from_str(M::SPEC.examples)?;
    let action = format!("sluice.lb.{}", M::SPEC.name);
    let calls: Vec<&Value> = tasks.iter().filter_map(|task| task.get(&action)).collect();
    ensure!(!calls.is_empty(), "no example uses {action}");
    for call in calls {
        let mut arguments = call.as_object().cloned().unwrap_or_default();
        let templated = arguments.values().any(is_template);
        fill_templates(M::SPEC.options, &mut arguments);
        let validated = validate(M::SPEC.options, arguments).with_context(|| call.to_string())?;
        // A stand-in has the right type, but need not be a valid name or address.
        if !templated {
            parse::<M::Params>(&validated.into()).with_context(|| call.to_string())?;
        }
    }
    Ok(())
}

fn is_template(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("{{"),
        Value::Array(items) => items.iter().any(is_template),
        Value::Object(map) => map.values().any(is_template),
        _ => false,
    }
}

fn fill_templates(options: &[Opt], arguments: &mut Map<String, Value>) {
    for option in options {
        if let Some(value) = arguments.get_mut(option.name) {
            fill_template(option, option.kind, value);
        }
    }
}

fn fill_template(option: &Opt, kind: Type, value: &mut Value) {
    match (kind, &mut *value) {
        (Type::Dict(options), Value::Object(map)) => fill_templates(options, map),
        (Type::List(element), Value::Array(items)) => {
            items.iter_mut().for_each(|item| fill_template(option, *element, item));
        }
        (Type::List(_), Value::String(text)) if text.contains("{{") => *value = json!([]),
        (_, Value::String(text)) if text.contains("{{") => {
            *value = json!(option.choices.first().unwrap_or(&"1"))
        }
        _ => {}
    }
}

fn page(spec: &Spec) -> String {
    let mut doc = Yaml::default();
    doc.line(0, &format!("module: {}", spec.name));
    doc.line(0, &format!("short_description: {}", json!(spec.summary)));
    doc.line(0, "version_added: 1.0.0");
    doc.line(0, "author: The sluice.lb authors (!UNKNOWN)");
    doc.paragraphs(0, "description", spec.doc);
    doc.line(0, "attributes:");
    let diff = if spec.makes_changes { "full" } else { "none" };
    doc.attribute("check_mode", "Runs in check mode, and changes nothing there.", "full");
    doc.attribute("diff_mode", "Shows what changed, or would change, in diff mode.", diff);
    doc.options(0, "options", spec.options);
    doc.paragraphs(0, "notes", spec.notes);
    let mut returns = Yaml::default();
    returns.returns(0, spec.returns);
    let examples = format!("{}\n", spec.examples.trim());
    let blocks = [("DOCUMENTATION", doc.0), ("EXAMPLES", examples), ("RETURN", returns.0)];
    blocks
        .iter()
        .fold(HEADER.into(), |page, (name, text)| format!("{page}\n{name} = r\"\"\"\n{text}\"\"\"\n"))
}

#[derive(Default)]
struct Yaml(String);

impl Yaml {
    fn line(&mut self, depth: usize, text: &str) {
        self.0.extend([&"  ".repeat(depth), text, "\n"]);
    }

    fn paragraphs(&mut self, depth: usize, key: &str, paragraphs: &[&str]) {
        if !paragraphs.is_empty() {
            self.line(depth, &format!("{key}:"));
        }
        let wrapping = textwrap::Options::new(WIDTH - 2 * (depth + 2))
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for paragraph in paragraphs {
            self.line(depth + 1, "- >-");
            textwrap::wrap(paragraph, &wrapping).iter().for_each(|line| self.line(depth + 2, line));
        }
    }

    fn attribute(&mut self, name: &str, description: &str, support: &str) {
        self.line(1, &format!("{name}:"));
        self.line(2, &format!("description: {description}"));
        self.line(2, &format!("support: {support}"));
    }

    fn entry(&mut self, depth: usize, name: &str, doc: &[&str], kind: Type) {
        self.line(depth, &format!("{name}:"));
        self.paragraphs(depth + 1, "description", doc);
        self.line(depth + 1, &format!("type: {}", kind.name()));
        if let Type::List(element) = kind {
            self.line(depth + 1, &format!("elements: {}", element.name()));
        }
    }

    fn options(&mut self, depth: usize, key: &str, options: &[Opt]) {
        self.line(depth, &format!("{key}:"));
        for option in options {
            self.entry(depth + 1, option.name, option.doc, option.kind);
            if option.required {
                self.line(depth + 2, "required: true");
            }
            match (option.default, option.kind) {
                (None, _) => {}
                (Some(default), Type::Bool | Type::Int | Type::Float) => {
                    self.line(depth + 2, &format!("default: {default}"));
                }
                (Some(default), _) => self.line(depth + 2, &format!("default: {}", json!(default))),
            }
            if !option.choices.is_empty() {
                let choices: Vec<String> = option.choices.iter().map(|c| json!(c).to_string()).collect();
                self.line(depth + 2, &format!("choices: [{}]", choices.join(", ")));
            }
            if let Type::Dict(inner) | Type::List(&Type::Dict(inner)) = option.kind {
                self.options(depth + 2, "suboptions", inner);
            }
        }
    }

    fn returns(&mut self, depth: usize, returns: &[Returned]) {
        for returned in returns {
            self.entry(depth, returned.name, &[returned.doc], returned.kind);
            self.line(depth + 1, &format!("returned: {}", returned.when));
            if !returned.contains.is_empty() {
                self.line(depth + 1, "contains:");
                self.returns(depth + 2, returned.contains);
            }
        }
    }
}

//! Renders a module's `ansible-doc` page from its spec, and checks the examples against the spec.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::opt::Type;
use crate::{Opt, Program, Returned, Shape, validate};

const WIDTH: usize = 110;
const HEADER: &str = "#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations
";

pub fn check_examples(program: &Program) -> Result<()> {
    let tasks: Vec<Map<String, Value>> = serde_saphyr::from_str(program.spec.examples)?;
    let action = format!("sluice.lb.{}", program.spec.name);
    let calls: Vec<&Value> = tasks.iter().filter_map(|task| task.get(&action)).collect();
    ensure!(!calls.is_empty(), "no example uses {action}");
    let options = (program.options)();
    for call in calls {
        let mut arguments = call.as_object().cloned().unwrap_or_default();
        let templated = arguments.values().any(is_template);
        fill_templates(&options, &mut arguments);
        let validated = validate(&options, arguments).with_context(|| call.to_string())?;
        // A stand-in has the right type, but need not be a valid name or address.
        if !templated {
            (program.accepts)(&validated.into()).with_context(|| call.to_string())?;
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
            fill_template(option, option.is_list, value);
        }
    }
}

fn fill_template(option: &Opt, is_list: bool, value: &mut Value) {
    match (&option.kind, &mut *value) {
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| fill_template(option, false, item)),
        (Type::Dict(options), Value::Object(map)) => fill_templates(options, map),
        (_, Value::String(text)) if is_list && text.contains("{{") => *value = json!([]),
        (_, Value::String(text)) if text.contains("{{") => {
            *value = json!(option.choices.first().unwrap_or(&"1"))
        }
        _ => {}
    }
}

pub fn page(program: &Program) -> String {
    let spec = program.spec;
    let mut doc = Yaml::default();
    doc.line(0, &format!("module: {}", spec.name));
    doc.line(0, &format!("short_description: {}", json!(spec.summary)));
    doc.line(0, &format!("version_added: {}", spec.version_added));
    doc.line(0, "author: The sluice.lb authors (!UNKNOWN)");
    doc.paragraphs(0, "description", spec.doc);
    doc.line(0, "attributes:");
    let diff = if spec.makes_changes { "full" } else { "none" };
    doc.attribute("check_mode", "Runs in check mode, and changes nothing there.", "full");
    doc.attribute("diff_mode", "Shows what changed, or would change, in diff mode.", diff);
    doc.options(0, "options", &(program.options)());
    doc.paragraphs(0, "notes", spec.notes);
    let mut returns = Yaml::default();
    returns.returns(0, spec.returns);
    let examples = format!("{}\n", spec.examples.trim());
    let blocks = [("DOCUMENTATION", doc.0), ("EXAMPLES", examples), ("RETURN", returns.0)];
    blocks
        .iter()
        .fold(HEADER.into(), |page, (name, text)| format!("{page}\n{name} = r\"\"\"\n{text}\"\"\"\n"))
}

fn type_name(kind: &Type) -> &'static str {
    match kind {
        Type::Str => "str",
        Type::Bool => "bool",
        Type::Int => "int",
        Type::Float => "float",
        Type::Path => "path",
        Type::Raw => "raw",
        Type::Dict(_) => "dict",
    }
}

fn shape_name(shape: Shape) -> &'static str {
    match shape {
        Shape::Str => "str",
        Shape::Bool => "bool",
        Shape::Int => "int",
        Shape::Float => "float",
        Shape::Dict => "dict",
        Shape::List(_) => "list",
    }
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

    /// `types` are its own and, for a list, its elements'.
    fn entry(
        &mut self,
        depth: usize,
        name: &str,
        doc: &[&str],
        types: (&str, Option<&str>),
        added: Option<&str>,
    ) {
        self.line(depth, &format!("{name}:"));
        self.paragraphs(depth + 1, "description", doc);
        for (key, value) in [("type", Some(types.0)), ("elements", types.1), ("version_added", added)] {
            value.inspect(|value| self.line(depth + 1, &format!("{key}: {value}")));
        }
    }

    fn options(&mut self, depth: usize, key: &str, options: &[Opt]) {
        self.line(depth, &format!("{key}:"));
        for option in options {
            let paragraphs =
                option.doc.split("\n\n").map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
            let secrecy =
                option.no_log.then(|| "Secret: it never shows in a result or on a command line.".into());
            let paragraphs: Vec<String> = paragraphs.chain(secrecy).collect();
            let paragraphs: Vec<&str> = paragraphs.iter().map(String::as_str).collect();
            let kind = type_name(&option.kind);
            let types = if option.is_list { ("list", Some(kind)) } else { (kind, None) };
            self.entry(depth + 1, option.name, &paragraphs, types, option.version_added);
            if option.required {
                self.line(depth + 2, "required: true");
            }
            match (option.default, &option.kind) {
                (None, _) => {}
                (Some(default), Type::Bool | Type::Int | Type::Float) => {
                    self.line(depth + 2, &format!("default: {default}"));
                }
                (Some(default), _) => self.line(depth + 2, &format!("default: {}", json!(default))),
            }
            if !option.choices.is_empty() {
                let choices: Vec<String> = option.choices.iter().map(|c| json!(c).to_string()).collect();
                let list = format!("choices: [{}]", choices.join(", "));
                let wrapping = textwrap::Options::new(WIDTH - 2 * (depth + 2)).subsequent_indent("  ");
                textwrap::wrap(&list, wrapping).iter().for_each(|line| self.line(depth + 2, line));
            }
            if let Type::Dict(inner) = &option.kind {
                self.options(depth + 2, "suboptions", inner);
            }
        }
    }

    fn returns(&mut self, depth: usize, returns: &[Returned]) {
        for returned in returns {
            let element = if let Shape::List(item) = returned.kind { Some(shape_name(*item)) } else { None };
            let types = (shape_name(returned.kind), element);
            self.entry(depth, returned.name, &[returned.doc], types, returned.version_added);
            self.line(depth + 1, &format!("returned: {}", returned.when));
            if !returned.contains.is_empty() {
                self.line(depth + 1, "contains:");
                self.returns(depth + 2, returned.contains);
            }
        }
    }
}

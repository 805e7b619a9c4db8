//! The way through a module, with one that does what its arguments say.

use std::env;
use std::io::Write;
use std::process::{self, Command, ExitCode};

use anyhow::{Result, bail, ensure};
use proptest::prelude::*;
use serde_json::{Value, json};
use sluice_protocol::input::Input;
use sluice_protocol::{Change, Module, Program, Report, Secret, Spec, opt, options};

options! {
    struct Obedient {
        apply: String = opt::string().default("work").choices(&["work", "refuse", "stumble", "panic", "panic early", "blab"]),
        path: Option<String> = opt::path(),
        items: Option<Vec<Item>> = opt::list(opt::dict::<Item>()),
        key: Option<Secret<String>> = opt::string().no_log(),
        vault: Option<Vault> = opt::dict::<Vault>(),
    }

    struct Item {
        size: u8 = opt::int().required(),
        label: Option<String> = opt::string(),
    }

    struct Vault {
        pin: Secret<u16> = opt::int().required().no_log(),
    }
}

impl Module for Obedient {
    const SPEC: &'static Spec = &Spec {
        name: "obedient",
        summary: "",
        doc: &[],
        version_added: "1.0.0",
        notes: &[],
        makes_changes: true,
        examples: "",
        returns: &[],
    };
    type Options = Self;

    fn plan(options: Self, report: &mut Report) -> Result<Self> {
        assert!(options.apply != "panic early", "told to panic {}", options.key().unwrap_or_default());
        report.set("path", &options.path);
        report.set(
            "items",
            Vec::from_iter(options.items.iter().flatten().map(|item| (item.size, &item.label))),
        );
        Ok(options)
    }

    fn changes(&self) -> Vec<Change> {
        vec![Change { subject: "lamp".into(), before: None, after: Some(self.key().unwrap_or("on").into()) }]
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let key = self.key().unwrap_or_default();
        match self.apply.as_str() {
            "refuse" => bail!("refused {key:?}"),
            "blab" => {
                report.warn(format!("line one is {}", key.lines().next().unwrap_or_default()));
                report.set(
                    "nested",
                    json!({key: [key], "pin": self.vault.as_ref().map(|vault| vault.pin.expose())}),
                );
                return Ok(());
            }
            _ => report.mark_changed(),
        }
        ensure!(self.apply != "stumble", "stumbled");
        assert!(self.apply == "work", "told to {} {key}", self.apply);
        Ok(())
    }
}

impl Obedient {
    fn key(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.expose().as_str())
    }
}

fn run_bytes(bytes: &[u8]) -> Value {
    let mut line = Vec::new();
    Program::of::<Obedient>().execute(&|| Input::parse(bytes)).0.write_to(&mut line).unwrap();
    serde_json::from_slice(&line).unwrap()
}

fn run(arguments: Value) -> Value {
    run_bytes(arguments.to_string().as_bytes())
}

#[test]
fn check_mode_stops_before_apply_and_shows_the_plan() {
    let result =
        run(json!({"apply": "panic", "_ansible_check_mode": true, "_ansible_diff": true, "_ansible_new": 1}));
    assert_eq!((&result["failed"], &result["changed"]), (&Value::Null, &json!(true)));
    assert_eq!(result["diff"], json!({"before": "", "after": "lamp: on\n"}));
}

#[test]
fn a_failure_says_changed_only_after_a_change() {
    let refused = run(json!({"apply": "refuse"}));
    assert_eq!((&refused["failed"], &refused["changed"]), (&json!(true), &json!(false)));
    let stumbled = run(json!({"apply": "stumble"}));
    assert_eq!((&stumbled["failed"], &stumbled["changed"]), (&json!(true), &json!(true)));
}

/// `run` prints its result and replaces the panic hook, so this test runs itself again as the module.
#[test]
fn a_panic_is_a_failure_that_has_changed_something_only_if_it_came_in_apply() {
    if let Some(file) = env::var_os("OBEDIENT_INPUT") {
        let status = Program::of::<Obedient>().run(&[file]);
        process::exit((status == ExitCode::FAILURE).into());
    }
    for (apply, changed) in [("panic", true), ("panic early", false)] {
        let mut input = tempfile::NamedTempFile::new().unwrap();
        write!(input, "{}", json!({"apply": apply, "key": "sesame"})).unwrap();
        let mut module = Command::new(env::current_exe().unwrap());
        module.args(["a_panic_is_a_failure", "--nocapture"]).env("OBEDIENT_INPUT", input.path());
        let output = module.output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let result: Value = serde_json::from_str(&text[text.find('{').unwrap()..]).unwrap();
        let message = "bug in sluice.lb.obedient, please report it: told to panic ********";
        assert_eq!(result, json!({"failed": true, "changed": changed, "msg": message}));
        assert_eq!((output.status.code(), output.stderr), (Some(1), Vec::new()));
    }
}

#[test]
fn suboptions_are_coerced_and_errors_say_where() {
    let result = run(json!({"items": [{"size": "5.0"}, "size=6 label='a b'", r#"{"size": 7}"#]}));
    let expected =
        json!([{"size": 5, "label": null}, {"size": 6, "label": "a b"}, {"size": 7, "label": null}]);
    assert_eq!(result["invocation"]["module_args"]["items"], expected);
    assert_eq!(run(json!({"items": [{"size": 1}, {}]}))["msg"], "missing required option items[1].size");
    assert!(run(json!({"items": [{"szie": 1}]}))["msg"].as_str().unwrap().contains("Did you mean size?"));
}

#[test]
fn a_value_that_the_field_refuses_is_named_by_its_place() {
    let result = run(json!({"items": [{"size": 1}, {"size": 300}]}));
    assert!(result["msg"].as_str().unwrap().starts_with("option items[1].size: "), "{result}");
}

#[test]
fn a_choice_takes_any_letter_case() {
    assert_eq!(run(json!({"apply": " WoRK"}))["invocation"]["module_args"]["apply"], "work");
    assert!(run(json!({"apply": "rest"}))["msg"].as_str().unwrap().contains("one of work, refuse"));
}

#[test]
fn a_secret_shows_nowhere() {
    let key = "sesame \"one\"\nsesame\\two\n";
    for (arguments, evidence) in [
        (json!({"key": key}), "NO_LOG_PARAMETER"),
        (json!({"key": key, "_ansible_diff": true}), "lamp: ********"),
        (json!({"key": key, "apply": "refuse"}), "refused \\\"********"),
        (json!({"key": key, "apply": "blab", "vault": {"pin": "4321"}}), "line one is ********"),
        (json!({"key": key, "path": key}), "********"),
        (json!({"key": [key]}), "option key must be a string"),
        (json!({"kye": key}), "Did you mean key?"),
        (json!({"vault": ["sesame"]}), "option vault must be a dictionary"),
        (json!({"vault": "pin=1 sesame=2"}), "unknown option"),
        (json!({"vault": {"pin": "sesame"}}), "option vault.pin must be a whole number"),
        (json!({"vault": {"pin": 432_100}}), "option vault.pin: its secret value is not valid"),
    ] {
        let said = run(arguments).to_string();
        assert!(said.contains(evidence) && !said.contains("sesame") && !said.contains("4321"), "{said}");
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "[${}~/=,'\"\\\\ a-z0-9é.]{0,20}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("size|label|x", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(sluice_sys::testing::seeded())]

    #[test]
    fn any_value_is_accepted_or_refused_by_name(option in "path|items", value in any_json()) {
        let result = run(json!({&option: value}));
        prop_assert!(result["msg"].as_str().is_none_or(|msg| msg.contains(&option)), "{}", result["msg"]);
    }

    #[test]
    fn any_bytes_are_refused_as_arguments(bytes in prop::collection::vec(any::<u8>(), 3..200)) {
        prop_assert!(run_bytes(&bytes)["msg"].as_str().unwrap().starts_with("the arguments"));
    }
}

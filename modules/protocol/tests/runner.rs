//! The way through a module, with one that does what its arguments say.

use anyhow::{Result, bail};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};
use sluice_protocol::input::Input;
use sluice_protocol::{Change, Module, Opt, Report, Spec, Type, execute};

#[derive(Deserialize)]
struct Obedient {
    apply: String,
}

impl Module for Obedient {
    const SPEC: &'static Spec = &Spec {
        name: "obedient",
        summary: "",
        doc: &[],
        options: &[
            Opt::new("apply", Type::Str, &[]).default("work"),
            Opt::new("path", Type::Path, &[]),
            Opt::new("items", Type::List(&Type::Dict(ITEM)), &[]),
        ],
        notes: &[],
        makes_changes: true,
        examples: "",
        returns: &[],
    };
    type Params = Self;

    fn plan(params: Self, _: &mut Report) -> Result<Self> {
        Ok(params)
    }

    fn changes(&self) -> Vec<Change> {
        vec![Change { subject: "lamp".into(), before: None, after: Some("on".into()) }]
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        if self.apply == "refuse" {
            bail!("refused");
        }
        report.mark_changed();
        assert!(self.apply == "work", "told to {}", self.apply);
        Ok(())
    }
}

const ITEM: &[Opt] = &[Opt::new("size", Type::Int, &[]).required(), Opt::new("label", Type::Str, &[])];

fn run_bytes(bytes: &[u8]) -> Value {
    serde_json::to_value(execute::<Obedient>(|| Input::parse(bytes)).0).unwrap()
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
    let panicked = run(json!({"apply": "panic"}));
    assert_eq!((&panicked["failed"], &panicked["changed"]), (&json!(true), &json!(true)));
    assert!(panicked["msg"].as_str().unwrap().contains("told to panic"));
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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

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

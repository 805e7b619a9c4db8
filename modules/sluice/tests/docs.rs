//! What is generated from the registry is up to date. Under `make docs` these tests write it instead.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde_json::json;
use sluice::MODULES;
use sluice_protocol::docs;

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
            (module.options)().into_iter().filter(|option| option.holds_secret()).map(|option| option.name);
        manifest.insert(module.spec.name, json!({"secret_options": Vec::from_iter(secret)}));
    }
    keep("plugin_utils/delivery/modules.json", &(serde_json::to_string_pretty(&manifest).unwrap() + "\n"));
}

//! The binary's side of Ansible's protocol: the path of a file in, one JSON object out.

use std::time::Duration;

use assert_cmd::Command;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_sluice");

/// The failure's message, under a cap on memory and time.
fn refusal_of(program: &str, arguments: &[&str], stdin: &[u8]) -> String {
    let mut command = Command::new("prlimit");
    command.args(["--as=536870912", "--cpu=10", program]).args(arguments).timeout(Duration::from_secs(60));
    let result: Value =
        serde_json::from_slice(&command.write_stdin(stdin).assert().code(1).get_output().stdout).unwrap();
    assert_eq!((&result["failed"], &result["changed"]), (&true.into(), &false.into()));
    result["msg"].as_str().unwrap().into()
}

fn refusal(arguments: &[&str], stdin: &[u8]) -> String {
    refusal_of(BINARY, &[&["haproxy"], arguments].concat(), stdin)
}

fn refusal_of_file(content: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    refusal(&[file.path().to_str().unwrap()], b"")
}

#[test]
fn files_as_people_save_them_are_read() {
    let plain = "{\n  \"wait\": true\n}\n";
    for content in [plain.to_owned(), format!("\u{feff}{}", plain.replace('\n', "\r\n"))] {
        assert_eq!(refusal_of_file(content.as_bytes()), "missing required option state");
        assert_eq!(refusal(&["-"], content.as_bytes()), "missing required option state");
    }
}

#[test]
fn the_arguments_may_stand_in_place_of_their_file() {
    assert_eq!(refusal(&[r#"{"wait": true}"#], b""), "missing required option state");
    assert!(refusal(&[r#"{"wait""#], b"").contains("not valid JSON"));
}

#[test]
fn what_is_not_arguments_is_named() {
    assert!(refusal(&[], b"").contains("takes the path of a JSON file"));
    assert!(refusal(&["/no/such/file"], b"").contains("/no/such/file"));
    assert!(refusal_of_file(b"\xff\xfe{\0}\0").contains("UTF-16"));
    assert!(refusal_of_file(b"state=enabled host=web1").contains("not valid JSON"));
    assert!(refusal_of_file(b"[]").contains("one JSON object"));
}

#[test]
fn size_and_nesting_are_limited() {
    assert!(refusal(&["/dev/zero"], b"").contains("over the limit of 8 MiB"));
    assert!(refusal_of_file("{\"a\":".repeat(1_000_000).as_bytes()).contains("recursion limit"));
}

#[test]
fn the_programs_name_picks_the_module() {
    let scratch = tempfile::tempdir().unwrap();
    let called = |name: String| {
        let link = scratch.path().join(name);
        std::os::unix::fs::symlink(BINARY, &link).unwrap();
        refusal_of(link.to_str().unwrap(), &[], b"")
    };
    let listing = Command::new(BINARY).arg("--list").unwrap().stdout;
    let modules: Vec<&str> = str::from_utf8(&listing).unwrap().lines().collect();
    assert_eq!(modules.len(), sluice::MODULES.len());
    for module in modules {
        for name in
            ["NAME", "sluice_lb_NAME", "AnsiballZ_NAME", "AnsiballZ_sluice_x86_64_0f_NAME", "my-NAME.bin"]
        {
            assert!(
                called(name.replace("NAME", module)).contains(&format!("sluice.lb.{module};")),
                "{name} {module}"
            );
        }
    }
    for name in ["drain", "lvs_service_info", "haproxy_facts"] {
        assert!(called(name.into()).contains("The modules are: haproxy, "), "{name}");
    }
}

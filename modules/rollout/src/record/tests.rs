use proptest::prelude::*;

use super::*;

const VERSION_1: &str = include_str!("../../../../tests/fixtures/rolling-v1.json");
const VERSION_2: &str = include_str!("../../../../tests/fixtures/rolling-v2.json");

fn json(bytes: &[u8]) -> serde_json::Value {
    serde_json::from_slice(bytes).unwrap()
}

fn error(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn version_1_opens_whole_also_as_an_editor_saves_it() {
    let mut expected = json(VERSION_1.as_bytes());
    expected["version"] = VERSION.into();
    expected["servers"].as_array_mut().unwrap().iter_mut().for_each(|entry| entry["served"] = true.into());
    for text in [VERSION_1.to_owned(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))] {
        assert_eq!(json(&render(&parse(text.as_bytes()).unwrap())), expected);
    }
}

#[test]
fn version_2_opens_whole() {
    let mut expected = json(VERSION_2.as_bytes());
    expected["version"] = VERSION.into();
    assert_eq!(json(&render(&parse(VERSION_2.as_bytes()).unwrap())), expected);
}

#[test]
fn names_a_later_version_whatever_its_shape() {
    assert!(error(r#"{"version": 4, "pools": 5}"#).contains("version 4"));
}

#[test]
fn refuses_what_is_too_large_or_too_deep() {
    assert!(error(&" ".repeat(MAX_BYTES + 1)).contains("larger than"));
    let deep =
        format!(r#"{{"version": 1, "servers": [{{"x": {}{}}}]}}"#, "[".repeat(99_999), "]".repeat(99_999));
    assert!(error(&deep).contains("recursion limit"));
}

#[test]
fn outlasts_the_process_and_leaves_nothing_when_empty() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("state/sluice.lb");
    let entries = parse(VERSION_1.as_bytes()).unwrap();
    assert!(Record::open(&folder).unwrap().replace(entries.clone()).is_err(), "written without the lock");
    Record::create(&folder).unwrap().replace(entries.clone()).unwrap();
    let mut record = Record::open(&folder).unwrap();
    assert_eq!(record.entries, entries);
    record.replace(entries[..1].to_vec()).unwrap();
    record.replace(Vec::new()).unwrap();
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn what_is_unfinished_outlasts_the_entries() {
    let scratch = tempfile::tempdir().unwrap();
    let handlers = vec!["restart".to_owned()];
    let hosts =
        unfinished::Hosts::from([("web1".into(), unfinished::Unfinished { handlers, has_bad_build: true })]);
    Record::open(scratch.path())
        .unwrap()
        .replace_whole(parse(VERSION_2.as_bytes()).unwrap(), hosts.clone())
        .unwrap();
    Record::open(scratch.path()).unwrap().replace(Vec::new()).unwrap();
    let mut record = Record::open(scratch.path()).unwrap();
    assert_eq!(record.hosts, hosts);
    record.replace_whole(Vec::new(), unfinished::Hosts::new()).unwrap();
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let setting =
        prop_oneof![Just(Setting::Ready), Just(Setting::Drain), any::<u32>().prop_map(Setting::Weight)];
    let ownership =
        any::<([String; 3], bool, Option<(u64, u64)>)>().prop_map(|([host, id, since], locked, arrivals)| {
            Ownership {
                changed_at: None,
                reached: None,
                appeared: false,
                server: host.clone(),
                host,
                owner: Owner { id, ..Owner::default() },
                since,
                phase: if locked { Phase::Out } else { Phase::Failed },
                locked,
                arrivals: arrivals.map(|(epoch, count)| Arrivals { epoch, count }),
            }
        });
    let entry =
        (any::<([String; 5], bool, Option<bool>, Option<u32>)>(), setting, prop::option::of(ownership))
            .prop_map(
                |(([balancer, pool, server, run, last_run], served, agent, weight), was, ownership)| Entry {
                    key: Key { balancer, pool, server },
                    was,
                    run,
                    last_run,
                    served,
                    served_earlier: !served && agent.is_some(),
                    agent,
                    weight,
                    cordon: ownership
                        .clone()
                        .filter(|it| it.locked)
                        .map(|it| Cordon { owner: it.owner, since: it.since }),
                    ownership,
                },
            );
    prop::collection::vec(entry, 0..5)
}

proptest! {
    #![proptest_config(sluice_sys::testing::seeded())]

    #[test]
    fn reads_back_what_it_wrote(entries in entries()) {
        prop_assert_eq!(parse(&render(&entries)).unwrap(), entries);
    }

    #[test]
    fn a_cut_record_is_never_read_as_a_shorter_one(entries in entries(), cut: prop::sample::Index) {
        let bytes = render(&entries);
        prop_assert!(parse(&bytes[..cut.index(bytes.len() - 1)]).is_err());
    }

    #[test]
    fn a_damaged_byte_never_loses_an_entry_silently(entries in entries(), at: prop::sample::Index, byte: u8) {
        let mut bytes = render(&entries);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(read) = parse(&bytes) {
            prop_assert_eq!(read.len(), entries.len());
        }
    }
}

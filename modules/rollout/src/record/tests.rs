use proptest::prelude::*;

use super::*;

const VERSION_1: &str = r#"{"version": 1, "servers": [
    {"balancer": "/run/haproxy/admin.sock", "pool": "www", "server": "web1", "was": "ready", "run": "a",
     "last_run": "b"},
    {"balancer": "ipvs", "pool": "tcp 192.0.2.1:80", "server": "10.0.0.1:80", "was": {"weight": 7}, "run": "a",
     "last_run": "b"}
]}"#;

fn error(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn reads_version_1_also_as_an_editor_saves_it() {
    for text in [VERSION_1.to_owned(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))] {
        let read: Vec<_> =
            parse(text.as_bytes()).unwrap().iter().map(|e| format!("{} {}", e.key, e.was)).collect();
        assert_eq!(read, ["www/web1 ready", "tcp 192.0.2.1:80/10.0.0.1:80 weight 7"]);
    }
}

#[test]
fn names_a_later_version_whatever_its_shape() {
    assert!(error(r#"{"version": 2, "pools": 5}"#).contains("version 2"));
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

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let setting =
        prop_oneof![Just(Setting::Ready), Just(Setting::Drain), any::<u32>().prop_map(Setting::Weight)];
    let entry = (any::<[String; 5]>(), setting).prop_map(|([balancer, pool, server, run, last_run], was)| {
        Entry { key: Key { balancer, pool, server }, was, run, last_run }
    });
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

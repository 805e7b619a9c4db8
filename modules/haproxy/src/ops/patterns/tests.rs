use proptest::prelude::*;
use sluice_sys::testing::seeded;

use super::Kind::{Acl, Map};
use super::decide::{differences, steps};
use super::listing::without_remark;
use super::{File, Kind, Listing, Wish};

fn listing(text: &str) -> Listing {
    Listing::parse(Map, &text.replace(',', "\n")).unwrap()
}

fn lines(text: &str) -> Vec<&str> {
    text.split_terminator(',').collect()
}

#[test]
fn a_source_is_read_as_people_save_it() {
    let text = "\u{feff}# note\r\n\r\n  a\t\t1 and 2 \r\n\t# indented\nb\rc 3";
    assert_eq!(Vec::from_iter(Listing::parse(Map, text).unwrap().lines()), ["a 1 and 2", "b ", "c 3"]);
    assert_eq!(Vec::from_iter(Listing::parse(Acl, text).unwrap().lines()), ["a\t\t1 and 2", "b", "c 3"]);
}

#[test]
fn the_first_of_a_key_counts_and_another_value_is_told() {
    let mut given = listing("a 1,b 2,a 1,b 3");
    assert_eq!(given.drop_duplicates(Map), ["b"]);
    assert_eq!(given, listing("a 1,b 2"));
}

#[test]
fn a_wish_keeps_places_and_leaves_a_named_key_once() {
    let had = "a 1,b 2,a 3,c 4,c 5";
    for (wish, expected) in [
        (Wish::Present(listing("z 0,a 9,y 0")), "a 9,b 2,c 4,c 5,z 0,y 0"),
        (Wish::Absent(listing("a,z")), "b 2,c 4,c 5"),
        (Wish::Exactly(listing("c 1,a 1")), "c 1,a 1"),
        (Wish::AsInFile, had),
    ] {
        assert_eq!(wish.applied_to(Map, lines(had)), lines(expected));
    }
}

#[test]
fn undoing_keeps_only_what_others_have_added() {
    let (before, now) = (lines("a 1,b 1"), lines("a 2,new 2,learnt 1"));
    assert_eq!(
        Wish::Present(listing("a 2,new 2")).undone(Map, before.clone(), &now),
        lines("a 1,b 1,learnt 1")
    );
    assert_eq!(Wish::AsInFile.undone(Map, before.clone(), &now), before);
}

#[test]
fn a_remark_goes_and_a_second_address_stays() {
    for (line, expected) in [
        ("192.0.2.0/24 ; REF1", Some("192.0.2.0/24")),
        ("2001:db8::/32;REF 192.0.2.1", Some("2001:db8::/32")),
        ("198.51.100.7\t9", Some("198.51.100.7")),
        ("203.0.113.9 # why", Some("203.0.113.9")),
        ("; comment", None),
        ("192.0.2.1 - 192.0.2.9 # range", Some("192.0.2.1 - 192.0.2.9")),
        ("192.0.2.0\t192.0.2.255\t24", Some("192.0.2.0\t192.0.2.255\t24")),
        ("192.0.2.0 /24", Some("192.0.2.0 /24")),
    ] {
        assert_eq!(without_remark(line), expected);
    }
}

#[test]
fn differences_are_of_the_entries_in_use() {
    let mut found = Vec::new();
    differences(Map, &lines("a 1,a 2,b 1,c 1,c 2"), &lines("d 1,a 1,b 2,b 1"), &mut |it| found.push(it));
    assert_eq!(found, [("d", None, Some("1")), ("b", Some("1"), Some("2")), ("c", Some("1"), None)]);
}

#[test]
fn comments_stay_and_move_with_their_entries() {
    let text = "# top\na   1\n# of b\n b\t2\n\n# of c\nc 3\n# end";
    for (wanted, expected) in [
        ("a 1,b 9,c 3,d 4", "# top\na   1\n# of b\n b\t9\n\n# of c\nc 3\n# end\nd 4\n"),
        ("a 1,c 3", "# top\na   1\n# of b\n\n# of c\nc 3\n# end\n"),
        ("c 3,d ,b 2", "# top\n\n# of c\nc 3\nd\n# of b\n b\t2\n# end\n"),
        ("", "# top\n# of b\n\n# of c\n# end\n"),
    ] {
        for line_break in ["\n", "\r\n"] {
            let bytes = text.replace('\n', line_break);
            let rendered = File::parse(Map, bytes.as_bytes()).unwrap().render(&lines(wanted));
            assert_eq!(String::from_utf8(rendered).unwrap(), expected.replace('\n', line_break));
        }
    }
}

fn entries() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("[a-e] [12]?", 0..8)
}

fn borrowed(lines: &[String]) -> Vec<&str> {
    lines.iter().map(String::as_str).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_file_gives_back_what_it_was_given_and_every_comment(
        had in prop::collection::vec("[ \t]?[a-e][ \t]{1,2}[12]?|#[a-z]{3}|", 0..10),
        wanted in entries(),
    ) {
        let (text, wanted) = (had.join("\n"), borrowed(&wanted));
        let rendered = File::parse(Map, text.as_bytes()).unwrap().render(&wanted);
        let reread = File::parse(Map, &rendered).unwrap();
        prop_assert_eq!(Vec::from_iter(reread.entries.lines()), wanted);
        let comments = |text: &[u8]| text.iter().filter(|byte| **byte == b'#').count();
        prop_assert_eq!(comments(&rendered), comments(text.as_bytes()));
    }

    #[test]
    fn whatever_is_taken_as_an_entry_comes_back_from_a_file(
        is_map: bool, key in "[a# \t\r;\u{feff}]{0,3}", value in "[a# \t\n]{0,3}",
    ) {
        let (kind, value): (Kind, &str) = if is_map { (Map, &value) } else { (Acl, "") };
        let mut given = Listing::default();
        if given.add(kind, &key, value).is_ok() {
            let rendered = File::parse(kind, b"").unwrap().render(&Vec::from_iter(given.lines()));
            prop_assert_eq!(File::parse(kind, &rendered).unwrap().entries, given);
        }
    }

    #[test]
    fn steps_end_at_the_wanted_entries_and_no_key_has_a_third_value_on_the_way(
        live in entries(), wanted in entries(),
    ) {
        let (before, after) = (borrowed(&live), borrowed(&wanted));
        let plan = steps(Map, &before, &after);
        let mut states = vec![live.clone()];
        let mut step = |change: &dyn Fn(&mut Vec<String>)| {
            let mut next = states.last().unwrap().clone();
            change(&mut next);
            states.push(next);
        };
        plan.add.iter().for_each(|line| step(&|it| it.push(line.to_string())));
        plan.set.iter().for_each(|(at, value)| step(&|it| it[*at] = format!("{} {value}", Map.key(&it[*at]))));
        plan.delete.iter().for_each(|at| step(&|it| drop(it.remove(*at))));
        prop_assert_eq!(states.last().unwrap(), &wanted);
        for key in ["a", "b", "c", "d", "e"] {
            let used = |lines: &[String]| lines.iter().find(|line| Map.key(line) == key).cloned();
            prop_assert!(states.iter().all(|state| [used(&live), used(&wanted)].contains(&used(state))));
        }
    }
}

//! Reads the track files and the dump's location from keepalived's configuration. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// `$NAME` definitions may refer to each other or to themselves, so their expansion is limited.
const MAX_ROUNDS: usize = 8;
const MAX_GROWTH: usize = 16 << 20;

/// A `track_file`.
#[derive(Debug, Default, PartialEq)]
pub struct Declared {
    pub name: String,
    /// A variable that only keepalived can work out, such as a loop's, stays in it.
    pub path: PathBuf,
    /// A `FILE_CHECK` reads it.
    pub checked: bool,
    /// A `vrrp_sync_group` reads it.
    pub grouped: bool,
    /// keepalived writes it anew whenever it starts.
    pub overwritten: bool,
}

/// The track files that are declared for this machine. `id` is its name in `@id` conditions.
pub fn track_files(text: &str, id: &str) -> Vec<Declared> {
    let text = expanded(text, id);
    let (mut files, mut checked, mut grouped) = (Vec::<Declared>::new(), BTreeSet::new(), BTreeSet::new());
    let (mut in_file, mut in_check, mut group_depth) = (false, false, None);
    for line in text.lines().filter_map(|line| applying(line, id)) {
        let (keyword, value) = setting(line);
        let code = line.split(['#', '!']).next().unwrap_or("");
        if let Some(depth) = group_depth.or((keyword == "vrrp_sync_group").then_some(0)) {
            grouped.extend(code.split([' ', '\t', '{', '}', '"']));
            let depth = (depth + code.matches('{').count()).saturating_sub(code.matches('}').count());
            group_depth = (depth > 0 || !code.contains('}')).then_some(depth);
            continue;
        }
        match (keyword, value, files.last_mut().filter(|_| in_file)) {
            ("FILE_CHECK", ..) => in_check = true,
            ("}", ..) => (in_file, in_check) = (false, false),
            ("track_file", Some(name), _) if in_check => _ = checked.insert(name),
            ("track_file" | "vrrp_track_file", Some(name), _) => {
                in_file = true;
                files.push(Declared { name: name.trim_end_matches('{').into(), ..Declared::default() });
            }
            ("file", Some(path), Some(file)) => file.path = path.into(),
            ("init_file", _, Some(file)) => file.overwritten = code.contains("overwrite"),
            _ => {}
        }
    }
    let begins =
        |name: &str, pattern: &str| pattern.split_once('$').is_some_and(|(start, _)| name.starts_with(start));
    let is_among = |names: &BTreeSet<&str>, name: &str| {
        names.contains(name) || names.iter().any(|other| begins(name, other) || begins(other, name))
    };
    files.retain(|file| !file.path.as_os_str().is_empty());
    for file in &mut files {
        (file.checked, file.grouped) = (is_among(&checked, &file.name), is_among(&grouped, &file.name));
    }
    files
}

/// The value of `state_dump_file`, which moves the dumps in keepalived 2.3.
pub fn state_dump_file(text: &str, id: &str) -> Option<String> {
    let text = expanded(text, id);
    let settings = text.lines().filter_map(|line| applying(line, id)).map(setting);
    settings
        .filter(|(keyword, _)| *keyword == "state_dump_file")
        .filter_map(|(_, value)| value)
        .next_back()
        .map(Into::into)
}

/// A line's keyword, and its first value.
fn setting(line: &str) -> (&str, Option<&str>) {
    let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let value = match rest.trim_start().strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split_whitespace().next(),
    };
    (keyword, value)
}

/// The line without its condition or its loops, unless it is for another machine.
fn applying<'a>(line: &'a str, id: &str) -> Option<&'a str> {
    let mut line = line.trim();
    loop {
        let rest = if let Some(conditional) = line.strip_prefix('@') {
            let (name, rest) = conditional.split_once(char::is_whitespace)?;
            name.strip_prefix('^').map_or(name == id, |other| other != id).then_some(rest)?
        } else if line.starts_with('~') {
            line.split_once(')')?.1
        } else {
            return Some(line);
        };
        line = rest.trim_start();
    }
}

/// Puts what `$NAME=value` defines in the place of `$NAME` and `${NAME}`.
fn expanded(text: &str, id: &str) -> String {
    let mut defined = BTreeMap::from([("_INSTANCE".to_owned(), id.to_owned())]);
    let (mut all, mut room) = (String::new(), MAX_GROWTH);
    let mut lines = text.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let Some(line) = applying(line, id) else { continue };
        let definition = line.strip_prefix('$').and_then(|line| line.split_once('='));
        if let Some((name, mut part)) = definition.filter(|(name, _)| name.chars().all(is_in_name)) {
            let mut value = String::new();
            while let Some(continued) = part.strip_suffix('\\') {
                value.extend([continued, "\n"]);
                part = lines.next().unwrap_or("");
            }
            defined.insert(name.into(), value + part);
            continue;
        }
        let mut line = line.to_owned();
        for _ in 0..MAX_ROUNDS {
            line = substituted(&line, &defined, &mut room);
        }
        all.extend([&line, "\n"]);
    }
    all
}

fn substituted(line: &str, defined: &BTreeMap<String, String>, room: &mut usize) -> String {
    let mut parts = line.split('$');
    let mut done = String::from(parts.next().unwrap_or(""));
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, rest) =
            braced.unwrap_or(part.split_at(part.find(|c| !is_in_name(c)).unwrap_or(part.len())));
        match defined.get(name).filter(|value| value.len() <= *room) {
            Some(value) => {
                *room -= value.len();
                done.extend([value, rest]);
            }
            None => done.extend(["$", part]),
        }
    }
    done
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked_files(text: &str, id: &str) -> Vec<PathBuf> {
        track_files(text, id).into_iter().filter(|file| file.checked).map(|file| file.path).collect()
    }

    #[test]
    fn a_sync_group_and_an_overwrite_are_noticed() {
        for (init, user, expected) in [
            ("init_file 0 overwrite", "vrrp_instance a {\ntrack_file {\nhold\n}\n}", (false, true)),
            (
                "init_file 0 # overwrite",
                "vrrp_sync_group g {\ntrack_file {\nhold weight 0\n}\n}",
                (true, false),
            ),
            ("", "vrrp_sync_group g\n{\ngroup {\na\n}\ntrack_file { hold }\n}", (true, false)),
            ("", "vrrp_sync_group g {\n}\nvrrp_instance a {\ntrack_file {\nhold\n}\n}", (false, false)),
        ] {
            let files = track_files(&format!("track_file hold {{\nfile /a\n{init}\n}}\n{user}\n"), "lb1");
            assert_eq!(
                Vec::from_iter(files.iter().map(|it| (it.grouped, it.overwritten))),
                [expected],
                "{user}"
            );
        }
    }

    #[test]
    fn only_files_that_a_server_reads_count() {
        for (file, user, expected) in [
            ("file /a/b # why", "FILE_CHECK {", Some("/a/b")),
            ("file \"/a b/c\"", "FILE_CHECK {", Some("/a b/c")),
            ("file b", "FILE_CHECK {", Some("b")),
            ("file /a/b", "vrrp_instance x {", None),
            ("file ${_PWD}/b", "FILE_CHECK {", Some("${_PWD}/b")),
            ("$A=/a\n$B=${A}/${_INSTANCE}\nfile $B", "FILE_CHECK {", Some("/a/lb1")),
            ("@lb1 $A=/a\n@lb2 $A=/b\nfile ${A}/c", "FILE_CHECK {", Some("/a/c")),
            ("$A=$A\nfile $A", "FILE_CHECK {", Some("$A")),
            ("@lb2 file /a/b", "FILE_CHECK {", None),
            ("@^lb1 file /a/b\n@^lb2 file /a/c", "FILE_CHECK {", Some("/a/c")),
        ] {
            let text = format!("track_file web1 {{\n  {file}\n}}\n{user}\n\ttrack_file web1\n}}\n");
            assert_eq!(checked_files(&text, "lb1"), Vec::from_iter(expected.map(PathBuf::from)), "{text}");
        }
    }

    #[test]
    fn a_loop_over_a_block_gives_its_pattern() {
        let text = "$HOLD= \\\ntrack_file web${N} { \\\nfile /a/web${N} \\\n}\n~SEQ(N, 1, 3) $HOLD\n\
                    FILE_CHECK {\ntrack_file web2\n}\n";
        assert_eq!(checked_files(text, "lb1"), [PathBuf::from("/a/web${N}")]);
    }
}

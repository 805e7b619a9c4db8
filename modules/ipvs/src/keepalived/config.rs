//! The little that is read of keepalived's configuration. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The files that a `FILE_CHECK` reads. Conditional lines, and paths that are relative or hold a
/// variable, are passed over.
pub fn checked_files(text: &str) -> Vec<PathBuf> {
    let (mut paths, mut checked) = (BTreeMap::new(), BTreeSet::new());
    let (mut named, mut in_check) = ("", false);
    for line in text.lines().map(str::trim) {
        let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let value = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split_whitespace().next(),
        };
        match (keyword, value) {
            ("FILE_CHECK", _) => in_check = true,
            ("}", _) => (named, in_check) = ("", false),
            ("track_file", Some(name)) if in_check => _ = checked.insert(name),
            ("track_file", Some(name)) => named = name,
            ("file", Some(path)) if path.starts_with('/') && !path.contains('$') => {
                _ = paths.insert(named, path)
            }
            _ => {}
        }
    }
    checked.iter().filter_map(|name| paths.get(name)).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_a_server_reads_count() {
        for (file, user, expected) in [
            ("file /a/b # why", "FILE_CHECK {", Some("/a/b")),
            ("file \"/a b/c\"", "FILE_CHECK {", Some("/a b/c")),
            ("file /a/b", "vrrp_instance x {", None),
            ("file /a/$HOST", "FILE_CHECK {", None),
            ("@lb2 file /a/b", "FILE_CHECK {", None),
        ] {
            let text = format!("track_file web1 {{\n  {file}\n}}\n{user}\n\ttrack_file web1\n}}\n");
            assert_eq!(checked_files(&text), Vec::from_iter(expected.map(PathBuf::from)), "{text}");
        }
    }
}

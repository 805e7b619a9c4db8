//! The lines of a crt-list, and how they and the configuration name certificates.
//!
//! A crt-list has no quotes, escapes or variables. A line is a name, then any options in brackets, then filters.

/// `crt-base`, which HAProxy puts before a relative name.
#[derive(Clone, Copy, Default)]
pub struct Base<'a>(pub Option<&'a str>);

impl Base<'_> {
    pub fn join(self, name: &str) -> String {
        match self.0 {
            Some(base) if !name.starts_with(['/', '@']) => format!("{base}/{name}"),
            _ => name.into(),
        }
    }

    /// Finds a configured name among the `loaded` ones. Those have `//` if `crt-base` ends in `/`.
    pub fn among(self, name: &str, loaded: &[String]) -> Option<String> {
        let plain = |name: &str| name.replace("//", "/").trim_end_matches('/').to_owned();
        let exact = [name.into(), self.join(name)].into_iter().find(|name| loaded.contains(name));
        let alike = |name: &str| loaded.iter().find(|it| plain(it) == plain(name)).cloned();
        exact.or_else(|| alike(name)).or_else(|| alike(&self.join(name)))
    }

    pub fn is_name_of(self, word: &str, name: &str) -> bool {
        word == name || self.join(word) == name
    }

    /// The certificate's name, and its options and filters, for each line of a crt-list's file.
    pub fn entries(self, list: &[u8]) -> Vec<(String, String)> {
        let entry = |line: &str| {
            let word = line.split_ascii_whitespace().next().filter(|_| !line.starts_with('#'))?;
            let first = word.split('[').next()?;
            Some((self.join(first), line.split_once(first)?.1.trim_end().into()))
        };
        String::from_utf8_lossy(list).lines().filter_map(entry).collect()
    }

    /// The options and filters of each line that a crt-list's file has for the certificate.
    pub fn rests(self, list: &[u8], name: &str) -> Vec<String> {
        self.entries(list).into_iter().filter(|(its, _)| its == name).map(|(_, rest)| rest).collect()
    }

    /// A crt-list's file without the certificate's lines. `None` if it has none.
    pub fn without(self, list: &[u8], name: &str) -> Option<Vec<u8>> {
        let lines = list.split_inclusive(|byte| *byte == b'\n');
        let kept = Vec::from_iter(lines.filter(|line| self.rests(line, name).is_empty()).flatten().copied());
        (kept.len() < list.len()).then_some(kept)
    }
}

/// A crt-list's file with one more line.
pub fn appended(list: &[u8], name: &str) -> Vec<u8> {
    let is_ended = list.is_empty() || list.ends_with(b"\n");
    [list, if is_ended { b"" } else { b"\n" }, name.as_bytes(), b"\n"].concat()
}

/// The name that stands for `NAME.rsa` and `NAME.ecdsa` together, where it is no file itself.
pub fn bundle_of(name: &str) -> Option<&str> {
    name.rsplit_once('.').filter(|(_, kind)| ["rsa", "ecdsa", "dsa"].contains(kind)).map(|(bundle, _)| bundle)
}

/// The words between a line's brackets.
pub fn options(rest: &str) -> Vec<&str> {
    let inside = rest.trim_start().strip_prefix('[').and_then(|rest| rest.split(']').next());
    inside.unwrap_or_default().split_ascii_whitespace().collect()
}

/// The SNI filters in `rest`, which is a line without its certificate. With none, the certificate's own names apply.
pub fn filters(rest: &str) -> impl Iterator<Item = &str> {
    rest.rsplit(']').next().and_then(|it| it.split('#').next()).unwrap_or_default().split_ascii_whitespace()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Base = Base(Some("/ssl"));

    #[test]
    fn a_lists_other_lines_stay_as_they_are() {
        let list = b"# a.pem\r\na.pem [alpn h2] a.test\r\n/ssl/b.pem\n  /ssl/a.pem\n/ssl/a.pem.old";
        assert_eq!(BASE.without(list, "/ssl/a.pem").unwrap(), b"# a.pem\r\n/ssl/b.pem\n/ssl/a.pem.old");
        assert_eq!(BASE.without(list, "/ssl/c.pem"), None);
        assert_eq!(BASE.rests(list, "/ssl/a.pem"), [" [alpn h2] a.test", ""]);
        assert_eq!(appended(list, "/ssl/c.pem"), [&list[..], b"\n/ssl/c.pem\n"].concat());
    }

    #[test]
    fn a_name_is_found_as_the_configuration_spells_it() {
        let loaded = ["/ssl//a.pem".to_owned(), "/ssl/folder".to_owned()];
        for (name, found) in
            [("a.pem", Some(0)), ("/ssl/a.pem", Some(0)), ("folder/", Some(1)), ("b.pem", None)]
        {
            assert_eq!(Base(Some("/ssl/")).among(name, &loaded), found.map(|at: usize| loaded[at].clone()));
        }
    }
}

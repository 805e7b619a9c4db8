//! The configuration as sections of directives, with variables filled in and skipped blocks left out.

use std::ops::Range;
use std::path::PathBuf;

use super::unknown::{Known, Unknown};
use super::words::known;

/// HAProxy skips a second line with one of these keywords. With others, the last line counts.
const FIRST_COUNTS: [&str; 10] = [
    "chroot",
    "gid",
    "group",
    "maxconn",
    "pidfile",
    "server-state-base",
    "server-state-file",
    "uid",
    "ulimit-n",
    "user",
];

#[derive(Debug)]
pub struct File {
    /// As HAProxy names it.
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Global,
    Defaults,
    Frontend,
    /// A `backend` or a `listen`.
    Backend,
    Peers,
    Other,
}

/// A branch of an `.if` that HAProxy may or may not take: its file's index, and its first line.
pub type Branch = (usize, usize);

#[derive(Debug)]
pub struct Section {
    pub kind: Kind,
    /// Its first word.
    pub keyword: &'static str,
    pub name: String,
    /// The index of the `defaults` section that it inherits from.
    pub defaults: Option<usize>,
    pub branch: Option<Branch>,
    /// An error if it may have other lines than these.
    pub is_whole: Known<()>,
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Line {
    pub file: usize,
    pub words: Words,
    pub branch: Option<Branch>,
    /// The index of the folder that its relative paths start from.
    pub folder: usize,
}

#[derive(Debug)]
pub enum Words {
    /// Part of the file's text. It is split only when it is asked for, which few lines are.
    Plain(Range<usize>),
    Split(Vec<String>),
}

#[derive(Debug, Default)]
pub struct Sections {
    pub files: Vec<File>,
    pub all: Vec<Section>,
    /// By `default-path`. Each is absolute, or starts from HAProxy's working folder.
    pub folders: Vec<Known<PathBuf>>,
}

/// A line of a section.
pub struct Directive<'a> {
    pub words: Vec<&'a str>,
    /// An error if HAProxy may have skipped it.
    pub is_read: Known<()>,
    pub folder: &'a Known<PathBuf>,
}

impl<'a> Directive<'a> {
    /// The word at this place, which is empty if there is none.
    pub fn word(&self, place: usize) -> Known<&'a str> {
        self.is_read.clone().and_then(|()| known(self.words.get(place).unwrap_or(&"")))
    }
}

impl Words {
    pub fn first<'a>(&'a self, text: &'a str) -> &'a str {
        match self {
            Words::Plain(range) => text[range.clone()].split_ascii_whitespace().next(),
            Words::Split(words) => words.first().map(String::as_str),
        }
        .unwrap_or_default()
    }

    pub fn all<'a>(&'a self, text: &'a str) -> Vec<&'a str> {
        match self {
            Words::Plain(range) => text[range.clone()].split_ascii_whitespace().collect(),
            Words::Split(words) => words.iter().map(String::as_str).collect(),
        }
    }
}

impl Sections {
    pub fn is_taken(&self, branch: Option<Branch>) -> Known<()> {
        let place = |(file, line): Branch| format!("{}:{line}", self.files[file].path.display());
        branch.map_or(Ok(()), |branch| Err(Unknown::Condition(place(branch))))
    }

    /// The lines of a section that begin with one of `keywords`, or all if there are none.
    /// Those in the branch `taken` count as read.
    pub fn directives<'a>(
        &'a self,
        section: &'a Section,
        keywords: &[&str],
        taken: Option<Branch>,
    ) -> impl Iterator<Item = Directive<'a>> {
        section.lines.iter().filter_map(move |line| {
            let text = &self.files[line.file].text;
            (keywords.is_empty() || keywords.contains(&line.words.first(text))).then(|| Directive {
                words: line.words.all(text),
                is_read: self.is_taken(line.branch.filter(|branch| Some(*branch) != taken)),
                folder: &self.folders[line.folder],
            })
        })
    }

    /// The same for a proxy that exists, after those of the `defaults` sections that it starts from.
    pub fn inherited<'a>(
        &'a self,
        proxy: &'a Section,
        keywords: &[&str],
    ) -> Known<impl Iterator<Item = Directive<'a>>> {
        let chain = std::iter::successors(Some(proxy), |section| Some(&self.all[section.defaults?]));
        let chain = Vec::from_iter(chain);
        chain.iter().try_for_each(|section| section.is_whole.clone())?;
        Ok(chain.into_iter().rev().flat_map(|section| self.directives(section, keywords, proxy.branch)))
    }

    /// Whether a section that exists is switched on.
    pub fn is_enabled(&self, section: &Section) -> Known<bool> {
        let last = self.inherited(section, &["disabled", "enabled"])?.last();
        last.map_or(Ok(true), |line| line.word(0).map(|word| word == "enabled"))
    }

    /// The line of `global` with this keyword that counts.
    pub fn global(&self, keyword: &str) -> Known<Option<Directive<'_>>> {
        let mut lines = Vec::new();
        for section in self.all.iter().filter(|section| section.kind == Kind::Global) {
            section.is_whole.clone()?;
            lines.extend(self.directives(section, &[keyword], None));
        }
        Ok(if FIRST_COUNTS.contains(&keyword) { lines.into_iter().next() } else { lines.pop() })
    }

    /// The word after that keyword.
    pub fn setting(&self, keyword: &str) -> Known<Option<&str>> {
        self.global(keyword)?.map(|line| line.word(1)).transpose()
    }
}

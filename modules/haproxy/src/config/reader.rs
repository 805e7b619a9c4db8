//! Reads the files line by line: variables, conditional blocks, `default-path`, and where sections begin.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::conditions::{self, Blocks, Facts};
use super::sections::{Branch, File, Kind, Line, Section, Sections, Words};
use super::unknown::{Known, Unknown};
use super::variables::{LOCAL_PEER, Variables};
use super::words::{self, known};

const SECTIONS: [(&str, Kind); 21] = [
    ("backend", Kind::Backend),
    ("listen", Kind::Backend),
    ("frontend", Kind::Frontend),
    ("defaults", Kind::Defaults),
    ("global", Kind::Global),
    ("peers", Kind::Peers),
    ("acme", Kind::Other),
    ("cache", Kind::Other),
    ("crt-store", Kind::Other),
    ("dynamic-update", Kind::Other),
    ("fcgi-app", Kind::Other),
    ("healthcheck", Kind::Other),
    ("http-errors", Kind::Other),
    ("log-forward", Kind::Other),
    ("log-profile", Kind::Other),
    ("mailers", Kind::Other),
    ("program", Kind::Other),
    ("resolvers", Kind::Other),
    ("ring", Kind::Other),
    ("traces", Kind::Other),
    ("userlist", Kind::Other),
];

/// What HAProxy knows before it reads its files. What is `None` cannot be told.
#[derive(Default)]
pub struct Start {
    pub environment: Option<BTreeMap<String, String>>,
    pub version: Option<String>,
    pub host_name: Option<String>,
    /// From `-L`, which outranks the host's name and `localpeer`.
    pub given_peer: Option<String>,
}

enum DefaultPath {
    Fixed(Known<PathBuf>),
    /// A path from the folder of whichever file is being read.
    FromFile(&'static str),
}

struct Reader {
    sections: Sections,
    variables: Variables,
    start: Start,
    default_path: DefaultPath,
    blocks: Blocks,
    /// The place of the file that is being read.
    file: usize,
    named_defaults: HashMap<String, usize>,
    last_defaults: Option<usize>,
}

/// Gives the sections, and the name of the local peer.
pub fn read(files: Vec<File>, mut start: Start) -> Known<(Sections, Known<String>)> {
    let mut variables = Variables::new(start.environment.take());
    let peer = start.given_peer.as_deref().or(start.host_name.as_deref());
    variables.set(LOCAL_PEER, peer.map(Some).ok_or(Unknown::Variable(LOCAL_PEER.into())));
    let mut reader = Reader {
        sections: Sections::default(),
        variables,
        start,
        default_path: DefaultPath::Fixed(Ok(PathBuf::new())),
        blocks: Blocks::default(),
        file: 0,
        named_defaults: HashMap::new(),
        last_defaults: None,
    };
    for (place, File { path, text }) in files.into_iter().enumerate() {
        reader.file = place;
        reader.sections.files.push(File { path, text: String::new() });
        reader.read_file(&text)?;
        reader.sections.files[place].text = text;
    }
    let peer = reader.variables.get(LOCAL_PEER).map(|peer| peer.unwrap_or_default().into());
    Ok((reader.sections, peer))
}

impl Reader {
    fn read_file(&mut self, text: &str) -> Known<()> {
        self.enter_folder();
        let (mut start, mut number) = (0, 0);
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
            number += 1;
            let line = &text[start..end];
            let words = match words::is_plain(line) {
                true => {
                    Words::Plain(start..start + memchr::memchr(b'#', line.as_bytes()).unwrap_or(line.len()))
                }
                false => Words::Split(
                    words::split(line, &self.variables).map_err(|it| self.malformed(number, it))?,
                ),
            };
            self.read_line(words, text, number)?;
            start = end + 1;
        }
        if self.blocks.are_closed() { Ok(()) } else { Err(self.malformed(number, "no `.endif`")) }
    }

    fn malformed(&self, line: usize, fault: &'static str) -> Unknown {
        Unknown::Malformed {
            place: format!("{}:{line}", self.sections.files[self.file].path.display()),
            fault,
        }
    }

    fn read_line(&mut self, words: Words, text: &str, number: usize) -> Known<()> {
        let first = words.first(text);
        if first.starts_with('.') {
            return self.read_block_line(&words.all(text), number);
        } else if first.is_empty() || self.blocks.is_skipped() {
            return Ok(());
        }
        let branch = self.blocks.undecided().last().map(|line| (self.file, line));
        if let Some(&(keyword, kind)) = SECTIONS.iter().find(|(keyword, _)| *keyword == first) {
            return self.begin_section(keyword, kind, &words.all(text), branch, number);
        }
        let Some(section) = self.sections.all.last_mut() else {
            return Err(self.malformed(number, "a line outside any section"));
        };
        if let Err(unknown) = known(first) {
            section.is_whole = Err(unknown);
        }
        if section.kind == Kind::Global {
            self.read_global_line(&words.all(text), self.sections.is_taken(branch));
        }
        self.note_unsure_section();
        let line = Line { file: self.file, words, branch, folder: self.sections.folders.len() - 1 };
        self.sections.all.last_mut().expect("it was found above").lines.push(line);
        Ok(())
    }

    fn read_block_line(&mut self, words: &[&str], number: usize) -> Known<()> {
        let facts = Facts { variables: &self.variables, version: self.start.version.as_deref() };
        let condition = || conditions::evaluate(&words[1..].join(" "), facts);
        let is_nested = match words[0] {
            ".if" => {
                self.blocks.open(condition(), number);
                Some(())
            }
            ".elif" => self.blocks.branch(condition(), number),
            ".else" => self.blocks.branch(Some(true), number),
            ".endif" => self.blocks.close(),
            _ => Some(()),
        };
        is_nested.ok_or_else(|| self.malformed(number, "no `.if` before it"))
    }

    fn begin_section(
        &mut self,
        keyword: &'static str,
        kind: Kind,
        words: &[&str],
        branch: Option<Branch>,
        number: usize,
    ) -> Known<()> {
        let (name, from) = match words[1..] {
            ["from", from] if kind == Kind::Defaults => ("", Some(from)),
            [name, "from", from, ..] => (name, Some(from)),
            [name, ..] => (name, None),
            [] => ("", None),
        };
        let defaults = match from.map(known).transpose()? {
            Some(from) => {
                let found = self.named_defaults.get(from).copied();
                Some(
                    found
                        .ok_or_else(|| self.malformed(number, "a `from` that names no `defaults` section"))?,
                )
            }
            None => self.last_defaults.filter(|_| matches!(kind, Kind::Frontend | Kind::Backend)),
        };
        // If HAProxy skips those defaults, this section starts from others.
        let their_branch = defaults.and_then(|place| self.sections.all[place].branch);
        let is_whole = self.sections.is_taken(their_branch.filter(|theirs| !self.is_inside(*theirs)));
        if kind == Kind::Defaults {
            self.last_defaults = Some(self.sections.all.len());
            self.named_defaults.insert(name.into(), self.sections.all.len());
        }
        let (name, lines) = (name.into(), Vec::new());
        self.sections.all.push(Section { kind, keyword, name, defaults, branch, is_whole, lines });
        Ok(())
    }

    fn is_inside(&self, (file, line): Branch) -> bool {
        file == self.file && self.blocks.undecided().any(|open| open == line)
    }

    /// If a section begins inside an `.if` that HAProxy may skip, the lines after `.endif` may belong to the section
    /// before it. Marks both as uncertain.
    fn note_unsure_section(&mut self) {
        let is_unsure = |section: &&Section| section.branch.is_some_and(|branch| !self.is_inside(branch));
        let unsure = self.sections.all.iter().rev().take_while(is_unsure).count();
        if let Some(last) = self.sections.all.last().filter(|last| unsure > 0 && last.is_whole.is_ok()) {
            let is_whole = self.sections.is_taken(last.branch);
            self.sections.all.iter_mut().rev().take(unsure + 1).for_each(|it| it.is_whole = is_whole.clone());
        }
    }

    /// Acts on the lines that change how later ones are read.
    fn read_global_line(&mut self, words: &[&str], is_read: Known<()>) {
        let value = |word| is_read.clone().and(known(word));
        match *words {
            ["setenv", name, word] => self.variables.set(name, value(word).map(Some)),
            ["presetenv", name, word] if self.variables.get(name) == Ok(None) => {
                self.variables.set(name, value(word).map(Some));
            }
            ["unsetenv", ref names @ ..] => {
                names.iter().for_each(|name| self.variables.set(name, is_read.clone().map(|()| None)));
            }
            ["resetenv", ref kept @ ..] => self.variables.reset(kept, is_read),
            ["localpeer", name] if self.start.given_peer.is_none() => {
                self.variables.set(LOCAL_PEER, value(name).map(Some));
            }
            ["default-path", mode, ref rest @ ..] => {
                self.default_path = match (value(mode), rest) {
                    (Ok("config"), _) => DefaultPath::FromFile(""),
                    (Ok("parent"), _) => DefaultPath::FromFile(".."),
                    (Ok("origin"), [folder]) => DefaultPath::Fixed(value(folder).map(PathBuf::from)),
                    (current, _) => DefaultPath::Fixed(current.map(|_| PathBuf::new())),
                };
                self.enter_folder();
            }
            _ => {}
        }
    }

    fn enter_folder(&mut self) {
        let own = self.sections.files[self.file].path.parent().unwrap_or(Path::new(""));
        self.sections.folders.push(match &self.default_path {
            DefaultPath::Fixed(folder) => folder.clone(),
            DefaultPath::FromFile(path) => Ok(own.join(path)),
        });
    }
}

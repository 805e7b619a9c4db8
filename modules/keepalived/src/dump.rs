//! The form that all of keepalived's dumps have. Pure.

use anyhow::{Context, Result, ensure};

/// The lines under one `------< Title >------`.
pub struct Section<'a> {
    pub title: &'a str,
    pub lines: Vec<&'a str>,
}

impl<'a> Section<'a> {
    /// Splits the section at each line for which `title` returns a title.
    pub fn parts(&self, title: impl Fn(&'a str) -> Option<&'a str>) -> Vec<Section<'a>> {
        let mut parts: Vec<Section> = Vec::new();
        for line in &self.lines {
            match title(line) {
                Some(title) => parts.push(Section { title, lines: Vec::new() }),
                None => parts.last_mut().into_iter().for_each(|part| part.lines.push(line)),
            }
        }
        parts
    }

    pub fn all(&self, start: &'static str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter_map(move |line| line.strip_prefix(start))
    }

    pub fn get(&self, start: &'static str) -> Option<&'a str> {
        self.all(start).next()
    }

    pub fn need(&self, start: &'static str) -> Result<&'a str> {
        self.get(start).with_context(|| format!("a section {:.40?} lacks {start:?}", self.title))
    }
}

pub fn sections(text: &str) -> Result<Vec<Section<'_>>> {
    ensure!(text.ends_with('\n'), "its dump is cut short; its temporary folder may be full");
    let whole = Section { title: "", lines: text.lines().map(str::trim_start).collect() };
    let sections = whole.parts(|line| line.strip_prefix("------< ")?.strip_suffix(" >------"));
    ensure!(!sections.is_empty(), "its dump has no sections");
    Ok(sections)
}

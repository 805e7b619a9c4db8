//! `.if` and its blocks. A condition is `None` where only HAProxy could decide it, as with `feature(QUIC)`.

use super::variables::Variables;
use super::words::known;

const MAX_NESTING: usize = 100;

/// What a condition may ask about.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub variables: &'a Variables,
    pub version: Option<&'a str>,
}

pub fn evaluate(condition: &str, facts: Facts) -> Option<bool> {
    if condition.trim().is_empty() {
        return Some(false);
    }
    let mut parser = Parser { rest: condition, facts };
    parser.any(0).filter(|_| parser.rest.trim().is_empty())?
}

/// Each method gives `None` for text that it does not understand, and otherwise the value of that text.
struct Parser<'a> {
    rest: &'a str,
    facts: Facts<'a>,
}

impl Parser<'_> {
    fn takes(&mut self, sign: &str) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn any(&mut self, depth: usize) -> Option<Option<bool>> {
        let mut value = self.all(depth)?;
        while self.takes("||") {
            value = not(and(not(value), not(self.all(depth)?)));
        }
        Some(value)
    }

    fn all(&mut self, depth: usize) -> Option<Option<bool>> {
        let mut value = self.term(depth)?;
        while self.takes("&&") {
            value = and(value, self.term(depth)?);
        }
        Some(value)
    }

    fn term(&mut self, depth: usize) -> Option<Option<bool>> {
        if depth > MAX_NESTING {
            return None;
        } else if self.takes("!") {
            return self.term(depth + 1).map(not);
        } else if self.takes("(") {
            return self.any(depth + 1).filter(|_| self.takes(")"));
        }
        let (text, name) = (self.rest.trim_start(), |it: char| it.is_ascii_alphanumeric() || it == '_');
        let word;
        (word, self.rest) = text.split_at(text.find(|letter| !name(letter)).unwrap_or(text.len()));
        if let Ok(number) = word.parse::<u64>() {
            return Some(Some(number != 0));
        }
        let arguments;
        (arguments, self.rest) = self.rest.strip_prefix('(')?.split_once(')')?;
        // HAProxy unquotes arguments a second time.
        let is_plain = known(arguments).is_ok() && !arguments.contains(['"', '\'', '\\']);
        Some(self.predicate(word, arguments).filter(|_| is_plain))
    }

    fn predicate(&self, name: &str, arguments: &str) -> Option<bool> {
        let is_at_least = |wanted| {
            let own = self.facts.version.filter(|version| !version.contains("-dev"))?;
            Some(release(own.split('-').next()?)? >= release(wanted)?)
        };
        match (name, arguments.split_once(',')) {
            ("defined", None) => self.facts.variables.get(arguments).ok().map(|value| value.is_some()),
            ("streq", Some((one, other))) => Some(one == other),
            ("strneq", Some((one, other))) => Some(one != other),
            ("strstr", Some((whole, part))) => Some(whole.contains(part)),
            ("version_atleast", None) => is_at_least(arguments),
            ("version_before", None) => not(is_at_least(arguments)),
            _ => None,
        }
    }
}

fn release(text: &str) -> Option<[u32; 4]> {
    let mut numbers = [0; 4];
    for (place, part) in text.split('.').enumerate() {
        *numbers.get_mut(place)? = part.parse().ok()?;
    }
    Some(numbers)
}

fn not(value: Option<bool>) -> Option<bool> {
    value.map(|value| !value)
}

fn and(one: Option<bool>, other: Option<bool>) -> Option<bool> {
    if one == Some(false) || other == Some(false) { Some(false) } else { one.and(other) }
}

/// The blocks that a line stands in, from the outermost.
#[derive(Default)]
pub struct Blocks(Vec<Block>);

struct Block {
    is_taken: Option<bool>,
    /// Whether this branch or an earlier one is taken.
    has_taken: Option<bool>,
    /// The number of the line that began this branch.
    line: usize,
}

impl Blocks {
    pub fn open(&mut self, condition: Option<bool>, line: usize) {
        self.0.push(Block { is_taken: condition, has_taken: condition, line });
    }

    /// `.elif`, or `.else` with a condition that is true. `None` outside a block.
    pub fn branch(&mut self, condition: Option<bool>, line: usize) -> Option<()> {
        let block = self.0.last_mut()?;
        let is_free = not(block.has_taken);
        *block =
            Block { is_taken: and(is_free, condition), has_taken: not(and(is_free, not(condition))), line };
        Some(())
    }

    pub fn close(&mut self) -> Option<()> {
        self.0.pop().map(drop)
    }

    pub fn is_skipped(&self) -> bool {
        self.0.iter().any(|block| block.is_taken == Some(false))
    }

    /// The first line of each branch that HAProxy may or may not take, from the outermost.
    pub fn undecided(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter(|block| block.is_taken.is_none()).map(|block| block.line)
    }

    pub fn are_closed(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_is_decided_where_its_unknown_parts_do_not_matter() {
        let variables = Variables::new(Some([("A".into(), "".into())].into()));
        let facts = Facts { variables: &variables, version: Some("2.6.12-1+deb12u3") };
        for (condition, expected) in [
            ("", Some(false)),
            ("0", Some(false)),
            ("!!7", Some(true)),
            ("defined(A) && !defined(B)", Some(true)),
            ("streq(a,a) && strneq(a,) && strstr(abc,b)", Some(true)),
            ("1 || 1 && 0", Some(true)),
            ("(1 || 1) && 0", Some(false)),
            ("version_atleast(2.6) && version_before(2.6.13) && version_before(2.10)", Some(true)),
            ("version_atleast(2.6-dev3)", None),
            ("feature(QUIC)", None),
            ("feature(QUIC) && 0", Some(false)),
            ("feature(QUIC) || 1", Some(true)),
            ("defined(HAPROXY_MWORKER)", None),
            ("1 1", None),
            (&"(".repeat(100_000), None),
        ] {
            assert_eq!(evaluate(condition, facts), expected, "{condition:.40}");
        }
    }
}

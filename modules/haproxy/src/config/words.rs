//! Splits a line into words as HAProxy does, with its quotes, escapes and variables.

use std::str::Chars;

use super::unknown::{Known, Unknown};
use super::variables::Variables;

/// Stands on both sides of the name of a variable whose value is not known.
const UNKNOWN: char = '\u{1}';

/// The word, unless it has a variable whose value is not known.
pub fn known(word: &str) -> Known<&str> {
    word.split(UNKNOWN).nth(1).map_or(Ok(word), |name| Err(Unknown::Variable(name.into())))
}

/// Whether the line's words are simply what stands between its blanks, up to any `#`. Most lines' are.
pub fn is_plain(line: &str) -> bool {
    memchr::memchr3(b'"', b'\'', b'\\', line.as_bytes()).is_none()
        && memchr::memchr(b'$', line.as_bytes()).is_none()
}

#[derive(Default)]
struct Words {
    ended: Vec<String>,
    open: Option<String>,
}

impl Words {
    fn word(&mut self) -> &mut String {
        self.open.get_or_insert_default()
    }

    fn end_word(&mut self) {
        self.ended.extend(self.open.take());
    }

    fn push_or_end(&mut self, letter: char) {
        if letter.is_ascii_whitespace() { self.end_word() } else { self.word().push(letter) }
    }
}

/// The error says what HAProxy would refuse.
pub fn split(line: &str, variables: &Variables) -> Result<Vec<String>, &'static str> {
    let (mut words, mut rest, mut quote) = (Words::default(), line.chars(), None);
    // An empty pair of quotes is a word, but a list that is empty is none.
    let mut has_list = false;
    while let Some(letter) = rest.next() {
        match (letter, quote) {
            ('\r', _) | ('#', None) => break,
            ('"' | '\'', None) => (quote, has_list) = (Some(letter), false),
            _ if Some(letter) == quote => {
                if !has_list {
                    words.word();
                }
                quote = None;
            }
            ('\\', None | Some('"')) => words.word().push(escaped(&mut rest, quote.is_some())?),
            ('$', Some('"')) => has_list |= expand(&mut rest, variables, &mut words)?,
            (_, None) => words.push_or_end(letter),
            _ => words.word().push(letter),
        }
    }
    words.end_word();
    if quote.is_some() {
        return Err("a quote that is not closed");
    }
    let mut words = words.ended;
    let address = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["bind" | "dgram-bind", _, ..] => 1,
        ["server" | "peer", _, _, ..] | ["stats", "socket", _, ..] => 2,
        ["server-template", _, _, _, ..] => 3,
        _ => return Ok(words),
    };
    words[address] = expand_address(&words[address], variables)?;
    Ok(words)
}

/// In an address, HAProxy fills in variables even without quotes.
fn expand_address(address: &str, variables: &Variables) -> Result<String, &'static str> {
    let (mut filled, mut rest) = (Words::default(), address.chars());
    while let Some(letter) = rest.next() {
        match letter {
            '$' => _ = expand(&mut rest, variables, &mut filled)?,
            _ => filled.word().push(letter),
        }
    }
    Ok(filled.open.unwrap_or_default())
}

/// What a backslash makes of what follows it. Before any other letter it is itself, as in a regular expression.
fn escaped(rest: &mut Chars, is_quoted: bool) -> Result<char, &'static str> {
    let mut ahead = rest.clone();
    let letter = match ahead.next() {
        Some(letter @ (' ' | '\\' | '#' | '\'' | '"')) => letter,
        Some('$') if is_quoted => '$',
        Some('t') => '\t',
        Some('n') => '\n',
        Some('r') => '\r',
        Some('x') => {
            let digits = String::from_iter(ahead.by_ref().take(2));
            u8::from_str_radix(&digits, 16).map_err(|_| "`\\x` without two hexadecimal digits")?.into()
        }
        _ => return Ok('\\'),
    };
    *rest = ahead;
    Ok(letter)
}

/// Reads `NAME`, `{NAME}`, `{NAME-default}` or `{NAME[*]}`. Says whether it is the last, a list of words.
fn expand(rest: &mut Chars, variables: &Variables, words: &mut Words) -> Result<bool, &'static str> {
    let text = rest.as_str();
    let (inside, after) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').ok_or("a `${` that is not closed")?,
        None => {
            let ends = |(place, letter): &(usize, char)| {
                !(letter.is_ascii_alphanumeric() || *letter == '_' || (*place, *letter) == (0, '.'))
            };
            text.split_at(text.char_indices().find(ends).map_or(text.len(), |(place, _)| place))
        }
    };
    *rest = after.chars();
    let (name, default) = inside.split_once('-').unwrap_or((inside, ""));
    let (name, is_list) = name.strip_suffix("[*]").map_or((name, false), |name| (name, true));
    match variables.get(name).map(|value| value.unwrap_or(default)) {
        _ if name.is_empty() => return Err("a `$` without a variable's name"),
        Err(_) => words.word().extend([UNKNOWN].into_iter().chain(name.chars()).chain([UNKNOWN])),
        Ok(value) if is_list => value.chars().for_each(|letter| words.push_or_end(letter)),
        Ok(value) => words.word().push_str(value),
    }
    Ok(is_list)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> Variables {
        let given = [("A", "1"), ("LIST", " x  y"), ("EMPTY", "")];
        Variables::new(Some(given.map(|(name, value)| (name.into(), value.into())).into()))
    }

    #[test]
    fn splits_as_haproxy_does() {
        for (line, expected) in [
            ("a\t b # c", "a|b"),
            ("a\r", "a"),
            ("server $A h$A:${A}0 $A", "server|$A|h1:10|$A"),
            (r#"a" #b"c 'd "e' "f'g""#, r#"a #bc|d "e|f'g"#),
            (r"a\ b \#c \x41\1 '\t'", r"a b|#c|A\1|\t"),
            (r#"a "" b"#, "a||b"),
            (r#"$A '$A' "$A.$A" "${A}0" "\$A""#, "$A|$A|1.1|10|$A"),
            (r#""${B-2-3}" "${A-2}" "${EMPTY-2}" "$B" c"#, "2-3|1|||c"),
            (r#""$LIST" "${LIST[*]}" "${B[*]}" "${B[*]-p q}""#, " x  y|x|y|p|q"),
        ] {
            assert_eq!(split(line, &variables()).unwrap().join("|"), expected, "{line}");
        }
    }

    #[test]
    fn refuses_what_haproxy_refuses() {
        for line in ["a 'b", "a \"b", r#""${A""#, r#""$""#, r"\xZ"] {
            assert!(split(line, &variables()).is_err(), "{line}");
        }
    }

    #[test]
    fn only_the_word_with_an_unreadable_variable_is_unknown() {
        let words = split(r#"a "b${HOST-h}c""#, &Variables::new(None)).unwrap();
        let found = Vec::from_iter(words.iter().map(|word| known(word)));
        assert_eq!(found, [Ok("a"), Err(Unknown::Variable("HOST".into()))]);
    }
}

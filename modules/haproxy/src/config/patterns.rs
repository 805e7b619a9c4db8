//! What the configuration says of maps and ACL files. A line that HAProxy may have skipped counts as read.

use super::configuration::Configuration;
use super::sections::Kind;
use super::words::known;

/// How a `use_backend` rule makes a backend's name of a map's value.
#[derive(Debug)]
pub struct Route<'a> {
    prefix: &'a str,
    suffix: &'a str,
    is_lowered: bool,
}

impl Route<'_> {
    pub fn backend(&self, value: &str) -> String {
        let value = if self.is_lowered { value.to_ascii_lowercase() } else { value.into() };
        [self.prefix, &value, self.suffix].concat()
    }
}

impl Configuration {
    /// The name that HAProxy lists a file by.
    pub fn pattern_file(word: &str) -> &str {
        word.strip_prefix("opt@").or(word.strip_prefix("file@")).unwrap_or(word)
    }

    pub fn names_map(&self, name: &str) -> bool {
        self.directives(&[]).any(|line| line.words.iter().any(|word| find_map(word, name).is_some()))
    }

    pub fn names_acl(&self, name: &str) -> bool {
        let names_it = |pair: &[&str]| pair[0] == "-f" && Self::pattern_file(pair[1]) == name;
        self.directives(&[]).any(|line| line.words.windows(2).any(names_it))
    }

    /// Whether HAProxy will read this ACL file as addresses. `None` if the lines that name it do not show that.
    pub fn acl_matches_addresses(&self, name: &str) -> Option<bool> {
        let mut uses = Vec::new();
        for line in self.directives(&[]) {
            for (place, pair) in line.words.windows(2).enumerate() {
                if pair[0] == "-f" && Self::pattern_file(pair[1]) == name {
                    let opens = |word: &&str| word.trim_start_matches('!') == "{";
                    let start = line.words[..place].iter().rposition(opens).map_or(2, |it| it + 1);
                    uses.push(line.words.get(start..place).and_then(matches_addresses));
                }
            }
        }
        uses.iter().copied().find(|it| *it == Some(true)).or_else(|| uses.into_iter().min()).flatten()
    }

    /// The rules that choose a backend by this map, directly or through a variable. One that computes the name in
    /// some further way is left out.
    pub fn routes(&self, map: &str) -> Vec<Route<'_>> {
        let mut routes = Vec::new();
        for line in self.directives(&["use_backend"]) {
            let format = line.words.get(1).and_then(|word| known(word).ok()).unwrap_or_default();
            let parts =
                format.split_once("%[").and_then(|(prefix, rest)| Some((prefix, rest.rsplit_once(']')?)));
            let Some((prefix, (expression, suffix))) = parts.filter(|_| format.matches('%').count() == 1)
            else {
                continue;
            };
            let converters = after_plain_map(expression, map).map(String::from);
            let converters = converters.or_else(|| self.after_variable(expression, map));
            if let Some(converters @ ("" | ",lower")) = converters.as_deref() {
                routes.push(Route { prefix, suffix, is_lowered: !converters.is_empty() });
            }
        }
        routes
    }

    /// The converters between the map and the end of `var(NAME)…`, where a rule sets that variable from the map.
    fn after_variable(&self, expression: &str, map: &str) -> Option<String> {
        let (arguments, later) = expression.strip_prefix("var(")?.split_once(')')?;
        let sets_it =
            |word: &str| word.strip_prefix("set-var(").map(first_argument) == Some(first_argument(arguments));
        self.directives(&["http-request", "tcp-request"]).find_map(|line| {
            let pair = line.words.windows(2).find(|pair| sets_it(pair[0]))?;
            Some([after_plain_map(pair[1], map)?, later].concat())
        })
    }

    /// False only if it is certain that no such backend would take requests.
    pub fn may_have_backend(&self, name: &str) -> bool {
        let backends = self.sections.all.iter().filter(|section| section.kind == Kind::Backend);
        backends
            .filter(|section| section.name == name || known(&section.name).is_err())
            .any(|section| self.sections.is_enabled(section) != Ok(false))
    }
}

/// For an ACL's expression and its flags.
fn matches_addresses(words: &[&str]) -> Option<bool> {
    const GIVE_ADDRESSES: [&str; 9] =
        ["src", "dst", "fc_src", "fc_dst", "hdr_ip", "req.hdr_ip", "res.hdr_ip", "url_ip", "ipmask"];
    if let Some(pair) = words.windows(2).rfind(|pair| pair[0] == "-m") {
        return known(pair[1]).ok().map(|method| method == "ip");
    }
    let expression = words.first()?;
    let bare = expression.strip_suffix(')').and_then(|it| it.rsplit_once('(')).map_or(*expression, |it| it.0);
    GIVE_ADDRESSES.contains(&bare.rsplit(',').next()?).then_some(true)
}

fn first_argument(arguments: &str) -> &str {
    arguments.split([',', ')']).next().unwrap_or_default().trim_matches(['"', '\''])
}

/// A converter such as `map_beg(NAME,default)` in an expression: its keyword, and what follows it.
fn find_map<'a>(expression: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    expression.match_indices(",map").find_map(|(start, _)| {
        let (keyword, rest) = expression[start + 1..].split_once('(')?;
        let (arguments, rest) = rest.split_once(')')?;
        (Configuration::pattern_file(first_argument(arguments)) == name).then_some((keyword, rest))
    })
}

/// Only for a converter that gives the value as it is. `map_regm` fills in `\1`, and `map_str_key` gives the key.
fn after_plain_map<'a>(expression: &'a str, name: &str) -> Option<&'a str> {
    let (keyword, rest) = find_map(expression, name)?;
    (keyword != "map_regm" && !keyword.ends_with("_key")).then_some(rest)
}

#[cfg(test)]
mod tests {
    use crate::config::tests::parse;

    #[test]
    fn a_value_becomes_the_backend_that_the_rule_makes_of_it() {
        for (rules, expected) in [
            ("use_backend %[req.hdr(host),lower,map(/m,other)] if TRUE", &["Blue"][..]),
            ("use_backend be_%[path,map_beg(opt@/m),lower]_80", &["be_blue_80"]),
            ("use_backend %[path,map(/first),map_str(/m)]", &["Blue"]),
            ("http-request set-var(txn.b) path,map(/m)\nuse_backend %[var(txn.b,x)]", &["Blue"]),
            ("http-request set-var(txn.bb) path,map(/m)\nuse_backend %[var(txn.b)]", &[]),
            ("use_backend %[path,map(/m),map(/second)]", &[]),
            ("use_backend %[path,map(/m),field(1,:)]", &[]),
            ("use_backend %[path,map(/m)]_%[dst_port]", &[]),
            ("use_backend %[path,map(/m2)]", &[]),
            ("use_backend %[path,map_regm(/m)]", &[]),
            ("use_backend %[path,map_beg_key(/m)]", &[]),
            ("use_backend fixed if { path,map(/m) -m found }", &[]),
        ] {
            let configuration = parse(&format!("frontend f\n{rules}"));
            let backends =
                Vec::from_iter(configuration.routes("/m").iter().map(|route| route.backend("Blue")));
            assert_eq!(backends, expected, "{rules}");
        }
    }
}

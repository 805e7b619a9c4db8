//! The words of a `server` line after its address. Pure.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// HAProxy silently drops a command's words past the 64th, and `add server` needs some for itself.
pub const MAX_WORDS: usize = 54;

/// Keywords without a value, besides those that begin with one of `FLAG_PREFIXES`.
const FLAGS: [&str; 19] = [
    "agent-check",
    "allow-0rtt",
    "backup",
    "check",
    "check-reuse-pool",
    "check-send-proxy",
    "check-sni-auto",
    "check-ssl",
    "check-via-socks4",
    "disabled",
    "enabled",
    "non-stick",
    "renegotiate",
    "sni-auto",
    "ssl",
    "ssl-reuse",
    "stick",
    "strict-maxconn",
    "tfo",
];
const FLAG_PREFIXES: [&str; 4] = ["no-", "force-", "send-proxy", "tls-tickets"];
/// Keywords that only undo another. HAProxy refuses most of them at run time.
const UNDOING: [&str; 12] = [
    "enabled",
    "no-agent-check",
    "no-backup",
    "no-check",
    "no-check-reuse-pool",
    "no-check-send-proxy",
    "no-check-ssl",
    "no-send-proxy-v2-ssl",
    "no-send-proxy-v2-ssl-cn",
    "no-ssl",
    "ssl-reuse",
    "stick",
];
/// At run time, HAProxy 3.2 refuses a small value of these that has no unit.
const INTERVALS: [&str; 4] = ["agent-inter", "downinter", "fastinter", "inter"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keywords(pub(super) Vec<String>);

impl Keywords {
    pub fn new(texts: &[String]) -> Result<Self> {
        let it = Keywords(texts.iter().flat_map(|text| text.split_whitespace()).map(String::from).collect());
        ensure!(it.0.len() <= MAX_WORDS, "HAProxy takes at most {MAX_WORDS} words of server options");
        Ok(it)
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Each keyword, with its value if it takes one.
    pub(super) fn options(&self) -> impl Iterator<Item = &[String]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let keyword = rest.first()?.as_str();
            let is_flag = FLAGS.contains(&keyword) || FLAG_PREFIXES.iter().any(|it| keyword.starts_with(it));
            rest.split_off(..if is_flag { 1 } else { rest.len().min(2) })
        })
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.options().any(|option| option[0] == keyword)
    }

    pub fn value(&self, keyword: &str) -> Option<&str> {
        Some(self.options().filter(|option| option[0] == keyword).last()?.get(1)?)
    }

    /// Without the keywords that a later one replaces or undoes.
    pub(super) fn in_effect(&self) -> Self {
        let mut kept: Vec<&[String]> = Vec::new();
        for option in self.options() {
            kept.retain(|earlier| subject(&earlier[0]) != subject(&option[0]));
            kept.push(option);
        }
        Keywords(kept.concat())
    }

    /// A server has a check unless it tracks another or says `no-check`.
    fn is_checked(&self) -> bool {
        self.has("check") || !(self.has("no-check") || self.has("track"))
    }

    /// In the configuration, a check of the server's own address inherits its `ssl` and `send-proxy`. At run time these
    /// must be spelled out.
    pub(super) fn with_check_protocol(&self) -> Self {
        let mut it = self.in_effect();
        if it.is_checked() && !it.has("addr") && !it.has("port") {
            let sends_proxy = it.options().any(|option| option[0].starts_with("send-proxy"));
            for (keyword, applies) in [("check-ssl", it.has("ssl")), ("check-send-proxy", sends_proxy)] {
                if applies && !it.has(keyword) && !it.has(&format!("no-{keyword}")) {
                    it.0.push(keyword.into());
                }
            }
        }
        it
    }

    /// The keywords in the form that `add server` accepts.
    pub(super) fn for_command(&self) -> Self {
        let (it, mut words) = (self.in_effect(), Vec::new());
        for option in it.options().filter(|option| !UNDOING.contains(&option[0].as_str())) {
            match option {
                [keyword, time] if INTERVALS.contains(&keyword.as_str()) && time.parse::<u32>().is_ok() => {
                    words.extend([keyword.clone(), format!("{time}ms")])
                }
                _ => words.extend_from_slice(option),
            }
        }
        words.extend((it.is_checked() && !it.has("check")).then(|| "check".into()));
        Keywords(words)
    }
}

/// The setting that a keyword changes: `ssl` for both `ssl` and `no-ssl`.
fn subject(keyword: &str) -> &str {
    match keyword {
        "enabled" => "disabled",
        "non-stick" => "stick",
        _ => keyword.strip_prefix("no-").unwrap_or(keyword),
    }
}

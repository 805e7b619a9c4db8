//! Gives a new server the keywords that it would have in the configuration. Pure.

use std::collections::HashMap;

use super::Keywords;
use super::keywords::MAX_WORDS;
use crate::config::{Configuration, Cookies, Known, NewServers, Unknown};
use crate::reply::Info;
use crate::{Name, Refusal};

/// Keywords for DNS resolution. A new server has an IP address, so it does not inherit them.
const FOR_NAMES: [&str; 5] = ["init-addr", "resolve-net", "resolve-opts", "resolve-prefer", "resolvers"];
const NOT_AT_RUN_TIME: [&str; 8] =
    ["log-bufsize", "log-proto", "max-reuse", "namespace", "non-stick", "redir", "socks4", "tcp-ut"];
const TAKES_COOKIE: [u32; 2] = [3, 0];
/// If every server of a backend has one of these keywords, a new one most likely needs it too.
const PROTOCOLS: [&str; 6] =
    ["ssl", "proto", "send-proxy", "send-proxy-v2", "send-proxy-v2-ssl", "send-proxy-v2-ssl-cn"];
/// The idle connection pool that a configured server has by default. HAProxy 2 gives an added server none.
const IDLE_POOL: [&str; 4] = ["pool-max-conn", "-1", "pool-purge-delay", "5s"];
const NO_COOKIE: &str = "it needs a `cookie`, which HAProxy cannot set at run time before 3.0. Add it with a \
                         reload, or make the backend's cookie `dynamic`";

pub struct Template {
    backend: Known<Backend>,
    is_haproxy_2: bool,
}

struct Backend {
    defaults: Vec<String>,
    lines: HashMap<String, Known<Vec<String>>>,
    /// Those of `PROTOCOLS` that each of its active servers has. A backup is often a plain error page.
    protocols: Vec<&'static str>,
    cookie: Cookie,
    is_static: bool,
}

#[derive(PartialEq)]
enum Cookie {
    Unused,
    Dynamic,
    /// Each server's cookie is its name.
    Name,
    Chosen,
}

impl Backend {
    fn new(NewServers { defaults, declared, cookies, is_static }: NewServers) -> Self {
        let known = declared.iter().filter_map(|(name, words)| Some((name, words.clone().ok()?)));
        let known = Vec::from_iter(known.map(|(name, words)| (name, Keywords(words).in_effect())));
        let is_spare = |it: &Keywords| it.has("backup") || it.has("disabled");
        let has_active = known.iter().any(|(_, it)| !is_spare(it));
        let models = Vec::from_iter(known.iter().filter(|(_, it)| !has_active || !is_spare(it)));
        let all_have = |keyword: &&str| !models.is_empty() && models.iter().all(|(_, it)| it.has(keyword));
        let values = Vec::from_iter(known.iter().filter_map(|(name, it)| Some((*name, it.value("cookie")?))));
        let cookie = match cookies {
            Cookies::Dynamic => Cookie::Dynamic,
            Cookies::Unused => Cookie::Unused,
            Cookies::ServerLine if values.is_empty() && !known.is_empty() => Cookie::Unused,
            Cookies::ServerLine if values.iter().all(|(name, value)| name == value) => Cookie::Name,
            Cookies::ServerLine => Cookie::Chosen,
        };
        let protocols = PROTOCOLS.into_iter().filter(all_have).collect();
        Backend { defaults, lines: declared.into_iter().collect(), protocols, cookie, is_static }
    }
}

impl Template {
    pub fn new(configuration: Known<&Configuration>, backend: &Name, info: &Info) -> Self {
        let declared = configuration.and_then(|it| it.new_servers(backend));
        let declared = declared.and_then(|it| it.ok_or_else(|| Unknown::NoBackend(backend.to_string())));
        Template { backend: declared.map(Backend::new), is_haproxy_2: !info.is_at_least(TAKES_COOKIE) }
    }

    pub fn is_static(&self) -> bool {
        self.backend.as_ref().is_ok_and(|it| it.is_static)
    }

    /// Whether HAProxy must be told to work out the cookies of new servers.
    pub fn lacks_dynamic_cookies(&self) -> bool {
        self.is_haproxy_2 && self.backend.as_ref().is_ok_and(|it| it.cookie == Cookie::Dynamic)
    }

    /// `given` outranks what the server inherits.
    pub fn keywords(&self, name: &Name, given: &Keywords, inherits: bool) -> Result<Keywords, Refusal> {
        match inherits {
            true => self.inherit(name, given).map_err(|why| Refusal::Unlike(name.clone(), why)),
            false => Ok(given.for_command()),
        }
    }

    fn inherit(&self, name: &Name, given: &Keywords) -> Result<Keywords, String> {
        let unknown = |why: &Unknown| format!("its `default-server` is unknown, because {why}");
        let backend = self.backend.as_ref().map_err(unknown)?;
        let own_line = backend.lines.get(name.as_str()).map(|it| it.as_ref().map_err(unknown)).transpose()?;
        let inherited = Keywords(own_line.unwrap_or(&backend.defaults).clone());
        let applies = |option: &&[String]| {
            let is_replaced = option[0] == "check" && given.has("track");
            !is_replaced && !FOR_NAMES.contains(&option[0].as_str())
        };
        let mut words = Vec::from_iter(IDLE_POOL.into_iter().filter(|_| self.is_haproxy_2).map(String::from));
        words.extend(inherited.options().filter(applies).flatten().chain(&given.0).cloned());
        let mut all = Keywords(words);
        if own_line.is_none() {
            let is_unsaid = |keyword: &&&str| !all.has(keyword) && !all.has(&format!("no-{keyword}"));
            if let Some(keyword) = backend.protocols.iter().find(is_unsaid) {
                let cure = match *keyword {
                    "proto" => "`proto NAME`".into(),
                    _ => format!("`{keyword}` or `no-{keyword}`"),
                };
                return Err(format!("they all have `{keyword}`. Give it {cure}"));
            }
            match backend.cookie {
                _ if all.has("cookie") => {}
                Cookie::Name => all.0.splice(..0, ["cookie".into(), name.to_string()]).for_each(drop),
                Cookie::Chosen if self.is_haproxy_2 => return Err(NO_COOKIE.into()),
                Cookie::Chosen => return Err("they have a `cookie` each. Give it `cookie VALUE`".into()),
                Cookie::Unused | Cookie::Dynamic => {}
            }
        }
        let all = all.with_check_protocol().for_command();
        let has_line_break = |option: &&[String]| option.iter().any(|word| word.contains(['\n', '\r']));
        if let Some([keyword, ..]) = all.options().find(has_line_break) {
            return Err(format!(
                "no command can contain the line break in `{keyword}`. Add it with a reload"
            ));
        }
        match NOT_AT_RUN_TIME.into_iter().find(|keyword| all.has(keyword)) {
            Some(keyword) => Err(format!("HAProxy cannot set `{keyword}` at run time. Add it with a reload")),
            None if self.is_haproxy_2 && all.has("cookie") => Err(NO_COOKIE.into()),
            None if all.0.len() > MAX_WORDS => {
                Err(format!("HAProxy takes at most {MAX_WORDS} words of server options"))
            }
            None => Ok(all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;

    #[test]
    fn a_new_server_gets_what_a_line_would_give_it_or_is_refused() {
        let info = crate::reply::info(b"Version: 3.2.0\nPid: 1\nUptime_sec: 1\nCurrConns: 0\n").unwrap();
        for (lines, given, expected) in [
            ("", "", Ok("check")),
            ("", "no-check", Ok("")),
            ("default-server check inter 1s", "track a/b", Ok("inter 1s track a/b")),
            (
                "default-server ssl inter 1s\ndefault-server rise 1",
                "inter  2s",
                Ok("ssl rise 1 inter 2s check-ssl check"),
            ),
            ("default-server ssl disabled backup", "no-ssl enabled no-backup", Ok("check")),
            ("default-server resolvers dns init-addr none weight 9", "", Ok("weight 9 check")),
            (
                "default-server rise 1\nserver new h:1 cookie ssl\ndefault-server backup",
                "",
                Ok("rise 1 cookie ssl check"),
            ),
            ("cookie S insert\nserver a h:1 cookie a", "", Ok("cookie new check")),
            ("cookie S insert\nserver a h:1 cookie x", "cookie y", Ok("cookie y check")),
            ("cookie S insert\nserver a h:1 cookie x", "", Err("`cookie VALUE`")),
            ("cookie S insert dynamic\nserver a h:1", "", Ok("check")),
            ("server a h:1 send-proxy\nserver b h:1 send-proxy", "", Err("all have `send-proxy`")),
            ("server a h:1 ssl\nserver b h:1", "", Ok("check")),
            ("server a h:1 ssl\nserver b h:1 backup", "", Err("all have `ssl`")),
            ("server a h:1 proto fcgi", "", Err("`proto NAME`")),
            ("server a h:1 ssl", "no-ssl", Ok("check")),
            ("default-server ssl no-check-ssl", "", Ok("ssl check")),
            (
                "default-server send-proxy-v2 inter 50",
                "",
                Ok("send-proxy-v2 inter 50ms check-send-proxy check"),
            ),
            ("default-server ssl port 81", "", Ok("ssl port 81 check")),
            ("default-server max-reuse 5", "", Err("cannot set `max-reuse`")),
            ("default-server agent-send \"up\\n\"", "", Err("line break in `agent-send`")),
            ("default-server non-stick", "stick", Ok("check")),
            (".if feature(QUIC)\ndefault-server ssl\n.endif", "", Err("only HAProxy can decide")),
        ] {
            let configuration = parse(&format!("backend b\n{lines}"));
            let template = Template::new(Ok(&configuration), &"b".parse().unwrap(), &info);
            let found = template.inherit(&"new".parse().unwrap(), &Keywords::new(&[given.into()]).unwrap());
            match expected {
                Ok(words) => assert_eq!(found.unwrap().0.join(" "), words, "{lines}"),
                Err(phrase) => assert!(found.unwrap_err().contains(phrase), "{lines}"),
            }
        }
    }
}

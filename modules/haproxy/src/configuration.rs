//! The little of HAProxy's configuration that no command reveals: state files, and the settings of servers.
//!
//! Variables and conditional blocks are not evaluated, so what depends on one is unsure.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Name, Running, ServerId};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
/// Sections that have servers or defaults of their own. Lines of any other kind are of no interest anywhere.
const OTHER_SECTIONS: [&str; 5] = ["global", "frontend", "peers", "ring", "log-forward"];
/// Stands for a value that a conditional block sets, as if it came from a variable.
const CONDITIONAL: &str = "$";
/// The kernel gives a process's age in hundredths of a second.
const CLOCK_ERROR: Duration = Duration::from_millis(30);

#[derive(Debug, Default)]
pub struct Configuration {
    /// Whether the running process may have other intervals: a file is newer than it, or has some under `.if`.
    pub has_unsure_intervals: bool,
    state_base: Option<String>,
    state_file: Option<String>,
    backends: HashMap<String, Backend>,
}

#[derive(Clone, Debug, Default)]
struct Backend {
    /// The word after `load-server-state-from-file`.
    loads: Option<String>,
    state_file: Option<String>,
    default_server: ServerLine,
    servers: HashMap<String, ServerLine>,
    /// By the prefix of their servers' names.
    templates: HashMap<String, ServerLine>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServerLine {
    pub check_interval: Option<Duration>,
    pub agent_interval: Option<Duration>,
    pub weight: Option<u16>,
    pub maxconn: Option<u32>,
    /// It has `on-marked-down`, or a variable that may hold that.
    pub may_cut_when_down: bool,
    /// Its `init-addr` has `last` and no `libc`: only the state file gives it an address at once.
    pub needs_saved_address: bool,
    /// Its `init-addr` has no `last`.
    pub ignores_saved_address: bool,
    /// It is of a template whose address is written as a name.
    pub is_dns_slot: bool,
    /// A template's address, if it is written as an IP.
    pub placeholder: Option<IpAddr>,
}

/// Where a backend takes its servers' state from.
#[derive(Debug, PartialEq)]
pub enum StateSource {
    /// It has no `load-server-state-from-file`.
    Nowhere,
    /// It loads the global file, and there is no `server-state-file`.
    Unnamed,
    /// It depends on a variable or a conditional block.
    Unsure,
    File(PathBuf),
}

impl Configuration {
    /// As the next reload would read it. `None` if a file cannot be read.
    pub fn read(running: &Running) -> Option<Self> {
        let started = running.worker.start_time()? + CLOCK_ERROR;
        let (text, edited) = running.configuration_text()?;
        let mut it = Self::parse(&text);
        it.has_unsure_intervals |= edited > started;
        Some(it)
    }

    pub fn parse(text: &str) -> Self {
        let mut it = Self::default();
        let (mut defaults, mut latest) = (HashMap::<String, Backend>::new(), String::new());
        let mut section: Option<&mut Backend> = None;
        // A backend that is inside a block as a whole has all of its lines, or does not exist.
        let (mut depth, mut backend_depth) = (0_usize, 0);
        for line in text.lines() {
            let mut words = words(line);
            if depth > backend_depth {
                it.has_unsure_intervals |= words.iter().any(|word| matches!(*word, "inter" | "agent-inter"));
                if let [keyword, value, ..] = words.as_mut_slice()
                    && keyword.contains("server-state")
                {
                    *value = CONDITIONAL;
                }
            }
            let inherited = |rest: &[&str], defaults: &HashMap<String, Backend>, otherwise: Option<&str>| {
                let named = rest.iter().skip_while(|word| **word != "from").nth(1).copied();
                named.or(otherwise).and_then(|name| defaults.get(name)).cloned().unwrap_or_default()
            };
            match words.as_slice() {
                [".if", ..] => depth += 1,
                [".endif", ..] => {
                    depth = depth.saturating_sub(1);
                    backend_depth = backend_depth.min(depth);
                }
                ["server-state-base", path, ..] => it.state_base = Some((*path).into()),
                ["server-state-file", path, ..] => it.state_file = Some((*path).into()),
                ["defaults", rest @ ..] => {
                    backend_depth = 0;
                    latest = rest.first().copied().filter(|word| *word != "from").unwrap_or_default().into();
                    let from = inherited(rest, &defaults, None);
                    section = Some(defaults.entry(latest.clone()).insert_entry(from).into_mut());
                }
                ["backend" | "listen", name, rest @ ..] => {
                    backend_depth = depth;
                    let from = inherited(rest, &defaults, Some(&latest));
                    section = Some(it.backends.entry((*name).into()).insert_entry(from).into_mut());
                }
                [keyword, ..] if OTHER_SECTIONS.contains(keyword) => (section, backend_depth) = (None, 0),
                words => section.iter_mut().for_each(|backend| backend.add(words)),
            }
        }
        it
    }

    /// `None` for a backend that the files no longer have.
    pub fn state_source(&self, name: &Name) -> Option<StateSource> {
        let backend = self.backends.get(name.as_str())?;
        let file = match (backend.loads.as_deref(), &self.state_file) {
            (None | Some("none"), _) => return Some(StateSource::Nowhere),
            (Some("global"), None) => return Some(StateSource::Unnamed),
            (Some("global"), Some(file)) => file,
            (Some("local"), _) => backend.state_file.as_deref().unwrap_or(name.as_str()),
            _ => return Some(StateSource::Unsure),
        };
        let path = PathBuf::from(self.state_base.as_deref().unwrap_or_default()).join(file);
        Some(if path.to_string_lossy().contains('$') { StateSource::Unsure } else { StateSource::File(path) })
    }

    pub fn state_files(&self) -> BTreeSet<PathBuf> {
        let file = |name: &String| match self.state_source(&name.parse().ok()?)? {
            StateSource::File(path) => Some(path),
            _ => None,
        };
        self.backends.keys().filter_map(file).collect()
    }

    pub fn server(&self, id: &ServerId) -> Option<ServerLine> {
        let (backend, name) = (self.backends.get(id.backend.as_str())?, id.name.as_str());
        let is_slot =
            |prefix: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
        let template = || backend.templates.iter().filter(|it| is_slot(it.0)).max_by_key(|it| it.0.len());
        backend.servers.get(name).or_else(|| Some(template()?.1)).copied()
    }
}

impl Backend {
    fn add(&mut self, words: &[&str]) {
        match words {
            ["load-server-state-from-file", kind, ..] => self.loads = Some((*kind).into()),
            ["server-state-file-name", name, ..] if *name != "use-backend-name" => {
                self.state_file = Some((*name).into());
            }
            ["default-server", options @ ..] => self.default_server = self.default_server.with(options),
            ["server", name, _, options @ ..] => {
                self.servers.insert((*name).into(), self.default_server.with(options));
            }
            ["server-template", prefix, _, address, options @ ..] => {
                let host = address.rsplit_once(':').map_or(*address, |(host, _)| host);
                let placeholder = host.trim_matches(['[', ']']).parse().ok();
                self.templates.insert(
                    (*prefix).into(),
                    ServerLine {
                        placeholder,
                        is_dns_slot: placeholder.is_none(),
                        ..self.default_server.with(options)
                    },
                );
            }
            _ => {}
        }
    }
}

impl Default for ServerLine {
    fn default() -> Self {
        let interval = Some(DEFAULT_INTERVAL);
        Self {
            check_interval: interval,
            agent_interval: interval,
            weight: Some(1),
            maxconn: Some(0),
            may_cut_when_down: false,
            needs_saved_address: false,
            ignores_saved_address: false,
            is_dns_slot: false,
            placeholder: None,
        }
    }
}

impl ServerLine {
    fn with(mut self, options: &[&str]) -> Self {
        self.may_cut_when_down |=
            options.iter().any(|word| *word == "on-marked-down" || word.starts_with('$'));
        for pair in options.windows(2) {
            match pair[0] {
                "inter" => self.check_interval = duration(pair[1]),
                "agent-inter" => self.agent_interval = duration(pair[1]),
                "weight" => self.weight = pair[1].parse().ok(),
                "maxconn" => self.maxconn = pair[1].parse().ok(),
                "init-addr" => {
                    self.ignores_saved_address = !pair[1].contains("last");
                    self.needs_saved_address = !self.ignores_saved_address && !pair[1].contains("libc");
                }
                _ => {}
            }
        }
        self
    }
}

/// Quotes are dropped. None of the words that matter here has a space or a `#` inside them.
pub(crate) fn words(line: &str) -> Vec<&str> {
    let words = line.split('#').next().unwrap_or_default().split_ascii_whitespace();
    words.map(|word| word.trim_matches(['"', '\''])).collect()
}

fn duration(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit {
        "us" => Duration::from_micros(1),
        "" | "ms" => Duration::from_millis(1),
        "s" => Duration::from_secs(1),
        "m" => Duration::from_secs(60),
        "h" => Duration::from_secs(3600),
        "d" => Duration::from_secs(86_400),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "
        global
          server-state-base /var/lib/haproxy/
          server-state-file 'all' # not this
        defaults own
          load-server-state-from-file local
          default-server inter 5s
        defaults
          load-server-state-from-file global
        backend a
          server early 192.0.2.1:80 agent-inter 1m
          default-server inter 300
          server late 192.0.2.2:80
          server-template slot 9 0.0.0.0:80 inter \"${FAST}\"
        peers p
          server late 192.0.2.3:80 inter 1
        listen b from own
          server s 192.0.2.4:80
        backend c from own
          server-state-file-name /run/c
        backend d from own
          server-state-file-name \"$NAME\"
        defaults
        backend e
          # load-server-state-from-file global
    ";

    #[test]
    fn tells_where_each_backend_loads_its_state_from() {
        let source = |text, name: &str| Configuration::parse(text).state_source(&name.parse().unwrap());
        let file = |path: &str| Some(StateSource::File(path.into()));
        assert_eq!(
            ["a", "b", "c", "d", "e", "f"].map(|name| source(TEXT, name)),
            [
                file("/var/lib/haproxy/all"),
                file("/var/lib/haproxy/b"),
                file("/run/c"),
                Some(StateSource::Unsure),
                Some(StateSource::Nowhere),
                None
            ]
        );
        assert_eq!(source("backend a\n load-server-state-from-file global", "a"), Some(StateSource::Unnamed));
    }

    #[test]
    fn what_a_conditional_block_sets_is_unsure() {
        let (start, line) = (".if defined(X)", "load-server-state-from-file local\n server s a:1 inter 1");
        for (text, source, is_unsure) in [
            (format!("backend b\n{start}\n{line}\n.endif"), StateSource::Unsure, true),
            (format!("{start}\ndefaults\n{line}\n.endif\nbackend b"), StateSource::Unsure, true),
            (format!("{start}\nbackend b\n{line}\n.endif"), StateSource::File("b".into()), false),
            (format!("backend b\n{start}\n.endif\n{line}"), StateSource::File("b".into()), false),
        ] {
            let it = Configuration::parse(&text);
            let found = (it.state_source(&"b".parse().unwrap()), it.has_unsure_intervals);
            assert_eq!(found, (Some(source), is_unsure), "{text}");
        }
    }

    #[test]
    fn a_server_has_the_defaults_that_come_before_it() {
        for (backend, name, check, agent) in [
            ("a", "early", Some(2000), 60_000),
            ("a", "late", Some(300), 2000),
            ("a", "slot7", None, 2000),
            ("b", "s", Some(5000), 2000),
        ] {
            let line = Configuration::parse(TEXT).server(&ServerId::new(backend, name).unwrap()).unwrap();
            let expected = [check, Some(agent)].map(|time| time.map(Duration::from_millis));
            assert_eq!([line.check_interval, line.agent_interval], expected, "{name}");
        }
    }
}

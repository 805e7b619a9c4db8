use std::path::PathBuf;
use std::time::Duration;

use super::{Bind, Configuration, File, Known, Start, StateSource, Unknown};
use crate::name::ServerId;

const UNDECIDED: &str = ".if feature(QUIC)";

fn parse_files(files: &[(&str, &str)], start: Start) -> Known<Configuration> {
    let file = |(path, text): &(&str, &str)| File { path: path.into(), text: text.to_string() };
    Configuration::parse(files.iter().map(file).collect(), start)
}

/// With an environment that has only `PORT`.
pub fn parse(text: &str) -> Configuration {
    let environment = Some([("PORT".into(), "81".into())].into());
    let start =
        Start { environment, version: Some("3.2.1".into()), host_name: Some("lb".into()), given_peer: None };
    parse_files(&[("cfg", text)], start).unwrap()
}

fn without_environment(text: &str) -> Configuration {
    parse_files(&[("cfg", text)], Start::default()).unwrap()
}

fn id(backend: &str, name: &str) -> ServerId {
    ServerId::new(backend, name).unwrap()
}

fn file(path: &str) -> Known<Option<StateSource>> {
    Ok(Some(StateSource::File(path.into())))
}

const TEXT: &str = "
    global
      server-state-base /var/lib/haproxy/
      server-state-file 'all #1' # not this
    defaults own
      load-server-state-from-file local
      default-server inter 5s
    defaults derived from own
      default-server weight 7
    defaults
      load-server-state-from-file global
    backend a
      server early 192.0.2.1:80 agent-inter 1m cookie inter
      default-server inter 300
      server late 192.0.2.2:80
      server-template slot 9 0.0.0.0:80 inter \"${FAST}\"
    peers p
      server late 192.0.2.3:80 inter 1
    listen b from derived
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
    let configuration = without_environment(TEXT);
    assert_eq!(
        ["a", "b", "c", "d", "e", "f"].map(|name| configuration.state_source(name)),
        [
            file("/var/lib/haproxy/all #1"),
            file("/var/lib/haproxy/b"),
            file("/run/c"),
            Err(Unknown::Variable("NAME".into())),
            Ok(Some(StateSource::Nowhere)),
            Ok(None)
        ]
    );
    let unnamed = parse("backend a\n load-server-state-from-file global");
    assert_eq!(unnamed.state_source("a"), Ok(Some(StateSource::Unnamed)));
}

#[test]
fn a_server_has_the_defaults_that_come_before_it() {
    let configuration = without_environment(TEXT);
    for (backend, name, check, agent, weight) in [
        ("a", "early", Some(2000), 60_000, 1),
        ("a", "late", Some(300), 2000, 1),
        ("a", "slot7", None, 2000, 1),
        ("b", "s", Some(5000), 2000, 7),
    ] {
        let line = configuration.server(&id(backend, name)).unwrap().unwrap().clone();
        let expected = [check, Some(agent)].map(|time| time.map(Duration::from_millis));
        assert_eq!([line.check_interval.ok(), line.agent_interval.ok()], expected, "{name}");
        assert_eq!(line.weight, Ok(weight), "{name}");
    }
    for name in ["slot0", "slot10", "slot07", "slot"] {
        assert_eq!(configuration.server(&id("a", name)), Ok(None), "{name}");
    }
}

#[test]
fn a_block_is_read_skipped_or_unknown() {
    let line = "load-server-state-from-file local";
    let undecided = |line: usize| Err(Unknown::Condition(format!("cfg:{line}")));
    for (text, expected) in [
        (format!("backend b\n.if defined(PORT)\n{line}\n.endif"), file("b")),
        (format!("backend b\n.if defined(X)\n.elif 1\n{line}\n.else\nbackend c\n.endif"), file("b")),
        (format!("backend b\n.if 0\n.if 1\n{line}\n.endif\n.endif"), Ok(Some(StateSource::Nowhere))),
        (format!("backend b\n{UNDECIDED}\n{line}\n.endif"), undecided(2)),
        (format!("backend b\n{UNDECIDED}\n.else\n{line}\n.endif"), undecided(3)),
        (format!("backend b\n{UNDECIDED}\n.endif\n{line}"), file("b")),
        (format!("{UNDECIDED}\nbackend b\n{line}\n.endif"), file("b")),
        (format!("{UNDECIDED}\ndefaults\n{line}\nbackend b\n.endif"), file("b")),
        (format!("defaults\n{line}\n{UNDECIDED}\ndefaults\n.endif\nbackend b"), undecided(3)),
        (format!("backend b\n{UNDECIDED}\nbackend c\n.endif\n{line}"), undecided(2)),
        (format!("{UNDECIDED}\nbackend b\n.else\nbackend b\n{line}\n.endif"), undecided(3)),
    ] {
        assert_eq!(parse(&text).state_source("b"), expected, "{text}");
    }
}

#[test]
fn what_may_set_an_option_makes_it_unknown() {
    for (lines, expected) in [
        ("server s h:1 on-marked-down shutdown-sessions", Some(true)),
        ("server s \"$HOST\" cookie \"$C\"", Some(false)),
        ("server s h:1 \"${OPTIONS[*]}\"", None),
        ("default-server \"$OPTION\"\nserver s h:1", None),
        (".if defined(X)\ndefault-server on-marked-down shutdown-sessions\n.endif\nserver s h:1", None),
        (".if defined(X)\nserver s h:1\n.endif", Some(false)),
        (".if defined(X)\nserver s h:1\n.else\nserver s h:1 on-marked-down shutdown-sessions\n.endif", None),
        ("server \"$NAME\" h:1", None),
        ("server s h:1\n\"$KEYWORD\" x", None),
    ] {
        let configuration = without_environment(&format!("backend b\n{lines}"));
        let found = configuration.server(&id("b", "s")).and_then(|line| line.unwrap().cuts_when_down.clone());
        assert_eq!(found.ok(), expected, "{lines}");
    }
}

#[test]
fn reads_each_way_to_write_a_listening_address() {
    for (line, expected) in [
        ("bind :80,*:81,[::1]:82-83 ssl", " 80|* 81|::1 82-83"),
        ("bind :::80 v6only", ":: 80"),
        ("bind *:$PORT,h:${PORT}", "* 81|h 81"),
        ("bind ipv6@:80,quic4@192.0.2.1:443\r", ":: 80|192.0.2.1 443 udp"),
        ("bind \":${PORT}\",\"a:$PORT\",\":${OTHER-82}\",\":$OTHER\"", " 81|a 81| 82"),
        ("global\npresetenv PORT 1\nsetenv HOST h\nlisten l\nbind \"$HOST:$PORT\"", "h 81"),
        ("global\nunsetenv PORT\npresetenv PORT 1\nlisten l\nbind \":$PORT\"", " 1"),
        ("global\nresetenv HOME\nlisten l\nbind \":${PORT-2}\"", " 2"),
        ("bind /run/a:1,abns@a:1,fd@3,unix@a\nbind :80 namespace n\n# bind :80", ""),
        ("global\nlocalpeer a\npeers p\npeer a h:1\npeer b h:2\npeers q\nserver a h:3", "h 1|h 3"),
        ("peers p\npeer \"$HAPROXY_LOCALPEER\" h:1\npeer b h:2", "h 1"),
        (".if feature(X)\nbind :80\n.endif\n.if version_atleast(3.0)\nbind :81\n.endif", " 81"),
        ("bind :80\ndisabled\nglobal\nstats socket ipv4@:99\nstats socket a.sock", " 99"),
        ("defaults\ndisabled\nlisten a\nbind :1\nlisten b\nbind :2\nenabled", " 2"),
    ] {
        let binds = parse(&format!("frontend f\n{line}")).binds();
        let text = |it: &Bind| format!("{} {}{}", it.host, it.ports, if it.is_udp { " udp" } else { "" });
        assert_eq!(Vec::from_iter(binds.iter().map(text)).join("|"), expected, "{line}");
    }
}

#[test]
fn reads_the_servers_of_backends() {
    let text = format!(
        "listen a\n server s \"h:${{PORT}}\"\n server-template t 2-3 _http._tcp.a\n server u /run/u\n\
         server v h:-1\n{UNDECIDED}\n server w h:1\n.endif\npeers p\n server x h:1\nring r\n server y h:1\n\
         backend off\n disabled\n server z h:1"
    );
    let configuration = parse(&text);
    let mut found = Vec::from_iter(configuration.servers().map(|(id, line)| {
        format!("{id} {}", line.target.as_ref().map_or("?".into(), |it| format!("{}:{}", it.host, it.port)))
    }));
    found.sort();
    assert_eq!(
        found,
        ["a/s h:81", "a/t2 _http._tcp.a:0", "a/t3 _http._tcp.a:0", "a/u /run/u:0", "a/v ?", "a/w ?"]
    );
}

#[test]
fn default_path_moves_the_files_that_later_lines_name() {
    for (mode, certificate, map) in [
        ("current", "a.pem", "b.map"),
        ("config", "/etc/lb/a.pem", "b.map conf.d/b.map"),
        ("parent", "/etc/lb/../a.pem", "b.map conf.d/../b.map"),
        ("origin /srv", "/srv/a.pem", "/srv/b.map b.map"),
    ] {
        let main = format!("global\n default-path {mode}\nfrontend a\n bind :443 ssl crt-list list");
        let files =
            [("/etc/lb/main.cfg", &*main), ("conf.d/b.cfg", "frontend b\n use_backend %[path,map(b.map)]")];
        let configuration = parse_files(&files, Start::default()).unwrap();
        let found = ["a.pem", "b.map", "/c.map"].map(|name| configuration.paths_of(name).unwrap());
        let expected =
            [certificate, map, "/c.map"].map(|paths| paths.split(' ').map(PathBuf::from).collect());
        assert_eq!(found, expected, "{mode}");
    }
}

#[test]
fn a_file_that_haproxy_would_refuse_is_unknown_with_its_line() {
    for text in ["global\n a 'b", "global\n.endif", "global\n.if 1", "\nbind :80", "global\nlisten a from b"]
    {
        let why = parse_files(&[("cfg", text)], Start::default()).unwrap_err();
        assert!(matches!(&why, Unknown::Malformed { place, .. } if place == "cfg:2"), "{text}: {why}");
    }
}

#[test]
fn tells_how_a_backend_keeps_its_clients() {
    for (defaults, lines, fixed, tables, forced) in [
        ("", "balance source", None, "", None),
        ("cookie S insert\noption persist", "", Some("cookie"), "", Some("option persist")),
        ("option persist", "no option persist\nuse-server s if TRUE", Some("use-server"), "", None),
        ("", "stick on src\nstick match dst table p/t\nstick store-request src table x", None, "b p/t", None),
        ("", ".if feature(X)\nforce-persist if TRUE\n.endif", None, "", Some("force-persist")),
    ] {
        let found = parse(&format!("defaults\n{defaults}\nbackend b\n{lines}"))
            .stickiness(&"b".parse().unwrap())
            .unwrap();
        let names = Vec::from_iter(found.tables).join(" ");
        assert_eq!((found.fixed.as_deref(), &*names, found.forced), (fixed, tables, forced), "{lines}");
    }
}

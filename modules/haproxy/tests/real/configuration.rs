//! The reader of the configuration, set against what HAProxy has made of the same files.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use sluice_haproxy::Worker;
use sluice_haproxy::config::Unknown;

use crate::haproxy::{Haproxy, Route, eventually, programs};

const ENVIRONMENT: [(&str, &str); 3] = [("PORT", "81"), ("OPTIONS", "weight 3  maxconn 4"), ("ROLE", "edge")];

const SINCE_2_2: &str = r#"
global
    setenv HOST 127.0.0.2
    presetenv PORT 1
    presetenv WEIGHT 9
defaults
    default-server weight 5
backend plain # backend other
    server early "${HOST}:$PORT" cookie weight maxconn 2 # weight 1
    default-server maxconn 6
    server	'quo'"ted" 127.0.0.1:80 cookie 'a #b' weight "$WEIGHT"
    server \x41 127.0.0.1:80 cookie a\ weight\ 1
    server-template slot 2-3 $HOST:${PORT} weight 2
    server offset 127.0.0.1:+1000
peers p
    peer "$HAPROXY_LOCALPEER" @/peer
backend off
    disabled
    server s 127.0.0.1:80
"#;

const SINCE_2_6: &str = r#"
defaults base
    default-server weight 11
defaults derived from base
    default-server maxconn 12
defaults last
backend named from derived
    server s "127.0.0.1:${UNSET-83}"
    server listed 127.0.0.1:80 "${OPTIONS[*]}"
backend conditional
.if defined(UNSET) || !streq("$ROLE",edge)
    server skipped 127.0.0.1:80
.elif version_atleast(3.0) && strneq("$UNSET",x)
    default-server weight 30
  .if version_before(3.1)
    default-server maxconn 31
  .endif
.else
    default-server weight 20
.endif
    server s 127.0.0.1:80
"#;

fn worker(haproxy: &Haproxy) -> Rc<Worker> {
    let session = haproxy.session(Route::StatsSocket);
    session.worker(0, &session.clients()[0].info().unwrap()).unwrap()
}

/// Each server with its address, weight and `maxconn`.
fn running_servers(haproxy: &Haproxy) -> BTreeSet<String> {
    let (states, stats) = (haproxy.ask("show servers state"), haproxy.ask("show stat -1 4 -1"));
    let rows = states.lines().skip(2).map(|row| Vec::from_iter(row.split(' ')));
    let describe = |row: Vec<&str>| {
        let (backend, name) = (*row.get(1)?, row[3]);
        let stat = stats.lines().find(|stat| stat.starts_with(&format!("{backend},{name},")))?;
        let maxconn: u32 = stat.split(',').nth(6)?.parse().unwrap_or(0);
        Some(format!("{backend}/{name} {}:{} {} {maxconn}", row[4], row[18], row[7]))
    };
    rows.filter_map(describe).collect()
}

#[test]
fn it_declares_the_servers_that_haproxy_runs() {
    for program in programs() {
        let (haproxy, is_recent) = (Haproxy::new(&program), Haproxy::is_at_least(&program, [2, 6]));
        haproxy.write("conf.d/B.cfg", &SINCE_2_2.replace('\n', "\r\n"));
        haproxy.write("conf.d/a.cfg", if is_recent { SINCE_2_6 } else { "" });
        for passed_over in ["conf.d/.hidden.cfg", "conf.d/a.cfg.bak", "conf.d/folder.cfg/a.cfg"] {
            haproxy.write(passed_over, "backend unread\n server s 127.0.0.1:80\n");
        }
        let haproxy = haproxy.start(&ENVIRONMENT);
        let worker = worker(&haproxy);
        let declared = BTreeSet::from_iter(worker.configuration().unwrap().servers().map(|(id, line)| {
            let line = line.clone();
            let target = line.target.unwrap();
            format!("{id} {}:{} {} {}", target.host, target.port, line.weight.unwrap(), line.maxconn.unwrap())
        }));
        assert_eq!(declared, running_servers(&haproxy));
        assert_eq!(declared.len(), if is_recent { 9 } else { 6 });
    }
}

#[test]
fn it_finds_the_files_that_haproxy_loads() {
    for program in programs().iter().filter(|program| Haproxy::is_at_least(program, [2, 4])) {
        let folders = [(2, "."), (3, "conf.d"), (4, "other")];
        for mode in ["current", "config", "parent", "origin other"] {
            let haproxy = Haproxy::new(program);
            let lines = "listen b\n bind @/front\n load-server-state-from-file global\n server s 127.0.0.1:80\n\
                         acl a src -f early.acl\n use-server %[src,map(late.map)] if a\n";
            haproxy.write(
                "conf.d/a.cfg",
                &format!("global\n default-path {mode}\n server-state-file state\n{lines}"),
            );
            for (weight, folder) in folders {
                haproxy.write(&format!("{folder}/early.acl"), &format!("192.0.2.{weight}\n"));
                haproxy.write(&format!("{folder}/late.map"), &format!("192.0.2.{weight} s\n"));
                let line = format!("2 b 1 s 127.0.0.1 2 0 {weight} 1 0 1 0 2 0 0 0 0 - 80 -");
                haproxy.write(&format!("{folder}/state"), &format!("1\n{line}\n"));
            }
            let haproxy = haproxy.start(&[]);
            let worker = worker(&haproxy);
            for (kind, name) in [("acl", "early.acl"), ("map", "late.map")] {
                let is_ambiguous = !["current", "parent"].contains(&mode);
                assert_eq!(
                    worker.find_file(name) == Err(Unknown::Folder(name.into())),
                    is_ambiguous,
                    "{mode}"
                );
                let loaded = haproxy.ask(&format!("show {kind} {name}"));
                let is_loaded = |path: &PathBuf| loaded.contains(&fs::read_to_string(path).unwrap());
                let copies = folders.map(|(_, folder)| haproxy.path(folder).join(name));
                copies.iter().filter(|it| !is_loaded(it)).for_each(|other| fs::remove_file(other).unwrap());
                assert!(is_loaded(&worker.find_file(name).unwrap()), "{mode}: {name}");
            }
            let state_file =
                worker.path(worker.next_configuration().unwrap().state_files().keys().next().unwrap());
            let state = fs::read_to_string(state_file.unwrap()).unwrap();
            let weight = state.split(' ').nth(7).unwrap();
            assert_eq!(running_servers(&haproxy), [format!("b/s 127.0.0.1:80 {weight} 0")].into(), "{mode}");
        }
    }
}

#[test]
fn files_that_have_changed_say_nothing_of_the_running_process() {
    let replace =
        |haproxy: &Haproxy| fs::rename(haproxy.path("older"), haproxy.path("conf.d/b.cfg")).unwrap();
    let remove = |haproxy: &Haproxy| fs::remove_file(haproxy.path("conf.d/b.cfg")).unwrap();
    for (change, changed) in [(replace as fn(&Haproxy), "conf.d/b.cfg"), (remove, "conf.d")] {
        let haproxy = Haproxy::new(programs().last().unwrap());
        haproxy.write("conf.d/a.cfg", "listen a\n bind @/front\n");
        haproxy.write("conf.d/b.cfg", "backend b\n server s 127.0.0.1:80\n");
        haproxy.write("older", "backend b\n");
        let haproxy = haproxy.start(&[]);
        assert_eq!(worker(&haproxy).configuration().unwrap().servers().count(), 1);

        // A process's age is known only to a few hundredths of a second.
        eventually(|| !haproxy.ask("show info").contains("Uptime_sec: 0\n"));
        change(&haproxy);

        let worker = worker(&haproxy);
        assert_eq!(worker.configuration().unwrap_err(), Unknown::Newer(changed.into()));
        assert_eq!(worker.next_configuration().unwrap().servers().count(), 0);
    }
}

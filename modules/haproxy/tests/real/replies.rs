//! Every parser, on what each version really answers.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process;

use sluice_haproxy::reply::{self, Kind, Operational, Switch};
use sluice_haproxy::{Address, Admin, Client, Command, ServerId, Snapshot, Success};

use crate::haproxy::{Haproxy, Route, eventually, programs};

struct Site {
    haproxy: Haproxy,
    port: u16,
    _server: TcpListener,
    _client: UnixStream,
}

/// With one session on `b/checked`.
fn site(program: &str) -> Site {
    let (haproxy, server) = (Haproxy::new(program), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a.test -set_serial 2561 \
                   -keyout a.pem -out a.pem";
    let made =
        process::Command::new("openssl").args(request.split(' ')).current_dir(&haproxy.folder).output();
    assert!(made.unwrap().status.success());
    haproxy.write("list", "# comment\n@/a.pem [alpn h2] a.test\n");
    haproxy.write("map", "key some value\n");
    haproxy.write("acl", "192.0.2.1\n");
    let proxies = format!(
        "global\n node lb-7\n stats socket @/user level user\n\
         frontend f\n bind @/front\n bind @/tls ssl crt-list @/list\n\
          use_backend %[src,map(@/map)] if {{ src -f @/acl }}\n default_backend b\n\
         backend b\n server checked 127.0.0.1:{port} check inter 1h weight 7 maxconn 9\n\
          server tracker 127.0.0.1:{port} track b/checked backup\n server off [::1]:1 disabled\n"
    );
    haproxy.write("conf.d/site.cfg", &proxies);
    let haproxy = haproxy.start(&[]);
    let client = UnixStream::connect(haproxy.path("front")).unwrap();
    eventually(|| {
        haproxy.ask("show sess").contains("srv=checked") && haproxy.ask("show stat").contains("L4OK")
    });
    Site { haproxy, port, _server: server, _client: client }
}

fn ask<T>(client: &Client, verb: &'static str, word: &str, parse: fn(&[u8]) -> reply::Result<T>) -> T {
    let command = if word.is_empty() { Command::new(verb) } else { Command::new(verb).text(word).unwrap() };
    client.query(command.expecting(Success::Says(&[])), parse).unwrap()
}

fn servers_and_sessions(client: &Client, port: u16) {
    let snapshot = Snapshot::take_with_counters(client).unwrap();
    assert_eq!(
        (snapshot.info.node.as_str(), snapshot.info.threads, snapshot.info.stopping),
        ("lb-7", 1, false)
    );
    let proxies = Vec::from_iter(snapshot.proxies.iter().map(|it| (it.id.backend.as_str(), it.kind)));
    assert_eq!(proxies, [("f", Kind::Frontend), ("b", Kind::Backend)]);
    let [checked, tracker, off] = &snapshot.servers[..] else { panic!("there are three servers") };
    assert_eq!(checked.address(), Some(([127, 0, 0, 1], port).into()));
    assert_eq!((checked.state.weight, checked.stat.maxconn, checked.load()), (7, 9, 1));
    assert_eq!((checked.state.check, checked.state.operational), (Switch::Enabled, Operational::Up));
    assert!(checked.stat.check_passed());
    assert_eq!(checked.stat.counters.as_ref().unwrap().connection_errors, Some(0));
    assert_eq!((tracker.stat.tracks.as_ref(), tracker.stat.backup), (Some(checked.id()), true));
    assert_eq!((off.state.admin, off.state.configured_disabled), (Admin::Maint, true));
    let sessions = ask(client, "show sess", "", reply::sessions);
    assert_eq!(
        Vec::from_iter(sessions.iter().map(|it| &it.server)),
        [&ServerId::new("b", "checked").unwrap()]
    );
}

fn files(client: &Client, haproxy: &Haproxy) {
    let path = |name| haproxy.path(name).display().to_string();
    let names =
        |verb| Vec::from_iter(ask(client, verb, "", reply::pattern_files).into_iter().map(|it| it.name));
    assert_eq!(names("show map"), [path("map")]);
    assert!(names("show acl").contains(&path("acl")));
    let entries = ask(client, "show map", &path("map"), |reply| reply::entries(reply.into()));
    assert_eq!(
        (Vec::from_iter(entries.lines()), entries.pointers().unwrap().len()),
        (vec!["key some value"], 1)
    );
    if client.info().unwrap().is_at_least([2, 4]) {
        assert!(ask(client, "prepare map", &path("map"), reply::version) > 0);
    }

    assert_eq!(ask(client, "show ssl cert", "", reply::store).names, [path("a.pem")]);
    let shown = ask(client, "show ssl cert", &path("a.pem"), reply::certificate);
    assert_eq!((&*shown.serial, &shown.names[..], shown.is_used), ("0A01", &["a.test".to_owned()][..], true));
    assert!(shown.expires.is_some() && shown.fingerprint.len() == 40 && !shown.is_rsa);
    assert_eq!(ask(client, "show ssl crt-list", "", reply::names), [path("list")]);
    let listed = ask(client, "show ssl crt-list -n", &path("list"), reply::crt_list);
    assert_eq!(listed, [reply::Listed { name: path("a.pem"), line: 2, rest: " [alpn h2] a.test".into() }]);
}

#[test]
fn every_reply_is_understood() {
    for program in programs() {
        let Site { haproxy, port, _server, _client } = site(&program);
        let sockets = ["socket", "user"].map(|name| Address::Unix(haproxy.path(name)));
        for route in [Route::StatsSocket, Route::Master] {
            let client = &haproxy.session(route).clients()[0].clone();
            servers_and_sessions(client, port);
            files(client, &haproxy);
            assert_eq!(ask(client, "show cli level", "", reply::level), "admin");
            assert_eq!(ask(client, "show cli sockets", "", reply::sockets), sockets);
        }
        let user = Client::new(sockets[1].clone());
        assert_eq!(ask(&user, "show cli level", "", reply::level), "user");
        assert_eq!(ask(&user, "show cli sockets", "", reply::sockets), sockets);

        let old = user.info().unwrap().pid;
        haproxy.ask_at("master", "reload");
        eventually(|| {
            user.info().is_ok_and(|info| info.pid != old)
                && haproxy.ask_at("master", "show proc").contains("# old")
        });
        // As a reload reads it, with whatever follows the table.
        let workers = reply::workers(haproxy.ask_at("master", "show proc").as_bytes()).unwrap();
        assert_eq!((workers.reloads, workers.current.len(), workers.old), (1, 1, vec![old]));
    }
}

//! `Command` against each real HAProxy of `make setup`, both straight and through its master, read back
//! over a plain socket.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process};

use sluice_haproxy::{Address, Cause, Command, Fault, Sockets, Success};
use sluice_sys::wait::Deadline;

#[derive(Clone, Copy, Debug)]
enum Route {
    StatsSocket,
    Master,
}

struct Haproxy {
    route: Route,
    process: process::Child,
    folder: tempfile::TempDir,
}

impl Haproxy {
    fn each() -> impl Iterator<Item = Self> {
        let built = |version| {
            format!("{}/../../.build/haproxy/{version}/usr/sbin/haproxy", env!("CARGO_MANIFEST_DIR"))
        };
        let binaries =
            env::var("HAPROXY").map_or_else(|_| ["2.2", "2.6", "3.0"].map(built).into(), |one| vec![one]);
        let cases =
            binaries.into_iter().flat_map(|it| [(it.clone(), Route::StatsSocket), (it, Route::Master)]);
        cases.map(|(binary, route)| Self::start(&binary, route))
    }

    fn start(binary: &str, route: Route) -> Self {
        println!("{binary}, by way of {route:?}");
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let at = folder.path().display();
        let configuration = format!(
            "global\n maxconn 20\n stats socket {at}/socket level admin\n\
             listen www\n mode http\n timeout client 1s\n timeout server 1s\n timeout connect 1s\n\
             balance roundrobin\n bind {at}/front\n http-request set-header x %[path,map({at}/map)]\n"
        );
        fs::write(folder.path().join("map"), "").unwrap();
        fs::write(folder.path().join("cfg"), configuration).unwrap();
        let arguments = ["-q", "-db", "-W", "-S", &format!("{at}/master"), "-f", &format!("{at}/cfg")];
        let process = process::Command::new(binary).args(arguments).spawn();
        let haproxy = Haproxy { route, process: process.expect("run `make setup`"), folder };
        let listens = || Ok::<_, ()>(UnixStream::connect(haproxy.socket()).is_ok());
        assert_eq!(Deadline::after(Duration::from_secs(60)).until(listens), Ok(true));
        haproxy
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    fn ask(&self, line: &str) -> String {
        let (mut stream, mut reply) = (UnixStream::connect(self.socket()).unwrap(), String::new());
        writeln!(stream, "{line}").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    /// Sends them as one group, and gives those that were accepted.
    fn change(&self, commands: Vec<Command>) -> Result<Vec<String>, Fault> {
        let mut accepted = Vec::new();
        let sockets = match self.route {
            Route::StatsSocket => Sockets::find(Some(vec![Address::Unix(self.socket())]), None),
            Route::Master => {
                Sockets::find(None, Some(vec![Address::Unix(self.folder.path().join("master"))]))
            }
        };
        sockets.unwrap().clients[0].change(&[commands], |command| accepted.push(command.to_string()))?;
        Ok(accepted)
    }

    fn add_map(&self) -> Command {
        Command::new("add map").text(self.folder.path().join("map").to_str().unwrap()).unwrap()
    }

    fn entries(&self) -> Vec<String> {
        let listing = self.ask(&format!("show map {}/map", self.folder.path().display()));
        listing.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        // The worker exits when it loses its master.
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn text_stays_one_word() {
    let values = [
        "a b",
        " a\tb ",
        "a;help",
        "a\\;help",
        "a\\b",
        "end\\",
        "<<",
        "a <<",
        "<<EOF",
        "\"q\" #é",
        "@1",
        "a;@master help",
    ];
    for haproxy in Haproxy::each() {
        let add = |value| haproxy.add_map().words("key").text(value).unwrap();
        // Each at the end of a line, and then all on one.
        values.into_iter().for_each(|value| drop(haproxy.change(vec![add(value)]).unwrap()));
        haproxy.change(values.map(add).into()).unwrap();
        assert_eq!(
            haproxy.entries(),
            Vec::from_iter([values, values].concat().iter().map(|value| format!("key {value}")))
        );
    }
}

#[test]
fn a_payload_arrives_whole_between_other_commands_up_to_the_limit() {
    let lines: Vec<String> = (0..1060).map(|number| format!("k{number:04} a;b \\ <<")).collect();
    for haproxy in Haproxy::each() {
        let payload = |lines: &[String]| haproxy.add_map().payload(lines.iter().map(String::as_str));
        let plain = |words| haproxy.add_map().words(words);
        haproxy.change(vec![plain("first 1"), payload(&lines).unwrap(), plain("last 2")]).unwrap();
        assert_eq!(haproxy.entries(), [&["first 1".to_owned()], &lines[..], &["last 2".to_owned()]].concat());
        assert!(
            payload(&[&lines[..], &lines[..9]].concat()).unwrap_err().to_string().contains("over the limit")
        );
    }
}

#[test]
fn what_a_command_cannot_carry_is_refused() {
    for text in ["", "a\nhelp", "a\r", "a\0"] {
        assert!(Command::new("add map").text(text).is_err(), "{text:?}");
        assert!(Command::new("add map").payload(["a 1", text]).is_err(), "{text:?}");
    }
    assert!(Command::new("add map").payload([]).is_err());
}

#[test]
fn text_can_mean_success_and_silence_a_loss() {
    let add = |name| {
        Command::new("add server")
            .words(name)
            .words("127.0.0.1:1")
            .expecting(Success::Says(&["New server registered."]))
    };
    for haproxy in Haproxy::each() {
        let added = haproxy.change(vec![add("www/a"), add("www/b"), Command::new("enable server www/b")]);
        if haproxy.ask("help").contains("add server") {
            assert_eq!(added.unwrap().len(), 3);
            assert!(haproxy.ask("show stat").contains("\nwww,b,"));
            assert!(haproxy.change(vec![add("www/a")]).unwrap_err().to_string().contains("Already exists"));
        } else {
            assert!(matches!(added.unwrap_err().cause, Cause::Refused { .. }));
        }
        let silent = haproxy.add_map().words("a 1").expecting(Success::Says(&["Done"]));
        assert!(haproxy.change(vec![silent]).unwrap_err().to_string().contains("did not confirm"));
    }
}

#[test]
fn a_secret_command_shows_only_its_verb() {
    let mut echoes = 0;
    for haproxy in Haproxy::each() {
        let stored = haproxy.add_map().payload(["key sesame"]).unwrap().secret();
        assert_eq!(haproxy.change(vec![stored]).unwrap(), ["add map ********"]);
        assert_eq!(haproxy.entries(), ["key sesame"]);
        let refused = Command::new("add server www/a 127.0.0.1:1").text("se:sa!me").unwrap();
        echoes += usize::from(
            haproxy.change(vec![refused.clone()]).unwrap_err().to_string().matches("se:sa!me").count() > 1,
        );
        let fault = haproxy.change(vec![refused.secret()]).unwrap_err();
        assert!(!format!("{fault} {fault:?}").contains("sa!me"), "{fault}");
    }
    assert!(echoes > 0, "no HAProxy quoted the word back");
}

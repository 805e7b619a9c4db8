//! `Command`, both straight and through the master.

use sluice_haproxy::{Cause, Command, Fault, Success};

use crate::haproxy::{Haproxy, Route, programs};

struct WithMap {
    haproxy: Haproxy,
    route: Route,
}

impl WithMap {
    fn each() -> impl Iterator<Item = Self> {
        let start = |program: &str, route| {
            let haproxy = Haproxy::new(program);
            let lines = "listen www\n mode http\n balance roundrobin\n bind @/front\n http-request set-header x %[path,map(@/map)]\n";
            haproxy.write("conf.d/www.cfg", lines);
            haproxy.write("map", "");
            WithMap { haproxy: haproxy.start(&[]), route }
        };
        programs()
            .into_iter()
            .flat_map(move |it| [Route::StatsSocket, Route::Master].map(|route| start(&it, route)))
    }

    fn ask(&self, line: &str) -> String {
        self.haproxy.ask(line)
    }

    /// Sends them as one group, and gives those that were accepted.
    fn change(&self, commands: Vec<Command>) -> Result<Vec<String>, Fault> {
        let (session, mut accepted) = (self.haproxy.session(self.route), Vec::new());
        session.clients()[0].change(&[commands], |command| accepted.push(command.to_string()))?;
        Ok(accepted)
    }

    fn add_map(&self) -> Command {
        Command::new("add map").text(self.haproxy.folder.path().join("map").to_str().unwrap()).unwrap()
    }

    fn entries(&self) -> Vec<String> {
        let listing = self.ask(&format!("show map {}/map", self.haproxy.folder.path().display()));
        listing.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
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
    for haproxy in WithMap::each() {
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
    for haproxy in WithMap::each() {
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
    for haproxy in WithMap::each() {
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
    for haproxy in WithMap::each() {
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

//! A real HAProxy in a folder of its own, with a master.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sluice_haproxy::{Access, Address, Session};
use sluice_sys::wait::Deadline;
use std::os::unix::process::CommandExt;
use tempfile::TempDir;

const VERSIONS: [&str; 4] = ["2.2", "2.6", "3.0", "3.2"];
/// `@` stands for the folder, here and in every file.
const PREAMBLE: &str = "global\n maxconn 20\n nbthread 1\n stats socket @/socket level admin\n\
                        defaults\n timeout client 1m\n timeout server 1m\n timeout connect 1s\n";

/// `HAPROXY` names one program in place of all.
pub fn programs() -> Vec<String> {
    let built =
        |version| format!("{}/../../.build/haproxy/{version}/usr/sbin/haproxy", env!("CARGO_MANIFEST_DIR"));
    env::var("HAPROXY").map_or_else(|_| VERSIONS.map(built).into(), |one| vec![one])
}

pub fn eventually(mut test: impl FnMut() -> bool) {
    assert_eq!(Deadline::after(Duration::from_secs(60)).until(|| Ok::<_, ()>(test())), Ok(true));
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    StatsSocket,
    Master,
}

pub struct Haproxy {
    pub folder: TempDir,
    command: process::Command,
    process: Option<process::Child>,
}

impl Haproxy {
    /// Not started yet. It reads `preamble.cfg` and then the folder `conf.d`, both by relative paths.
    pub fn new(program: &str) -> Self {
        println!("{program}");
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let mut command = process::Command::new(program);
        command
            .args(["-q", "-db", "-W", "-f", "preamble.cfg", "-f", "conf.d", "-S"])
            .arg(folder.path().join("master"));
        command.current_dir(&folder).process_group(0);
        let haproxy = Haproxy { folder, command, process: None };
        haproxy.write("preamble.cfg", PREAMBLE);
        haproxy
    }

    pub fn is_at_least(program: &str, release: [u32; 2]) -> bool {
        let banner = process::Command::new(program).arg("-v").output().expect("run `make setup`").stdout;
        let version = String::from_utf8(banner).unwrap().split(' ').nth(2).unwrap().to_owned();
        version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(release)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text.replace("@/", self.path("").to_str().unwrap())).unwrap();
    }

    pub fn start(mut self, environment: &[(&str, &str)]) -> Self {
        self.process =
            Some(self.command.envs(environment.iter().copied()).spawn().expect("run `make setup`"));
        eventually(|| {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "HAProxy has ended");
            self.ask_at("socket", "show info").contains("Pid")
                && self.ask_at("master", "@1 show info").contains("Pid")
        });
        self
    }

    pub fn ask(&self, line: &str) -> String {
        self.ask_at("socket", line)
    }

    /// Empty if nothing answers.
    pub fn ask_at(&self, socket: &str, line: &str) -> String {
        let mut reply = String::new();
        if let Ok(mut stream) = UnixStream::connect(self.path(socket)) {
            stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            let sent = writeln!(stream, "{line}").and_then(|()| stream.shutdown(Shutdown::Write));
            let _ = sent.and_then(|()| stream.read_to_string(&mut reply));
        }
        reply
    }

    pub fn session(&self, route: Route) -> Session {
        println!("by way of {route:?}");
        let at = |name| Some(vec![Address::Unix(self.path(name))]);
        let access = match route {
            Route::StatsSocket => Access { sockets: at("socket"), ..Access::default() },
            Route::Master => Access { masters: at("master"), ..Access::default() },
        };
        Session::open(access).unwrap()
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = killpg(Pid::from_raw(process.id().cast_signed()), Signal::SIGKILL);
            process.wait().unwrap();
        }
    }
}

//! How long a drain waits for an old process's idle client, on real HAProxy and a clock that skips ahead.

use std::cell::{Cell, RefCell};
use std::net::{TcpListener, TcpStream};
use std::process::{self, Child};
use std::time::{Duration, Instant};
use std::{fs, thread};

use sluice_haproxy::ops::state::{Desired, Leftovers, Notice, Plan, State, Wait};
use sluice_haproxy::{Access, Address, Admin, Client, Selection, ServerId, Session, reply};
use sluice_sys::wait::Clock;

use crate::haproxy::{eventually, programs};

const CLIENT_STAYS: Duration = Duration::from_secs(5);

/// Skips its sleeps until the client is due to leave, and then lets it go.
struct Leaving {
    start: Instant,
    slept: Cell<Duration>,
    client: RefCell<Option<TcpStream>>,
}

impl Clock for Leaving {
    fn now(&self) -> Instant {
        self.start + self.slept.get()
    }

    fn sleep(&self, time: Duration) {
        self.slept.set(self.slept.get() + time);
        if self.slept.get() >= CLIENT_STAYS {
            self.client.take();
            thread::sleep(time);
        }
    }
}

struct Haproxy(Child);

impl Drop for Haproxy {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn an_idle_client_is_outwaited_only_on_request() {
    let (binary, folder) = (programs().pop().unwrap(), tempfile::tempdir_in("/tmp").unwrap());
    let front = TcpListener::bind("127.6.6.8:0").unwrap().local_addr().unwrap();
    let (file, socket) = (folder.path().join("cfg"), folder.path().join("socket"));
    let lines =
        format!("listen b\n mode http\n bind {front}\n server s 127.0.0.1:1\n server t 127.0.0.1:2\n");
    fs::write(&file, format!("global\n maxconn 20\n stats socket {} level admin\n{lines}", socket.display()))
        .unwrap();
    let socket = Address::Unix(socket);
    let await_info = |test: &dyn Fn(reply::Info) -> bool| {
        let info = || Client::new(socket.clone()).info();
        eventually(|| info().is_ok_and(test));
    };
    let start = |more: &[&str]| {
        let child = process::Command::new(&binary).args(["-q", "-db", "-f"]).arg(&file).args(more).spawn();
        let haproxy = Haproxy(child.expect("run `make setup`"));
        await_info(&|info| info.pid == haproxy.0.id());
        haproxy
    };
    let old = start(&[]);
    let client = Some(TcpStream::connect(front).unwrap()).into();
    await_info(&|info| info.connections == 1);
    let _new = start(&["-sf", &old.0.id().to_string()]);

    let clock = Leaving { start: Instant::now(), slept: Cell::default(), client };
    for outwait_doubt in [false, true] {
        let desired = Desired {
            wait: Wait::Empty,
            timeout: Duration::from_secs(60),
            leftovers: Leftovers::Spare,
            allow_exposure: !outwait_doubt,
            ..Desired::new(State::Exactly(Admin::Maint))
        };
        let session =
            Session::open(Access { sockets: Some(vec![socket.clone()]), ..Access::default() }).unwrap();
        let (selection, mut notices) =
            (Selection::Exactly([ServerId::new("b", "s").unwrap()].into()), Vec::new());
        let plan = Plan::new(&session, selection, desired, &clock, &mut notices).unwrap();
        assert_eq!(plan.apply(&mut notices).drained, outwait_doubt, "{notices:?}");
        assert_eq!(notices.iter().any(Notice::casts_doubt_on_drain), !outwait_doubt);
        assert_eq!(clock.client.borrow().is_none(), outwait_doubt);
    }
}

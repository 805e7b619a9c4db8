use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

/// Probes a server that reads the request and then does as `answer` says.
fn probe(path: &str, https: bool, timeout: Duration, answer: impl FnOnce(TcpStream) + Send) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let request = Request { path: path.to_owned().try_into().unwrap(), https, host: None };
    let probe = Probe { address: listener.local_addr().unwrap(), request: Some(request) };
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut stream = listener.accept().unwrap().0;
            let _ = stream.read(&mut [0; 9999]);
            answer(stream);
        });
        probe.run_within(timeout)
    })
}

fn saying(reply: &str) -> impl FnOnce(TcpStream) + Send {
    |mut stream| drop(stream.write_all(reply.as_bytes()))
}

#[track_caller]
fn assert_fails(outcome: Result<()>, cause: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_good_status_passes_whatever_follows_it() {
    for reply in [
        "HTTP/1.1 200 OK\r\n\r\n",
        "HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n",
        "HTTP/1.0 200",
        "HTTP/1.1 200 OK\nall is well\n",
        "HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: b\r\n".repeat(500)),
    ] {
        probe("/", false, TIMEOUT, saying(reply)).expect(reply);
    }
}

#[test]
fn any_other_answer_fails_with_its_cause() {
    for (https, reply, cause) in [
        (false, "HTTP/1.1 503 Starting\r\n\r\n", "answered 503"),
        (false, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 500 Oops\r\n\r\n", "answered 500"),
        (false, "HTTP/1.1 400 Bad Request\r\n\r\n", "answered 400; the port may expect HTTPS"),
        (false, "HTTP/1.1 20", "not HTTP"),
        (false, "HTTP/1.1 +20 OK", "not HTTP"),
        (false, "SSH-2.0-OpenSSH_9.2\r\n", "not HTTP"),
        (false, "", "not HTTP; the port may expect HTTPS"),
        (false, &"HTTP/1.1 100 Continue\r\n\r\n".repeat(20_000), "no status in the first"),
        (true, "HTTP/1.1 400 Bad Request\r\n\r\n", "not TLS; the port may expect plain HTTP"),
        (true, "", "hung up"),
    ] {
        assert_fails(probe("/", https, TIMEOUT, saying(reply)), cause);
    }
}

#[test]
fn every_path_that_parses_can_be_sent() {
    let signs: String = ('!'..='~').filter(|sign| !"?#".contains(*sign)).collect();
    for path in [format!("/{signs}?{signs}#{signs}"), format!("/{}", "<".repeat(1999)), "//a".into()] {
        probe(&path, false, TIMEOUT, saying("HTTP/1.1 200 OK\r\n\r\n")).expect(&path);
    }
}

#[test]
fn neither_silence_nor_a_trickle_outlasts_the_deadline() {
    let timeout = Duration::from_millis(200);
    for https in [false, true] {
        let silence = |mut stream: TcpStream| drop(stream.read_to_end(&mut Vec::new()));
        assert_fails(probe("/", https, timeout, silence), "no answer in 200ms");
    }
    let trickle = |mut stream: TcpStream| {
        while stream.write_all(b"\r\n").is_ok() {
            thread::sleep(timeout / 20);
        }
    };
    assert_fails(probe("/", false, timeout, trickle), "no answer in 200ms");
}

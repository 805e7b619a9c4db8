//! Tells whether a server is up, for balancers that do not check it themselves.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sluice_sys::wait::Deadline;

const TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 64;
const STATUS_BYTES: usize = "HTTP/1.1 200".len();

/// Safe in a request line.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct UrlPath(String);

impl TryFrom<String> for UrlPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.starts_with('/') && text.len() <= 2000 && text.bytes().all(|byte| byte.is_ascii_graphic())
        {
            true => Ok(UrlPath(text)),
            false => {
                Err(format!("{text:.80?} is not a path such as /health; percent-encode spaces and the like"))
            }
        }
    }
}

/// How to probe a host.
pub struct Probing {
    /// By default, the server's.
    pub port: Option<u16>,
    pub path: Option<UrlPath>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub address: SocketAddr,
    /// Without one, a TCP connection is enough.
    pub path: Option<UrlPath>,
}

impl Probe {
    pub fn run(&self) -> Result<()> {
        let Probe { address, path } = self;
        let deadline = Deadline::after(TIMEOUT);
        let stream = TcpStream::connect_timeout(address, TIMEOUT)
            .with_context(|| format!("cannot connect to {address}"))?;
        let Some(UrlPath(path)) = path else { return Ok(()) };
        let status =
            get(stream, address, path, &deadline).with_context(|| format!("GET http://{address}{path}"))?;
        ensure!((200..400).contains(&status), "GET http://{address}{path} answered {status}");
        Ok(())
    }
}

/// Runs the probes side by side, so that a silent server does not hold up the others.
pub fn run_all(probes: &[&Probe]) -> Vec<Result<()>> {
    let run_chunk = |chunk: &[&Probe]| -> Vec<Result<()>> {
        thread::scope(|scope| {
            let running: Vec<_> = chunk.iter().map(|probe| scope.spawn(|| probe.run())).collect();
            running.into_iter().map(|thread| thread.join().expect("a probe does not panic")).collect()
        })
    };
    probes.chunks(AT_ONCE).flat_map(run_chunk).collect()
}

fn get(mut stream: TcpStream, address: &SocketAddr, path: &str, deadline: &Deadline) -> Result<u16> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let (mut reply, mut length) = ([0; 4096], 0);
    while length < STATUS_BYTES {
        stream.set_read_timeout(Some(deadline.remaining().max(Duration::from_millis(1))))?;
        match stream.read(&mut reply[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("no answer in {TIMEOUT:?}"),
            Err(error) => return Err(error.into()),
        }
    }
    status(&reply[..length]).context("the answer is not HTTP")
}

/// The status code at the start of an HTTP/1 reply.
pub fn status(reply: &[u8]) -> Option<u16> {
    let [b'0' | b'1', b' ', code @ ..] = reply.get(..STATUS_BYTES)?.strip_prefix(b"HTTP/1.")? else {
        return None;
    };
    code.iter().try_fold(0, |number, &digit| Some(number * 10 + char::from(digit).to_digit(10)? as u16))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn probe_of(reply: &'static str) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let probe = Probe { address: listener.local_addr().unwrap(), path: Some(UrlPath("/health".into())) };
        thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            assert!(stream.read(&mut [0; 999]).unwrap() > 0);
            stream.write_all(reply.as_bytes()).unwrap();
        });
        probe.run()
    }

    #[test]
    fn only_a_good_status_passes() {
        assert!(probe_of("HTTP/1.1 200 OK\r\n\r\n").is_ok());
        assert!(probe_of("HTTP/1.0 302 Found\r\n\r\n").is_ok());
        for (reply, cause) in [
            ("HTTP/1.1 503 Starting\r\n\r\n", "answered 503"),
            ("HTTP/1.1 20", "not HTTP"),
            ("HTTP/1.1 +20 OK", "not HTTP"),
            ("SSH-2.0-OpenSSH_9.2\r\n", "not HTTP"),
            ("", "not HTTP"),
        ] {
            assert!(format!("{:#}", probe_of(reply).unwrap_err()).contains(cause), "{reply}");
        }
    }

    #[test]
    fn a_path_cannot_leave_the_request_line() {
        for text in ["", "health", "/a b", "/a\r\nHost: b"] {
            assert!(UrlPath::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

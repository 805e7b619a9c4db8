//! One HTTP/1 GET over an open stream, read only as far as its status.
//!
//! A whole client would also judge the headers, and so fail the small health endpoints that send odd ones or none.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Result, bail, ensure};
use ureq_proto::client::Call;
use ureq_proto::http::{Request, header};

/// More than the longest path and host need.
const REQUEST_BYTES: usize = 8192;
/// Some firewalls refuse a request that has none.
const USER_AGENT: &str = concat!("sluice.lb/", env!("CARGO_PKG_VERSION"));

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// The status, or `None` if the server hangs up or answers in another protocol.
pub fn get(stream: &mut dyn Stream, host: &str, path: &str) -> Result<Option<u16>> {
    let request = Request::get(path)
        .header(header::HOST, host)
        .header(header::USER_AGENT, USER_AGENT)
        .header(header::CONNECTION, "close");
    let mut call = Call::new(request.body(())?)?.proceed();
    let mut buffer = [0; REQUEST_BYTES];
    let length = call.write(&mut buffer)?;
    ensure!(call.can_proceed(), "the request is longer than {REQUEST_BYTES} bytes");
    stream.write_all(&buffer[..length])?;
    stream.flush()?;
    read_status(stream)
}

fn read_status(stream: &mut dyn Stream) -> Result<Option<u16>> {
    let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&reply), response.code) {
            // An interim answer, such as 103 Early Hints, comes before the real one.
            (Ok(httparse::Status::Complete(length)), Some(100 | 102..200)) => {
                reply.drain(..length);
                continue;
            }
            (Ok(_), None | Some(100 | 102..200)) => {}
            (_, status) => return Ok(status),
        }
        match stream.read(&mut buffer) {
            Ok(0) => return Ok(None),
            Ok(count) => reply.extend(&buffer[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => {
                return Ok(None);
            }
            Err(error) => bail!(error),
        }
    }
}

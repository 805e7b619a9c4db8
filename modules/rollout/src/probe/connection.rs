//! A TCP connection with one deadline and one size limit for all that passes over it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use sluice_sys::wait::Deadline;

/// Room for a TLS handshake with a long chain of certificates.
const MOST_BYTES: usize = 256 * 1024;

pub struct Connection {
    stream: TcpStream,
    deadline: Deadline<'static>,
    received: usize,
}

impl Connection {
    pub fn open(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        let deadline = Deadline::after(timeout);
        let stream = TcpStream::connect_timeout(address, timeout)?;
        // Otherwise Nagle's algorithm delays the request until the end of the TLS handshake is acknowledged.
        stream.set_nodelay(true)?;
        Ok(Connection { stream, deadline, received: 0 })
    }

    fn in_time(&self, mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let remaining = self.deadline.remaining();
            if remaining.is_zero() {
                let message = format!("no answer in {:?}", self.deadline.budget());
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
            self.stream.set_read_timeout(Some(remaining))?;
            self.stream.set_write_timeout(Some(remaining))?;
            match transfer(&self.stream) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received >= MOST_BYTES {
            return Err(io::Error::other(format!("no status in the first {MOST_BYTES} bytes")));
        }
        let count = self.in_time(|mut stream| stream.read(buffer))?;
        self.received += count;
        Ok(count)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

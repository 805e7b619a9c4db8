//! Reads what Ansible hands to a module: one JSON object.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use crate::coerce;

/// Nesting is limited too, to 128 levels, by serde_json.
pub const MAX_BYTES: u64 = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Input {
    /// The task's own arguments, without Ansible's `_ansible_` keys.
    pub arguments: Map<String, Value>,
    pub check_mode: bool,
    pub diff: bool,
    /// The task has `no_log`, or its action has put the text of a vault into the arguments.
    pub is_secret: bool,
}

impl Input {
    /// Reads the arguments file; `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        // Reading a pipe that nobody closes would block for good, so read in a thread that can be abandoned.
        let (sender, receiver) = mpsc::channel();
        let source = path.to_owned();
        thread::spawn(move || sender.send(read_limited(&source)));
        let bytes = receiver.recv_timeout(READ_TIMEOUT).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        Self::parse(&bytes.with_context(|| format!("cannot read the arguments from {}", path.display()))?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "the arguments are over the limit of {} MiB",
            MAX_BYTES >> 20
        );
        ensure!(
            !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
            "the arguments are in UTF-16; save them as UTF-8"
        );
        let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let Value::Object(mut arguments) =
            serde_json::from_slice(json).context("the arguments are not valid JSON")?
        else {
            bail!("the arguments must be one JSON object");
        };
        let flag = |key: &str| match arguments.get(key) {
            None | Some(Value::Null) => Ok(false),
            Some(value) => coerce::boolean(value).with_context(|| format!("{key} must be true or false")),
        };
        let (check_mode, diff) = (flag("_ansible_check_mode")?, flag("_ansible_diff")?);
        let is_secret = flag("_ansible_no_log")? || flag("_ansible_sluice_vaulted")?;
        arguments.retain(|key, _| !key.starts_with("_ansible_"));
        Ok(Input { arguments, check_mode, diff, is_secret })
    }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

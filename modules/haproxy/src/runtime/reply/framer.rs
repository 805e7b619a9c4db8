use std::mem;

const WORKER_GONE: &[u8] = b"Can't find the target PID";

/// Splits a stream into replies. Each ends with an empty line, which is not kept.
#[derive(Default)]
pub struct Framer {
    pub replies: Vec<Vec<u8>>,
    unfinished: Vec<u8>,
    /// Inside a quoted field of `show stat`, where HAProxy 2 leaves a check's line breaks as they are.
    in_quotes: bool,
    /// The size from which a table is handed on in parts.
    part_bytes: Option<usize>,
    /// Each with the number of its reply.
    parts: Vec<(usize, Vec<u8>)>,
    handed_on: usize,
}

impl Framer {
    pub fn in_parts_of(bytes: usize) -> Self {
        Framer { part_bytes: Some(bytes), ..Self::default() }
    }

    /// Takes what has come whole so far, each with the number of its reply. A long table comes as several
    /// short ones with the same header.
    pub fn take_parts(&mut self) -> Vec<(usize, Vec<u8>)> {
        let mut parts = mem::take(&mut self.parts);
        parts.extend((self.handed_on..).zip(self.replies[self.handed_on..].iter_mut().map(mem::take)));
        self.handed_on = self.replies.len();
        parts.sort_by_key(|(number, _)| *number);
        parts
    }

    fn end_part(&mut self) {
        let mut header = Vec::new();
        // `show servers state` has a line with its version first.
        for line in self.unfinished.split_inclusive(|byte| *byte == b'\n').take(2) {
            header.extend(line);
            if line.starts_with(b"# ") {
                return self.parts.push((self.replies.len(), mem::replace(&mut self.unfinished, header)));
            }
        }
    }

    /// Takes more of the stream, up to the end of reply number `expected`.
    pub fn feed(&mut self, mut bytes: &[u8], expected: usize) {
        while !bytes.is_empty() && self.replies.len() < expected {
            let line;
            (line, bytes) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1));
            if line == b"\n" && !self.in_quotes && self.unfinished.last().is_none_or(|byte| *byte == b'\n') {
                self.replies.push(without_severity(mem::take(&mut self.unfinished)));
            } else {
                self.unfinished.extend_from_slice(line);
                if self.unfinished.starts_with(b"# ") && memchr::memchr(b'"', line).is_some() {
                    self.in_quotes ^= line.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
                }
                if line.ends_with(b"\n")
                    && !self.in_quotes
                    && self.part_bytes.is_some_and(|it| self.unfinished.len() >= it)
                {
                    self.end_part();
                }
            }
        }
    }

    /// At the end of the stream, takes whole lines for a reply though no empty one followed. Says if it did.
    pub fn finish(&mut self) -> bool {
        let is_whole = self.unfinished.ends_with(b"\n");
        self.replies.extend(is_whole.then(|| without_severity(mem::take(&mut self.unfinished))));
        is_whole
    }

    /// The master says this without the empty line, and may then say no more.
    pub fn worker_is_gone(&self) -> bool {
        self.replies.iter().chain([&self.unfinished]).any(|reply| reply.starts_with(WORKER_GONE))
    }
}

/// The lines of several replies, where it does not matter which reply each is of.
pub fn lines(replies: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    replies
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
        .map(|line| without_severity(line.into()))
}

/// Under `severity-output`, a message begins with `[3]: ` or `[err]: `.
fn without_severity(mut reply: Vec<u8>) -> Vec<u8> {
    const LONGEST: usize = "[warning]: ".len();
    if reply.starts_with(b"[")
        && let Some(end) = memchr::memmem::find(&reply[..reply.len().min(LONGEST)], b"]: ")
    {
        reply.drain(..end + "]: ".len());
    }
    reply
}

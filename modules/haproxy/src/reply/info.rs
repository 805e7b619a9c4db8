use super::{Result, number, unexpected};

/// `show info`.
#[derive(Clone, Debug)]
pub struct Info {
    pub version: String,
    /// In HAProxy's own namespace of process ids.
    pub pid: u32,
    pub uptime: u64,
    /// `nbproc`.
    pub processes: usize,
    pub threads: u32,
    pub connections: u64,
    pub stopping: bool,
}

impl Info {
    /// Whether it is of this release or a later one.
    pub fn is_at_least(&self, release: [u32; 2]) -> bool {
        self.version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(release)
    }

    /// A restarted container gives the same pid again, so the uptime counts too.
    pub fn is_same_process_as(&self, earlier: &Info) -> bool {
        self.pid == earlier.pid && self.uptime >= earlier.uptime
    }
}

pub fn info(reply: &[u8]) -> Result<Info> {
    let text = super::text(reply);
    let optional = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    let required = |key| optional(key).ok_or_else(|| unexpected("show info", reply));
    Ok(Info {
        version: required("Version")?.to_owned(),
        pid: number("Pid", required("Pid")?)?,
        uptime: number("Uptime_sec", required("Uptime_sec")?)?,
        processes: number("Nbproc", optional("Nbproc").unwrap_or("1"))?,
        threads: number("Nbthread", optional("Nbthread").unwrap_or("1"))?,
        connections: number("CurrConns", required("CurrConns")?)?,
        stopping: optional("Stopping").is_some_and(|flag| flag != "0"),
    })
}

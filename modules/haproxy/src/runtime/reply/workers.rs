use super::{Result, unexpected};

/// The master's `show proc`.
#[derive(Debug, Default)]
pub struct Workers {
    /// How often the master has tried to reload.
    pub reloads: u32,
    pub current: Vec<u32>,
    pub old: Vec<u32>,
}

pub fn workers(reply: &[u8]) -> Result<Workers> {
    if !reply.starts_with(b"#<PID>") {
        return Err(unexpected("show proc", reply));
    }
    let (mut workers, mut section) = (Workers::default(), "");
    let text = super::text(reply);
    // From HAProxy 3.1 the reply ends with an empty line.
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let pid = || {
            line.split(' ')
                .next()
                .and_then(|pid| pid.parse().ok())
                .ok_or_else(|| unexpected("show proc", line.as_bytes()))
        };
        match section {
            _ if line.starts_with('#') => section = line,
            "# workers" => workers.current.push(pid()?),
            "# old workers" => workers.old.push(pid()?),
            // The count stands last before the uptime, but for `[failed: N]`.
            _ if line.contains(" master ") => {
                let numbers = line.split_whitespace().skip(2).map_while(|word| word.parse().ok());
                workers.reloads = numbers.last().ok_or_else(|| unexpected("show proc", line.as_bytes()))?;
            }
            _ => {}
        }
    }
    Ok(workers)
}

use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_haproxy::{Address, StateFile};
use sluice_protocol::{opt, options};

options! {
    pub struct Options {
        /// The C(stats socket), spelled and found as in M(sluice.lb.haproxy). It leads to the master.
        socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// The master socket (HAProxy's C(-S)), alone or beside O(socket). A task reloads one master.
        ///
        /// By default it is found from the running process. A master without one is sent C(SIGUSR2).
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// As in M(sluice.lb.haproxy). With a state file that HAProxy loads, the new process begins with the servers'
        /// state. Without one, that is set again at once, and the gap is a warning.
        state_file: Option<StateFile> = opt::path(),
        /// A command that checks the configuration, in place of the master's own program with C(-c). It is
        /// needed for HAProxy in a container or on another host. It is split into words as by a shell, and
        /// run without one.
        validate: Option<CommandLine> = opt::string(),
        /// Wait until each server that got traffic before, and each new one, has passed a check in the new process.
        wait: bool = opt::flag(),
        /// Wait until the old workers have ended, and fail at the deadline.
        wait_connections: bool = opt::flag(),
        /// All the waits together last at most O(wait_retries) times O(wait_interval) seconds.
        wait_retries: u32 = opt::int().default("25").range(0, 10_000_000),
        /// Seconds. Only the product with O(wait_retries) counts.
        wait_interval: f64 = opt::float().default("5").range(0, 1_000_000),
        /// Reload although that loses a stick table or a server that was added at run time, leaves a backend without
        /// servers for a moment, makes two frontends share an address, or needs a right that HAProxy seems to lack.
        allow_exposure: bool = opt::flag().added("2.0.0"),
        .._group: Group,
    }

    /// What a play may give to all of the action group `haproxy`, and a reload does not need.
    pub struct Group {
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        server: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        host: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        address: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        backend: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        fail_on_not_found: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        min_available: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        drain: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        shutdown_sessions: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        health: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        agent: IgnoredAny = opt::raw(),
    }
}

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct CommandLine(pub Vec<String>);

impl TryFrom<String> for CommandLine {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match shlex::split(&text) {
            None => Err("it has a quote that is not closed"),
            Some(words) if words.is_empty() => Err("it is empty"),
            Some(words) if words.iter().any(|word| word == "%s") => {
                Err("write the configuration's path in place of %s")
            }
            Some(words) => Ok(CommandLine(words)),
        }
    }
}

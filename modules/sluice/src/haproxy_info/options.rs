use serde::de::IgnoredAny;
use sluice_haproxy::{Address, Endpoint, Name};
use sluice_protocol::{opt, options};

options! {
    pub struct Options {
        /// Only these backends. A name that matches nothing is a warning.
        backend: Option<Vec<Name>> = opt::list(opt::string()),
        /// Only these servers, and the backends that have them.
        host: Option<Vec<Name>> = opt::list(opt::string()),
        /// Only the servers at these IP addresses, each with or without a port.
        address: Option<Vec<Endpoint>> = opt::list(opt::string()).added("1.1.0"),
        /// Fail instead of warning when a name or an address matches nothing.
        fail_on_not_found: bool = opt::flag().added("1.1.0"),
        /// The C(stats socket), spelled and found as in M(sluice.lb.haproxy).
        socket: Option<Address> = opt::path(),
        /// The master socket, alone or beside O(socket). Adds the sessions that old workers hold.
        master_socket: Option<Address> = opt::path(),
        .._group: Group,
    }

    /// What a play may give to all of the action group `haproxy`, and only its changes need.
    pub struct Group {
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        state_file: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        min_available: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_connections: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_retries: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_interval: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        drain: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        shutdown_sessions: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        health: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        agent: IgnoredAny = opt::raw().added("1.1.0"),
    }
}

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use sluice_haproxy::{Address, Endpoint, Name};
use sluice_protocol::{expand_path, opt, options};

options! {
    pub struct Options {
        /// Only these backends. A name that matches nothing is a warning.
        backend: Option<Vec<Name>> = opt::list(opt::string()),
        /// Only these servers, and the backends that have them.
        server: Option<Vec<Name>> = opt::list(opt::string()).added("1.1.0"),
        /// Another word for O(server).
        host: Option<Vec<Name>> = opt::list(opt::string()),
        /// Only the servers at these IP addresses, each with or without a port.
        address: Option<Vec<Endpoint>> = opt::list(opt::string()).added("1.1.0"),
        /// Fail instead of warning when a name or an address matches nothing.
        fail_on_not_found: bool = opt::flag().added("1.1.0"),
        /// The C(stats socket), spelled and found as in M(sluice.lb.haproxy). Of a list, only the first is read,
        /// with a warning.
        socket: Option<Addresses> = opt::raw(),
        /// The master socket, alone or beside O(socket). Adds the sessions that old workers have. Of a
        /// list, only the master of the process that is read counts.
        master_socket: Option<Addresses> = opt::raw(),
        /// What else to list. Certificates need a socket of C(level admin).
        include: Option<Vec<Extra>> = opt::list(opt::string()).choices(&["maps", "acls", "certificates"]).added("1.1.0"),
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
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        allow_exposure: IgnoredAny = opt::raw().added("2.0.0"),
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extra {
    Maps,
    Acls,
    Certificates,
}

/// One address or a list. A list option would split a single path at its commas.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Addresses(pub Vec<Address>);

impl TryFrom<Value> for Addresses {
    type Error = String;

    fn try_from(given: Value) -> Result<Self, String> {
        let address = |item: &Value| {
            Address::try_from(expand_path(item.as_str().ok_or("it must be an address, or a list of them")?))
        };
        let items = given.as_array().map_or(std::slice::from_ref(&given), Vec::as_slice);
        items.iter().map(address).collect::<Result<_, _>>().map(Addresses)
    }
}

use sluice_haproxy::{Address, Name};
use sluice_protocol::{opt, options};

options! {
    pub struct Options {
        /// Only these backends. A name that matches nothing is a warning.
        backend: Option<Vec<Name>> = opt::list(opt::string()),
        /// Only these servers, and the backends that have them.
        host: Option<Vec<Name>> = opt::list(opt::string()),
        /// The C(stats socket), spelled and found as in M(sluice.lb.haproxy).
        socket: Option<Address> = opt::path(),
        /// The master socket, alone or beside O(socket). Adds the sessions that old workers hold.
        master_socket: Option<Address> = opt::path(),
    }
}

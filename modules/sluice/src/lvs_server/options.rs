use sluice_protocol::{opt, options};

use crate::shared::lvs_options::{Draining, ServerOptions, ServiceName};

options! {
    pub struct Options {
        /// A label for RV(changes) and RV(msg). The default is the server's address.
        name: Option<String> = opt::string(),
        ..service: ServiceName,
        ..server: ServerOptions,
        ..draining: Draining,
    }
}

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_ipvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_protocol::{opt, options};

use crate::shared::lvs_options::PROTOCOLS;

options! {
    pub struct Options {
        /// Only services of this protocol.
        protocol: Option<Protocol> = opt::string().choices(PROTOCOLS),
        /// Only services at this address, on any port if it has none. Or a firewall mark, such as V(5) or V(5
        /// -6).
        service_address: Option<ServiceFilter> = opt::string(),
        /// Only servers at this address, on any port if it has none, and only the services that have one.
        server_address: Option<Endpoint> = opt::string(),
        /// Also list each connection, up to 100,000. The counts are always returned.
        connections: bool = opt::flag(),
        .._group: Group,
    }

    /// Options that `module_defaults` may give to the whole action group `lvs`, but only its other modules
    /// use.
    pub struct Group {
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        name: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        state: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        min_available: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_connections: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_retries: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait_interval: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        shutdown_sessions: IgnoredAny = opt::raw().added("1.1.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        wait: IgnoredAny = opt::raw().added("2.0.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        fail_on_not_found: IgnoredAny = opt::raw().added("2.0.0"),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        allow_exposure: IgnoredAny = opt::raw().added("2.0.0"),
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum ServiceFilter {
    Address(Endpoint),
    Mark(ServiceKey),
}

impl TryFrom<String> for ServiceFilter {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        ServiceKey::parse(Protocol::Fwmark, &text)
            .map(Self::Mark)
            .or_else(|_| text.parse().map(Self::Address))
    }
}

impl Options {
    pub fn wants(&self, key: ServiceKey) -> bool {
        self.protocol.is_none_or(|protocol| protocol == key.protocol())
            && self.service_address.is_none_or(|filter| match filter {
                ServiceFilter::Address(address) => key.socket().is_some_and(|socket| address.matches(socket)),
                ServiceFilter::Mark(mark) => mark == key,
            })
    }
}

use anyhow::{Context, Result, ensure};
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::Netmask;
use sluice_ipvs::plan::{Desired, DesiredService, Settings, State};
use sluice_ipvs::table::Scheduler;
use sluice_protocol::{opt, options};

use crate::shared::lvs_options::{Draining, STATES, ServerOptions, ServiceName};

/// 31 days: `ipvsadm` reads no more, and the kernel's count of ticks overflows soon after.
const MAX_PERSISTENCE: i64 = 31 * 24 * 3600;

options! {
    pub struct Options {
        /// A label for RV(changes) and RV(msg). The default is the service's address.
        name: Option<String> = opt::string(),
        /// Whether the service exists. Its servers are removed with it.
        state: State = opt::string().default("present").choices(STATES),
        /// How a server is chosen: V(rr), V(wrr), V(lc), V(wlc), V(lblc), V(lblcr), V(dh), V(sh), V(sed),
        /// V(nq), V(fo), V(ovf), V(mh), V(twos), or another whose kernel module is loaded. A new service gets
        /// V(wlc).
        scheduler: Option<Scheduler> = opt::string(),
        /// All the flags that are to be on: V(sh-fallback) and V(sh-port) for V(sh), V(mh-fallback) and
        /// V(mh-port) for V(mh), or V(flag-1) to V(flag-3).
        ///
        /// Without their fallback flag, V(sh) and V(mh) refuse the clients of a server of weight 0. If this
        /// option is not set, a task that takes a server out turns that flag on.
        scheduler_flags: Option<Vec<String>> = opt::list(opt::string()),
        /// Seconds for which a client keeps going to the same server. V(0) turns persistence off.
        persistence_timeout: Option<u32> = opt::int().range(0, MAX_PERSISTENCE),
        /// Clients in one such network count as one. A prefix length, or for IPv4 a mask such as
        /// V(255.255.255.0).
        persistence_netmask: Option<String> = opt::string(),
        /// Schedule each UDP datagram on its own, and keep no flows.
        one_packet: Option<bool> = opt::boolean(),
        /// Real servers, as in M(sluice.lb.lvs_server). All are checked before the first change.
        servers: Option<Vec<ServerOptions>> = opt::list(opt::dict::<ServerOptions>()),
        /// Remove the servers that are not in O(servers).
        exclusive: bool = opt::flag(),
        /// Let O(exclusive) remove every server when O(servers) is empty. That is refused by default, because
        /// a failed lookup gives an empty list too.
        allow_empty: bool = opt::flag().added("2.0.0"),
        /// Set the traffic counters of the service and its servers to zero. This always counts as a change.
        zero_counters: bool = opt::flag(),
        ..service: ServiceName,
        ..draining: Draining,
    }
}

impl Options {
    pub fn into_desired(self) -> Result<Desired> {
        let Options { scheduler, scheduler_flags, persistence_timeout, one_packet, exclusive, .. } = self;
        let key = self.service.key()?;
        let netmask = self.persistence_netmask.map(|text| Netmask::parse(key, &text));
        let persistence_netmask = netmask.transpose().context("option persistence_netmask")?;
        ensure!(
            !exclusive || self.servers.is_some() || self.state == State::Absent,
            "exclusive needs servers; to remove them all, write servers: [] and allow_empty: true"
        );
        let is_empty = self.servers.as_ref().is_some_and(Vec::is_empty);
        ensure!(
            !(exclusive && is_empty) || self.allow_empty || self.state == State::Absent,
            "servers is empty, so exclusive would remove every server. If you mean that, set allow_empty: true"
        );
        let settings =
            Settings { scheduler, scheduler_flags, persistence_timeout, persistence_netmask, one_packet };
        let draining = self.draining;
        // With `exclusive` the list declares the pool, so a missing server of weight 0 is added, not an
        // error.
        let server = |server| draining.server(server, exclusive);
        let desired = draining.desired(key, self.servers.into_iter().flatten().map(server).collect());
        Ok(match self.state {
            State::Present => Desired { service: DesiredService::Present(settings), exclusive, ..desired },
            State::Absent => Desired {
                service: DesiredService::Absent,
                servers: Vec::new(),
                floor: draining.min_available.unwrap_or(MinAvailable::NONE),
                must_exist: draining.fail_on_not_found == Some(true),
                ..desired
            },
        })
    }
}

//! What the configuration says may go wrong when a server is taken out. Pure.

use std::collections::BTreeSet;

use crate::config::{Configuration, Known};
use crate::{Exposure, Server, ServerId};

/// Of a server together with those that track it.
#[derive(Debug, Default)]
pub struct Hazards {
    /// Whether entering MAINT cuts sessions. `None` if that cannot be told.
    pub maint_cuts: Option<bool>,
    /// Stick tables that must forget a server's clients, because MAINT would cut them or not stop them.
    pub tables: BTreeSet<(String, ServerId)>,
    pub exposure: Option<Exposure>,
}

impl Hazards {
    /// `are_current` is whether the process is known to run with these files.
    pub fn of<'a>(
        servers: impl Iterator<Item = &'a Server> + Clone,
        configuration: Known<&Configuration>,
        are_current: bool,
    ) -> Self {
        let Ok(configuration) = configuration else { return Hazards::default() };
        let cuts = |server: &Server| configuration.server(server.id()).ok()??.cuts_when_down.clone().ok();
        let cuts = Vec::from_iter(servers.clone().map(cuts));
        let is_harmless = are_current && cuts.iter().all(|cuts| *cuts == Some(false));
        let maint_cuts = if cuts.contains(&Some(true)) { Some(true) } else { is_harmless.then_some(false) };
        let mut hazards = Hazards { maint_cuts, ..Hazards::default() };
        for server in servers {
            let (id, sticky) =
                (server.id(), configuration.stickiness(&server.id().backend).unwrap_or_default());
            if maint_cuts != Some(false) || sticky.forced.is_some() {
                hazards.tables.extend(sticky.tables.into_iter().map(|table| (table, id.clone())));
            }
            match (sticky.fixed, sticky.forced) {
                (Some(way), Some(rule)) => {
                    hazards.exposure = Some(Exposure::Forced { backend: id.backend.clone(), way, rule })
                }
                // `use-server` is exempt: its rule may seldom match, so the task can wait for a quiet moment.
                (Some(way), None)
                    if way != "use-server"
                        && maint_cuts == Some(true)
                        && server.is_up()
                        && server.has_sticky_clients() =>
                {
                    hazards.exposure.get_or_insert(Exposure::StickyAndCut { server: id.clone(), way });
                }
                _ => {}
            }
        }
        hazards
    }
}

//! A map that `use_backend` reads must name backends, or its requests go to the default one or get a 503.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::decide::differences;
use super::listing::{Kind, quoted};
use crate::ops::loaded::{Obstacle, Processes};
use crate::{Client, Command, reply};

pub struct Backends<'a> {
    pub processes: &'a Processes,
    pub is_secret: bool,
}

impl Backends<'_> {
    /// Checks only new values, so that an old mistake does not block every change. Each backend must exist after the
    /// next reload, and also in the running process if `client` is given.
    pub fn require(&self, map: &str, before: &[&str], after: &[&str], client: Option<&Client>) -> Result<()> {
        let configuration = self.processes.configuration();
        let (routes, mut named) = (configuration.routes(map), BTreeSet::new());
        if routes.is_empty() {
            return Ok(());
        }
        differences(Kind::Map, before, after, &mut |(_, _, value)| {
            named.extend(value.iter().flat_map(|value| routes.iter().map(|route| route.backend(value))));
        });
        let require = |is_running, exists: &dyn Fn(&String) -> bool| {
            let missing = named.iter().filter(|name| !exists(name));
            let backends = Vec::from_iter(missing.map(|name| quoted(name, self.is_secret)));
            ensure!(backends.is_empty(), Obstacle::NoBackend { map: map.into(), backends, is_running });
            Ok(())
        };
        if let Some(client) = client {
            let running = BTreeSet::from_iter(client.query(Command::new("show backend"), reply::names)?);
            require(true, &|name| running.contains(name))?;
        }
        require(false, &|name| configuration.may_have_backend(name))
    }
}

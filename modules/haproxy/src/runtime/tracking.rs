//! Which servers take their health from which. Pure.

use std::collections::HashMap;
use std::iter::successors;

use crate::{Server, ServerId};

/// HAProxy refuses a loop of trackers. The loops here are bounded anyway, in case a reply is corrupt.
pub struct Tracking<'a> {
    trackers: HashMap<&'a ServerId, Vec<&'a Server>>,
    tracked: HashMap<&'a ServerId, &'a Server>,
    servers: usize,
}

impl<'a> Tracking<'a> {
    pub fn new(servers: &'a [Server]) -> Self {
        let mut trackers = HashMap::<&ServerId, Vec<&Server>>::new();
        for server in servers {
            if let Some(tracked) = &server.stat.tracks {
                trackers.entry(tracked).or_default().push(server);
            }
        }
        let tracked = servers.iter().filter(|server| trackers.contains_key(server.id()));
        let tracked = tracked.map(|server| (server.id(), server)).collect();
        Tracking { trackers, tracked, servers: servers.len() }
    }

    /// The server at the end of its chain, if it tracks one.
    pub fn leader(&self, server: &Server) -> Option<&'a Server> {
        let above = |server: &Server| self.tracked.get(server.stat.tracks.as_ref()?).copied();
        successors(above(server), |server| above(server)).take(self.tracked.len()).last()
    }

    /// Those that track it, directly or through others.
    pub fn followers(&self, id: &ServerId) -> Vec<&'a Server> {
        let (mut followers, mut leaders) = (Vec::new(), vec![id]);
        while let Some(leader) = leaders.pop().filter(|_| followers.len() < self.servers) {
            for &follower in self.trackers.get(leader).into_iter().flatten() {
                leaders.push(follower.id());
                followers.push(follower);
            }
        }
        followers
    }
}

//! What is wanted of the selected servers.

use std::time::Duration;

use sluice_capacity::MinAvailable;

use super::Weight;
use crate::reply::Switch;
use crate::{Admin, Server, Setting};

/// The administrative state to end in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// From any other, directly.
    Exactly(Admin),
    /// A server that is further out stays there.
    AtLeast(Admin),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Nothing,
    Healthy,
    Empty,
}

/// What becomes of the sessions that are left after any wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leftovers {
    /// They are not counted.
    Ignore,
    /// The server goes on to its state in spite of them.
    GoOn,
    /// The server stays where nothing harms them, and the outcome is not drained.
    Spare,
    Cut,
}

#[derive(Clone, Copy, Debug)]
pub struct Desired {
    pub state: State,
    pub weight: Weight,
    /// Switches the health check on or off. `None` leaves it as it is.
    pub health: Option<bool>,
    pub agent: Option<bool>,
    /// A server that comes back gets no traffic until a new check has passed, and its agent has answered anew.
    /// Even with [`Wait::Nothing`], that can take an interval of the agent or of a tracked server's check.
    pub prove_health: bool,
    pub wait: Wait,
    pub timeout: Duration,
    /// With [`Wait::Empty`]: while there is a doubt that time can end, the wait goes on until the timeout.
    /// Otherwise idle clients of old workers, and requests that keep arriving, get only a moment.
    pub outwait_doubt: bool,
    pub leftovers: Leftovers,
    pub floor: MinAvailable,
    /// Whether a selected server that does not exist is an error, rather than a notice.
    pub must_exist: bool,
}

impl Desired {
    /// That state, and nothing else.
    pub fn new(state: State) -> Self {
        Desired {
            state,
            weight: Weight::Unchanged,
            health: None,
            agent: None,
            prove_health: false,
            wait: Wait::Nothing,
            timeout: Duration::ZERO,
            outwait_doubt: false,
            leftovers: Leftovers::Ignore,
            floor: MinAvailable::NONE,
            must_exist: true,
        }
    }

    pub fn enables(&self) -> bool {
        self.state == State::Exactly(Admin::Ready)
    }

    pub fn takes_out(&self) -> bool {
        self.admin() != Admin::Ready
    }

    fn admin(&self) -> Admin {
        let (State::Exactly(admin) | State::AtLeast(admin)) = self.state;
        admin
    }

    pub(super) fn may_lower_capacity(&self) -> bool {
        self.takes_out() || self.weight != Weight::Unchanged
    }

    pub(super) fn cuts_at_once(&self) -> bool {
        self.leftovers == Leftovers::Cut && self.wait == Wait::Nothing
    }

    /// MAINT cuts sessions under `on-marked-down shutdown-sessions`, which no command reveals.
    /// So a server whose sessions matter waits in DRAIN first.
    pub(super) fn goes_through_drain(&self) -> bool {
        self.admin() == Admin::Maint && self.wait == Wait::Empty
    }

    /// The setting that the server ends with.
    pub(super) fn setting(&self, server: &Server) -> Setting {
        let now = server.setting();
        let switched = |wanted, switch| match (wanted, switch) {
            (None, _) | (_, Switch::None) => switch,
            (Some(true), _) => Switch::Enabled,
            (Some(false), _) => Switch::Disabled,
        };
        Setting {
            admin_state: match self.state {
                State::Exactly(admin) => admin,
                State::AtLeast(admin) => admin.max(now.admin_state),
            },
            weight: self.weight.resolve(server.state.initial_weight).unwrap_or(now.weight),
            health: switched(self.health, now.health),
            agent: switched(self.agent, now.agent),
        }
    }
}

//! What is wanted of the selected servers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sluice_capacity::MinAvailable;

use super::Weight;
use crate::reply::Switch;
use crate::{Admin, Server, ServerId, Setting};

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
    /// The server goes on to its state in spite of them, unless that may cut them.
    GoOn,
    /// The server stays where nothing harms them, and the outcome is not drained.
    Spare,
    Cut,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Agent {
    Unchanged,
    Switched(bool),
    /// Off while the server is out, and on again afterwards. The map says whether each agent was on before, if known.
    OffWhileOut(BTreeMap<ServerId, bool>),
}

/// When a selected server that does not exist is an error, rather than a notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MustExist {
    Never,
    /// A backend may lack it, if another has it.
    Somewhere,
    Everywhere,
}

#[derive(Clone, Debug)]
pub struct Desired {
    pub state: State,
    pub weight: Weight,
    /// Switches the health check on or off. `None` leaves it as it is.
    pub health: Option<bool>,
    pub agent: Agent,
    /// Whether it is an error to switch on a check that none of the servers has.
    pub must_have_checks: bool,
    /// A server that comes back gets no traffic until a new check has passed, and its agent has answered anew.
    /// Even with [`Wait::Nothing`], that can take an interval of the agent or of a tracked server's check.
    pub prove_health: bool,
    pub wait: Wait,
    pub timeout: Duration,
    /// Goes ahead where requests could still reach a server that is out, and waits only briefly for an uncertain drain.
    pub allow_exposure: bool,
    /// Fails, before any change if it can, unless it is certain that the servers are drained.
    pub must_be_certain: bool,
    pub leftovers: Leftovers,
    pub floor: MinAvailable,
    /// The names of the backup servers that count towards the floor. With `None`, the floor decides.
    pub backups: Option<BTreeSet<String>>,
    pub must_exist: MustExist,
}

impl Desired {
    /// That state, and nothing else.
    pub fn new(state: State) -> Self {
        Desired {
            state,
            weight: Weight::Unchanged,
            health: None,
            agent: Agent::Unchanged,
            must_have_checks: false,
            prove_health: false,
            wait: Wait::Nothing,
            timeout: Duration::ZERO,
            allow_exposure: true,
            must_be_certain: false,
            leftovers: Leftovers::Ignore,
            floor: MinAvailable::NONE,
            backups: None,
            must_exist: MustExist::Everywhere,
        }
    }

    pub fn enables(&self) -> bool {
        self.state == State::Exactly(Admin::Ready)
    }

    pub fn takes_out(&self) -> bool {
        self.admin() != Admin::Ready
    }

    /// By its state or by its weight.
    pub(super) fn stops_traffic(&self) -> bool {
        self.takes_out() || matches!(self.weight, Weight::Absolute(0) | Weight::Percent(0))
    }

    pub(super) fn ends_in_maint(&self) -> bool {
        self.admin() == Admin::Maint
    }

    fn agent(&self, server: &Server) -> Option<bool> {
        let returns =
            self.enables() || (self.weight != Weight::Unchanged && server.state.admin == Admin::Ready);
        match &self.agent {
            Agent::Switched(is_on) => Some(*is_on),
            Agent::OffWhileOut(_) if self.stops_traffic() => Some(false),
            Agent::OffWhileOut(were_on) if returns => {
                were_on.get(server.id()).map_or(server.is_taken_out(), |was_on| *was_on).then_some(true)
            }
            _ => None,
        }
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

    /// MAINT cuts sessions under `on-marked-down shutdown-sessions`, so a server whose sessions matter waits in DRAIN first.
    pub(super) fn goes_through_drain(&self) -> bool {
        self.ends_in_maint() && self.wait == Wait::Empty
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
            agent: switched(self.agent(server), now.agent),
        }
    }
}

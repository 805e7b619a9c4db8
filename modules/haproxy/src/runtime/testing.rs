use crate::Admin::{self, Maint, Ready};
use crate::reply::{self, Kind, Operational, Probe, Stat, Switch};
use crate::{Server, ServerId};

/// A checked and healthy server of the backend `b`.
pub fn server(name: &str, admin: Admin) -> Server {
    let id = ServerId::new("b", name).unwrap();
    let stat = Stat {
        kind: Kind::Server,
        id: id.clone(),
        numbers: (1, 1),
        status: "UP".into(),
        sessions: 0,
        queue: 0,
        total_sessions: 0,
        unchanged_seconds: 0,
        has_failed_check: false,
        balanced: 0,
        retries: 0,
        idle_seconds: None,
        weight: 10,
        maxconn: 0,
        backup: false,
        tracks: None,
        check: Probe { status: "L4OK".into(), has_risen: true, ..Probe::default() },
        check_code: None,
        check_detail: String::new(),
        agent: Probe { has_risen: true, ..Probe::default() },
        has_fixed_shares: false,
        counters: None,
    };
    let state = reply::State {
        id,
        address: None,
        port: None,
        fqdn: None,
        renamed: false,
        from_srv_record: false,
        configured_disabled: false,
        operational: if admin == Maint { Operational::Down } else { Operational::Up },
        admin,
        inherited: Ready,
        unresolved: false,
        weight: 10,
        initial_weight: 10,
        check: Switch::Enabled,
        check_paused: admin == Maint,
        agent: Switch::None,
        is_unchecked: false,
        check_ip: None,
    };
    Server { stat, state }
}

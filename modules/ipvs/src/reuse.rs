//! Whether weight 0 keeps all new connections from a server. Pure.
//!
//! The kernel remembers a closed connection for two minutes. A client that uses the same port again
//! in that time may go to the same server, and so renew the entry.

use crate::Notice;
use crate::address::Protocol;
use crate::table::{Method, Service};

/// The settings under `net.ipv4.vs` that decide it.
#[derive(Clone, Copy, Debug)]
pub struct Sysctls {
    pub conn_reuse_mode: u32,
    pub expire_nodest_conn: bool,
    pub expire_quiescent_template: bool,
    /// Before Linux 5.16, `conn_reuse_mode=0` turns `expire_nodest_conn` off too.
    pub expires_in_every_mode: bool,
}

impl Sysctls {
    /// For a server of weight 0. `waited` says that its sessions have ended.
    pub fn reused_ports(self, service: &Service, method: Method, waited: bool) -> Option<Notice> {
        let (mode, is_persistent) = (self.conn_reuse_mode, service.persistence.is_some());
        // With dr and tunnel the kernel sees no replies, and so no connection's end. It then reschedules a
        // reused port only if `conn_reuse_mode` has the bit of value 2.
        let is_rescheduled = !is_persistent && (method == Method::Nat || mode & 2 != 0);
        let expires = self.expire_nodest_conn && (mode != 0 || self.expires_in_every_mode);
        let is_protected = expires || (mode != 0 && is_rescheduled);
        // A persistent client counts as a session until the kernel has forgotten all its connections.
        let are_forgotten = waited && self.keeps_clients(service);
        let cure = match mode {
            0 => "sysctl -w net.ipv4.vs.expire_nodest_conn=1 net.ipv4.vs.conn_reuse_mode=1",
            _ => "sysctl -w net.ipv4.vs.expire_nodest_conn=1",
        };
        (service.key.protocol() != Protocol::Udp && !is_protected && !are_forgotten)
            .then_some(Notice::ReusedPorts { service: service.key, cure })
    }

    /// Whether persistent clients go on reaching a server of weight 0.
    pub fn keeps_clients(self, service: &Service) -> bool {
        service.persistence.is_some() && !self.expire_quiescent_template
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::ServiceKey;
    use crate::table::Method::{Dr, Nat, Tunnel};

    #[test]
    fn only_some_settings_send_a_reused_port_elsewhere() {
        // conn_reuse_mode, expire_nodest_conn, expire_quiescent_template.
        for (protocol, method, persistent, [mode, nodest, template], waited, in_doubt) in [
            (Protocol::Tcp, Dr, false, [1, 0, 0], true, true),
            (Protocol::Sctp, Tunnel, false, [1, 0, 0], true, true),
            (Protocol::Udp, Dr, false, [1, 0, 0], true, false),
            (Protocol::Tcp, Dr, false, [1, 1, 0], true, false),
            (Protocol::Tcp, Dr, false, [3, 0, 0], true, false),
            (Protocol::Tcp, Nat, false, [1, 0, 0], true, false),
            (Protocol::Tcp, Nat, false, [0, 0, 0], true, true),
            (Protocol::Tcp, Nat, false, [0, 1, 0], true, true),
            (Protocol::Tcp, Nat, true, [3, 0, 1], true, true),
            (Protocol::Tcp, Nat, true, [1, 1, 1], true, false),
            (Protocol::Tcp, Dr, true, [1, 0, 0], true, false),
            (Protocol::Tcp, Nat, true, [1, 0, 0], false, true),
        ] {
            let key = ServiceKey::parse(protocol, "192.0.2.1:80").unwrap();
            let service = Service { persistence: persistent.then_some(60), ..Service::new(key) };
            let sysctls = Sysctls {
                conn_reuse_mode: mode,
                expire_nodest_conn: nodest == 1,
                expire_quiescent_template: template == 1,
                expires_in_every_mode: false,
            };
            let notice = sysctls.reused_ports(&service, method, waited);
            assert_eq!(
                notice.is_some_and(|notice| notice.casts_doubt_on_drain()),
                in_doubt,
                "{service:?} {sysctls:?}"
            );
        }
    }
}

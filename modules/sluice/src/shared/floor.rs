//! The wording of the floor, for HAProxy and IPVS alike.

use sluice_capacity::LastServer;

pub fn last_server_warning(last: &LastServer) -> String {
    format!("{last}; min_available: 1 would refuse this")
}

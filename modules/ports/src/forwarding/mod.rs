//! What takes a port's clients inside the kernel. A server can bind such a port, and is never reached.

mod addresses;
mod found;
pub mod ipvs;
pub mod nat;

use anyhow::{Context, Result};

use self::addresses::Addresses;
pub use self::found::{Allowed, Diversion, Forwarding, Gap, Kind};
use crate::claim::Claim;

pub fn read(claims: &[Claim]) -> Result<Forwarding> {
    let mut all = Forwarding::new(claims.len());
    let own = Addresses::read().context("cannot list the host's addresses")?;
    if let Err(error) = ipvs::search(claims, &own, &mut all) {
        all.add_gaps(claims, Kind::Ipvs, &format!("cannot read the IPVS services: {error:#}"), |_| true);
    }
    nat::search(claims, &own, &mut all);
    Ok(all)
}

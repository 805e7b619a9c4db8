//! What takes a port's clients inside the kernel. A server can bind such a port, and is never reached.

mod addresses;
mod found;
pub mod ipvs;
pub mod nat;

use anyhow::{Context, Result};

use self::addresses::Addresses;
pub use self::found::{Allowed, Diversion, Forwarding, Kind};
use crate::claim::Claim;

pub fn read(claims: &[Claim]) -> Result<Forwarding> {
    let mut all = Forwarding::new(claims.len());
    let own = Addresses::read().context("cannot list the host's addresses")?;
    if let Err(error) = ipvs::search(claims, &own, &mut all) {
        all.gaps.push((Kind::Ipvs, format!("IPVS services were not checked: {error:#}")));
    }
    nat::search(claims, &own, &mut all);
    Ok(all)
}

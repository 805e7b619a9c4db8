//! A running keepalived, as far as it is the same for IPVS and for VRRP.
//!
//! - [`process`]: finds its children, and has them write a dump of their state;
//! - [`dump`]: splits a dump into sections, which the crates `ipvs` and `vrrp` interpret;
//! - [`config`]: the track files that its configuration declares;
//! - [`track_file`]: the files through which a server or a machine is held out.

pub mod config;
pub mod dump;
pub mod process;
pub mod track_file;

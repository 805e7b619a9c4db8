//! The one reader of haproxy.cfg and crt-lists, and what they declare. Pure: it is given the files' text.
//!
//! It reads as HAProxy does, but checks nothing. What it cannot work out is [`Unknown`], with the reason.

mod address;
mod backend;
mod binds;
mod certificates;
mod conditions;
mod configuration;
pub mod crt_list;
mod new_servers;
mod patterns;
mod reader;
mod sections;
mod server_line;
mod stickiness;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod unknown;
mod variables;
mod words;

pub use self::address::Target;
pub use self::binds::Bind;
pub use self::certificates::{Sources, TlsFiles};
pub use self::configuration::{Configuration, StateSource};
pub use self::new_servers::{Cookies, NewServers};
pub use self::reader::Start;
pub use self::sections::File;
pub use self::server_line::ServerLine;
pub use self::stickiness::Stickiness;
pub use self::tables::StickTable;
pub use self::unknown::{Known, Unknown};

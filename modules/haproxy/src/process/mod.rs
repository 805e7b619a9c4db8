//! HAProxy's processes on this host: master and workers, their command line, and the files as they see them.

mod command_line;
mod files;
mod master_socket;
pub mod paths;
mod running;
mod view;
mod worker;

pub use self::command_line::CommandLine;
pub use self::running::Running;
pub use self::worker::Worker;

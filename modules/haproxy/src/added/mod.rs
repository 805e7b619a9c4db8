//! Servers that are added at run time: their keywords, the command, and the note that says which they are.

mod keywords;
mod server;
mod template;

pub use self::keywords::Keywords;
pub use self::server::{NewServer, Note, add, read_notes, write_notes};
pub use self::template::Template;

//! Certificates, CA files and CRLs: brings every process and the files to the same one, or removes it from all.
//!
//! HAProxy changes first, so what it refuses never reaches a file. A certificate is on disk before a list names it.

mod bundle;
mod catalog;
mod clients;
mod files;
mod install;
mod ocsp;
mod order;
mod pem;
mod plan;
mod removal;
mod renewal;
mod roots;
mod store;
mod summary;
mod trust;
mod trust_file;
mod writes;
mod x509;

pub use self::bundle::Bundle;
pub use self::pem::Pem;
pub use self::plan::{Desired, Plan, Wish, inventory};
pub use self::summary::{Notice, Summary};
pub use self::trust_file::TrustFile;

use std::path::PathBuf;

/// What the configuration says, or why that cannot be told.
pub type Known<T> = Result<T, Unknown>;

/// Each reads as the end of a sentence that begins "unknown, because".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unknown {
    #[error("HAProxy's process cannot be seen from here")]
    ProcessHidden,
    #[error("this user cannot tell where HAProxy's {} is", .0.display())]
    OutOfReach(PathBuf),
    #[error("HAProxy's command line names no configuration file")]
    NoFiles,
    #[error("{} cannot be read: {reason}", .file.display())]
    Unreadable { file: PathBuf, reason: String },
    #[error("this user may not read {}", .0.display())]
    Forbidden(PathBuf),
    #[error("{} has changed since HAProxy read it", .0.display())]
    Newer(PathBuf),
    #[error("{place} has {fault}")]
    Malformed { place: String, fault: &'static str },
    #[error("the value of ${0} in HAProxy's environment cannot be read")]
    Variable(String),
    #[error("only HAProxy can decide the condition at {0}")]
    Condition(String),
    #[error("the configuration's files have no backend {0}")]
    NoBackend(String),
    #[error("{0:?} is not understood")]
    Value(String),
    #[error("{0} may lie in several folders, by `default-path`")]
    Folder(String),
}

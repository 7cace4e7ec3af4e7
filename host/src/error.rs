//! The error that a step sees and a run reports.

use std::fmt::Display;
use std::io;

pub use crate::wit::types::{Error, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Gives `cannot ACTION: CAUSE`, and a remedy where the cause has an obvious one.
    pub fn cannot(action: impl Display, cause: io::Error) -> Self {
        let remedy = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ". Free some space and run again",
            io::ErrorKind::ReadOnlyFilesystem => ". Mount it read-write, or choose another path",
            io::ErrorKind::PermissionDenied if !rustix::process::geteuid().is_root() => {
                ". Run as root. To see what a plan does without it, use `bootwright try`"
            }
            _ => "",
        };
        let kind = if cause.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Failed };
        Self::new(kind, format!("cannot {action}: {cause}{remedy}"))
    }

    /// Puts the subject before the message.
    pub fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }
}

pub trait IoContext<T> {
    /// As [`Error::cannot`].
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::cannot(action, cause.into()))
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

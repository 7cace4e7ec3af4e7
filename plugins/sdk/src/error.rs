//! Errors. The kind decides whether a wait goes on and whether a step's `retries` apply.

use std::fmt::Display;

pub use crate::bindings::bootwright::step::types::{Error, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The config is wrong. From `grants`, this stops the run before any change.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Trying again may help.
    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }
}

/// Names the subject of an error.
pub trait Context<T> {
    /// Gives `SUBJECT: CAUSE`. An [`Error`] keeps its kind; any other error becomes `Failed`.
    fn context(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Display + 'static> Context<T> for Result<T, E> {
    fn context(self, subject: impl Display) -> Result<T> {
        self.map_err(|cause| match (&cause as &dyn std::any::Any).downcast_ref::<Error>() {
            Some(ours) => Error::new(ours.kind, format!("{subject}: {}", ours.message)),
            None => Error::failed(format!("{subject}: {cause}")),
        })
    }
}

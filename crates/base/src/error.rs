//! One error type, sorted by what the caller should do about it.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or definition is wrong. The user must change it.
    Invalid,
    /// The named thing does not exist.
    NotFound,
    /// Credentials are missing, or lack a permission.
    Denied,
    /// A service did not answer. The same call may work later.
    Unavailable,
    /// Going on could lose or double rows. A person must choose the remedy.
    NeedsRepair,
    /// A reader's place in a table no longer exists.
    HistoryLost,
    /// Stored data cannot be understood, or Frazil has a bug.
    Internal,
}

/// The message states the cause, then the remedy where there is one. It never holds a secret.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn needs_repair(message: impl Display) -> Self {
        Self::new(ErrorKind::NeedsRepair, message)
    }

    pub fn history_lost(message: impl Display) -> Self {
        Self::new(ErrorKind::HistoryLost, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says what was being done, and keeps the kind.
    pub fn during(self, activity: impl Display) -> Self {
        Self::new(self.kind, format_args!("{activity}: {}", self.message))
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours. One of ours inside it keeps its kind.
pub trait Context<T> {
    /// For failures that no user input should cause.
    fn or_internal(self, activity: impl Display) -> Result<T>;
    /// For failures that the user's input caused.
    fn or_invalid(self, activity: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn or_internal(self, activity: impl Display) -> Result<T> {
        self.map_err(|error| adopt(&error, ErrorKind::Internal).during(activity))
    }

    fn or_invalid(self, activity: impl Display) -> Result<T> {
        self.map_err(|error| adopt(&error, ErrorKind::Invalid).during(activity))
    }
}

fn adopt(error: &(dyn std::error::Error + 'static), kind: ErrorKind) -> Error {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref::<Error>().cloned())
        .unwrap_or_else(|| Error::new(kind, error))
}

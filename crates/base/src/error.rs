//! One error type, sorted by what the caller should do about it.

use std::error::Error as Cause;
use std::fmt::{self, Display};
use std::sync::Arc;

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
    cause: Option<Arc<dyn Cause + Send + Sync>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), cause: None }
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

    /// Says what was being done, and keeps the kind and the cause.
    pub fn during(self, activity: impl Display) -> Self {
        Self { message: format!("{activity}: {}", self.message), ..self }
    }

    /// Keeps the error that led to this one, as its `source`. The message stays as it is.
    pub fn caused_by(self, cause: impl Cause + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// One of ours that a library wrapped in `error`.
    pub fn within(error: &(dyn Cause + 'static)) -> Option<Self> {
        causes(error).find_map(|cause| cause.downcast_ref().cloned())
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Cause for Error {
    fn source(&self) -> Option<&(dyn Cause + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Turns a library's error into ours. One of ours inside it keeps its kind.
pub trait Context<T> {
    /// For failures that no user input should cause.
    fn or_internal(self, activity: impl Display) -> Result<T>;
    /// For failures that the user's input caused.
    fn or_invalid(self, activity: impl Display) -> Result<T>;
}

impl<T, E: Cause + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn or_internal(self, activity: impl Display) -> Result<T> {
        self.map_err(|error| adopt(error, ErrorKind::Internal).during(activity))
    }

    fn or_invalid(self, activity: impl Display) -> Result<T> {
        self.map_err(|error| adopt(error, ErrorKind::Invalid).during(activity))
    }
}

fn adopt(error: impl Cause + Send + Sync + 'static, kind: ErrorKind) -> Error {
    Error::within(&error).unwrap_or_else(|| {
        let (said, root) = (error.to_string(), root_cause(&error));
        let message = if said.contains(&root) { said } else { format!("{said}: {root}") };
        Error::new(kind, message).caused_by(error)
    })
}

fn causes<'a>(error: &'a (dyn Cause + 'static)) -> impl Iterator<Item = &'a (dyn Cause + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Libraries put "connection refused" under several layers of "request failed".
pub fn root_cause(error: &(dyn Cause + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn an_error_keeps_its_cause_through_every_layer() {
        let full = Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull));
        let ours = full.or_invalid("cannot write").unwrap_err().during("merging");
        let again = Err::<(), _>(ours).or_internal("compacting").unwrap_err();
        assert_eq!(again.kind(), ErrorKind::Invalid);
        assert!(again.to_string().starts_with("compacting: merging: cannot write: "));
        let cause = again.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    }
}

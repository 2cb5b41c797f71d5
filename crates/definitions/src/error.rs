//! Errors that know their place in a script.

use std::fmt::{self, Display};

use frazil_base::Error;
use serde::Serialize;

pub type ScriptResult<T> = Result<T, ScriptError>;

/// Both count from 1. A column is a character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LineColumn {
    pub line: u64,
    pub column: u64,
}

#[derive(Clone, Debug)]
pub struct ScriptError {
    pub error: Error,
    /// `None` when no statement is at fault, as in an outage.
    pub place: Option<LineColumn>,
}

impl LineColumn {
    pub fn invalid(self, message: impl Display) -> ScriptError {
        self.blame(Error::invalid(message))
    }

    pub fn blame(self, error: Error) -> ScriptError {
        ScriptError { error, place: Some(self) }
    }
}

impl Display for LineColumn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}, column {}", self.line, self.column)
    }
}

impl Display for ScriptError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some(place) => write!(formatter, "{place}: {}", self.error),
            None => self.error.fmt(formatter),
        }
    }
}

impl std::error::Error for ScriptError {}

impl From<Error> for ScriptError {
    fn from(error: Error) -> Self {
        Self { error, place: None }
    }
}

impl From<ScriptError> for Error {
    fn from(error: ScriptError) -> Self {
        Self::new(error.error.kind(), error)
    }
}

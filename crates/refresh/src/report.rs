//! What a refresh did, and what `DESCRIBE` says of a view.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// No input had changed, so nothing was read or committed.
    #[default]
    Unchanged,
    Incremental,
    Full,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub view: String,
    pub outcome: Outcome,
    /// Why it was recomputed in full.
    pub reason: Option<String>,
    /// A changed row counts in both.
    pub rows_added: u64,
    pub rows_removed: u64,
    /// It is an assertion, and has no rows.
    #[serde(skip)]
    pub holds: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { view, rows_added: added, rows_removed: removed, .. } = self;
        let reason = self.reason.as_deref().unwrap_or_default();
        match self.outcome {
            _ if self.holds => write!(formatter, "{view}: holds"),
            Outcome::Unchanged => write!(formatter, "{view}: up to date"),
            Outcome::Incremental => {
                write!(formatter, "{view}: refreshed incrementally, +{added} -{removed} rows")
            }
            Outcome::Full => {
                write!(formatter, "{view}: recomputed in full, {added} rows ({reason})")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Incremental,
    Full,
}

#[derive(Clone, Debug, Serialize)]
pub struct Description {
    pub strategy: Strategy,
    /// How an incremental view follows its inputs, or why a full one cannot.
    pub reason: String,
    /// The tables that it reads, directly or through plain views.
    pub inputs: Vec<String>,
    /// The tables that hold its helper state.
    pub helper_tables: Vec<String>,
    /// Whether a refresh would find nothing to do.
    pub is_current: bool,
    /// When a refresh last committed to the view.
    pub refreshed_at_ms: Option<i64>,
}

//! Plain and materialized views.

use serde::{Deserialize, Serialize};

use super::{Layout, Options, Schedule, Scope, TableRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub table: TableRef,
    pub query: String,
    /// Where the query's short table names are looked up.
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    pub table: TableRef,
    pub query: String,
    /// Where the query's short table names are looked up.
    pub scope: Scope,
    /// When it is refreshed. Every five minutes unless declared.
    pub schedule: Schedule,
    pub layout: Layout,
    /// As written, for `SHOW CREATE`.
    pub options: Options,
    #[serde(default)]
    pub assertion: Option<Assertion>,
}

/// Of a view that must have no rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assertion {
    /// While it fails, the views that read its tables are not refreshed.
    pub holds_back: bool,
}

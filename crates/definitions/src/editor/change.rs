//! What one statement did to the definitions.

use std::fmt;

use serde::Serialize;

use crate::syntax::{ObjectKind, Placed, QueryText};
use crate::{LineColumn, Remains, Scope, TableRef};

#[derive(Clone, Debug)]
pub struct Change {
    pub kind: ObjectKind,
    pub name: String,
    pub action: Action,
    pub place: LineColumn,
    pub warnings: Vec<String>,
    /// The statement's query, for placing errors.
    pub query: Option<QueryText>,
    /// A namespace that the caller must create, or drop.
    pub namespace: Option<Scope>,
    /// A table that the caller must drop from its catalog.
    pub dropped_table: Option<TableRef>,
    pub remains: Remains,
    /// A column that the caller must rename or drop.
    pub altered_column: Option<ColumnChange>,
}

#[derive(Clone, Debug)]
pub struct ColumnChange {
    pub table: TableRef,
    pub column: String,
    /// `None` drops it.
    pub new_name: Option<String>,
    pub if_exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Created,
    Updated,
    Unchanged,
    Dropped,
    /// There was nothing to drop.
    Absent,
    Started,
    Stopped,
    Reset,
    Using,
}

impl Change {
    pub(super) fn new(kind: ObjectKind, name: Placed<String>, action: Action) -> Self {
        let (warnings, query, namespace, dropped_table, remains, altered_column) =
            Default::default();
        Self {
            kind,
            name: name.value,
            action,
            place: name.place,
            warnings,
            query,
            namespace,
            dropped_table,
            remains,
            altered_column,
        }
    }

    pub(super) fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    pub(super) fn with_query(self, query: &QueryText) -> Self {
        Self { query: Some(query.clone()), ..self }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Created => "created",
            Action::Updated => "updated",
            Action::Unchanged => "unchanged",
            Action::Dropped => "dropped",
            Action::Absent => "does not exist",
            Action::Started => "started",
            Action::Stopped => "stopped",
            Action::Reset => "reset",
            Action::Using => "in use",
        };
        write!(formatter, "{} {}: {action}", self.kind, self.name)
    }
}

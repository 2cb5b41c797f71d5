//! What one statement did to the definitions.

use std::fmt;

use serde::Serialize;

use crate::syntax::{Contents, ObjectKind, Placed, QueryText};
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
    /// What the caller must fill the table with.
    pub contents: Option<Contents>,
    /// The old and the new name of a table or a view, which the caller must give it.
    pub renamed: Option<(TableRef, TableRef)>,
    /// In a dry run: how the definition differs, and what follows from that.
    pub details: Option<Vec<String>>,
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
    Renamed,
    Using,
}

impl Change {
    pub(super) fn new(kind: ObjectKind, name: Placed<String>, action: Action) -> Self {
        let (warnings, query, namespace, dropped_table, remains, altered_column) =
            Default::default();
        Self {
            contents: None,
            renamed: None,
            details: None,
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
        let (done, planned) = match self.action {
            Action::Created => ("created", "would create"),
            Action::Updated => ("updated", "would update"),
            Action::Unchanged => ("unchanged", "unchanged"),
            Action::Dropped => ("dropped", "would drop"),
            Action::Absent => ("does not exist", "does not exist"),
            Action::Started => ("started", "would start"),
            Action::Stopped => ("stopped", "would stop"),
            Action::Reset => ("reset", "would reset"),
            Action::Renamed => ("renamed", "would rename"),
            Action::Using => ("in use", "in use"),
        };
        let action = if self.details.is_some() { planned } else { done };
        write!(formatter, "{} {}: {action}", self.kind, self.name)?;
        self.details.iter().flatten().try_for_each(|line| write!(formatter, "\n    {line}"))
    }
}

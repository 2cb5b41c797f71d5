//! Statements as they were written.

use std::fmt;
use std::path::PathBuf;

use super::{Name, Placed, QueryText};
use crate::{Column, Function, LineColumn, PartitionField, Start};

pub struct Statement {
    pub place: LineColumn,
    pub body: Body,
}

pub enum Body {
    Define(Box<Definition>),
    Use(Use),
    /// Flink's `SET 'name' = 'value'`.
    Set(WrittenOption),
    Read(Read),
    Refresh {
        view: Name,
        full: bool,
    },
    Undrop(Name),
    Copy {
        query: QueryText,
        path: Placed<String>,
        options: Vec<WrittenOption>,
    },
    /// Drops what the script has not stated. No text parses to it.
    DropUnstated,
    Amend {
        amendment: Amendment,
        /// It was written after EXPLAIN.
        dry_run: bool,
    },
}

/// A statement that changes rows which are stored already.
pub enum Amendment {
    Rewind {
        pipeline: Name,
        table: Option<Name>,
        time_ms: i64,
    },
    Rebuild {
        pipeline: Name,
        table: Option<Name>,
    },
    /// Deletes the rows that a snapshot, begun at that time, did not send again.
    Prune {
        table: Name,
        time_ms: i64,
    },
    Delete {
        table: Name,
        condition: Option<QueryText>,
    },
    Erase {
        table: Name,
        condition: QueryText,
        manner: Erasing,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Erasing {
    /// Old files go after the grace period.
    Gracefully,
    Now,
    /// Only says what is left.
    Check,
}

pub enum Use {
    /// Another file begins, and no earlier USE or SET counts. No text parses to it.
    Nothing,
    Catalog(Placed<String>),
    Namespace(Name),
}

/// A statement that gives rows and changes nothing.
pub enum Read {
    Query(QueryText),
    Show {
        kind: ObjectKind,
        within: Option<Name>,
    },
    /// With no kind, the name may be anything that has columns.
    Describe {
        kind: Option<ObjectKind>,
        name: Name,
    },
    ShowCreate {
        kind: ObjectKind,
        name: Name,
    },
}

/// A statement that changes definitions.
pub enum Definition {
    Create {
        name: Name,
        on_existing: OnExisting,
        object: Object,
    },
    /// A bare `INSERT INTO … SELECT`.
    Insert(Insert),
    Drop {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        cascades: bool,
    },
    Rename {
        kind: ObjectKind,
        name: Name,
        new_name: Name,
        if_exists: bool,
    },
    Start(Name),
    Stop(Name),
    /// With no new name, the column is dropped.
    AlterColumn {
        table: Name,
        column: String,
        new_name: Option<String>,
        if_exists: bool,
    },
    ResetSource {
        pipeline: Name,
        start: Start,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExisting {
    Unstated,
    Replace,
    Keep,
}

pub enum Object {
    Catalog(Vec<WrittenOption>),
    Connection(Vec<WrittenOption>),
    Namespace,
    Table(Table),
    Pipeline {
        options: Vec<WrittenOption>,
        paused: bool,
        insert: Insert,
    },
    View(QueryText),
    MaterializedView {
        table: Table,
        query: QueryText,
    },
    Assertion {
        options: Vec<WrittenOption>,
        query: QueryText,
    },
    /// A table that is filled once.
    Static {
        table: Table,
        contents: Contents,
    },
    Override {
        table: Table,
        query: Option<QueryText>,
    },
    Function(Function),
}

#[derive(Clone, Debug)]
pub enum Contents {
    /// With where its short names are looked up, once an editor has had it.
    Query(QueryText, crate::Scope),
    File {
        written: String,
        /// From the working folder.
        path: PathBuf,
    },
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Placed<Column>>,
    pub primary_key: Vec<Placed<String>>,
    pub partitioning: Vec<Placed<PartitionField>>,
    pub options: Vec<WrittenOption>,
}

pub struct Insert {
    pub target: Name,
    pub columns: Vec<Placed<String>>,
    pub query: QueryText,
}

#[derive(Clone)]
pub struct WrittenOption {
    pub name: String,
    pub value: String,
    pub place: LineColumn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Catalog,
    Connection,
    Namespace,
    Source,
    Sink,
    Table,
    Pipeline,
    View,
    MaterializedView,
    Assertion,
    Override,
    Function,
    Setting,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Catalog => "catalog",
            Self::Connection => "connection",
            Self::Namespace => "namespace",
            Self::Source => "source",
            Self::Sink => "sink",
            Self::Table => "table",
            Self::Pipeline => "pipeline",
            Self::View => "view",
            Self::Setting => "setting",
            Self::Assertion => "assertion",
            Self::Override => "override",
            Self::Function => "function",
            Self::MaterializedView => "materialized view",
        })
    }
}

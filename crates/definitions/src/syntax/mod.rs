//! Scripts to statements. Queries stay text: the query engine parses those.

mod columns;
mod create;
mod query;
mod statement;
mod tokens;

use std::fmt;

pub(crate) use columns::distinct_columns;
pub use query::QueryText;
pub(crate) use tokens::rename_identifier;
use tokens::{Cursor, tokenize};

use crate::{Column, LineColumn, PartitionField, ScriptResult, Start};

#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub value: T,
    pub place: LineColumn,
}

/// A name of one or more parts.
#[derive(Clone, Debug)]
pub struct Name {
    pub qualifiers: Vec<String>,
    pub last: String,
    pub place: LineColumn,
}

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
}

pub enum Use {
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
    Pipeline { options: Vec<WrittenOption>, paused: bool, insert: Insert },
    View(QueryText),
    MaterializedView { table: Table, query: QueryText },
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
    Setting,
}

pub fn parse_script(script: &str) -> ScriptResult<Vec<Statement>> {
    let tokens = tokenize(script)?;
    tokens::refuse_option_hints(script)?;
    let statements = tokens.split(|token| token.is_symbol(';'));
    statements
        .filter_map(|tokens| statement::parse(Cursor::new(script, tokens)).transpose())
        .collect()
}

/// Whether a shell has read enough: the text ends with a `;` that is in no string or comment.
pub fn ends_statement(text: &str) -> bool {
    tokenize(text).is_ok_and(|tokens| tokens.last().is_none_or(|token| token.is_symbol(';')))
}

impl Name {
    pub fn parts(&self) -> Vec<&str> {
        self.qualifiers.iter().chain([&self.last]).map(String::as_str).collect()
    }

    /// The name of a pipeline, a catalog or a connection, which are in no namespace.
    pub(crate) fn simple(&self) -> ScriptResult<Placed<String>> {
        let is_plain = |c: char| c.is_alphanumeric() || "_- ".contains(c);
        if self.qualifiers.is_empty()
            && (1..=200).contains(&self.last.len())
            && self.last.chars().all(is_plain)
        {
            return Ok(Placed { value: self.last.clone(), place: self.place });
        }
        Err(self
            .place
            .invalid("this name may have up to 200 letters, digits, '_' and '-', and no dot."))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.parts().join("."))
    }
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
            Self::MaterializedView => "materialized view",
        })
    }
}

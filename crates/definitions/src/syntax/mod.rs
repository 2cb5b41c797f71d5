//! Scripts to statements. Queries stay text: the query engine parses those.

mod amend;
mod columns;
mod create;
mod deduplication;
mod functions;
mod name;
mod query;
mod statement;
mod tokens;
mod tree;
mod words;

pub(crate) use columns::distinct_columns;
pub(crate) use deduplication::Deduplication;
pub(crate) use functions::{calls, expand};
pub use name::{Name, Placed};
pub use query::QueryText;
pub(crate) use tokens::rename_identifier;
use tokens::{Cursor, tokenize};
pub use tree::{
    Amendment, Body, Contents, Definition, Erasing, Insert, Object, ObjectKind, OnExisting, Read,
    Statement, Table, Use, WrittenOption,
};
pub use words::possible_columns;

use crate::ScriptResult;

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

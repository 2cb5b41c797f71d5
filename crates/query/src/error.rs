//! DataFusion's errors, in the words of the person who wrote the query.

use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use frazil_base::{Error, Result};
use frazil_definitions::did_you_mean;

/// An error of ours inside `error`, such as a storage outage, keeps its kind. The rest are `Invalid`.
pub fn query_error(error: DataFusionError) -> Error {
    let mut causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    if let Some((column, known)) = missing_column(&error) {
        return unknown_column(column, known);
    }
    match error.find_root() {
        DataFusionError::SQL(error, _) => syntax_error(error),
        DataFusionError::ResourcesExhausted(_) => Error::invalid(
            "the query needs more memory than its limit allows. \
             Filter earlier, or join, sort and group fewer rows.",
        ),
        DataFusionError::IoError(error) => {
            Error::unavailable(format_args!("the query cannot use its temporary files: {error}"))
        }
        DataFusionError::NotImplemented(what) => {
            Error::invalid(format_args!("not supported: {what}"))
        }
        other => Error::invalid(other.message()),
    }
}

pub trait OrQueryError<T> {
    fn or_query_error(self) -> Result<T>;
}

impl<T, E: Into<DataFusionError>> OrQueryError<T> for Result<T, E> {
    fn or_query_error(self) -> Result<T> {
        self.map_err(|error| query_error(error.into()))
    }
}

/// Carries one of our errors through DataFusion to [`query_error`].
pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn syntax_error(error: &ParserError) -> Error {
    match error {
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            let message = message.replace(" at Line: ", " at line ");
            Error::invalid(format_args!("syntax error: {}", message.replace("Column: ", "column ")))
        }
        ParserError::RecursionLimitExceeded => {
            Error::invalid("the query is nested too deeply. Move parts of it into WITH clauses.")
        }
    }
}

pub(crate) fn missing_column(error: &DataFusionError) -> Option<(&Column, &[Column])> {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return None };
    match error.as_ref() {
        SchemaError::FieldNotFound { field, valid_fields } => Some((field, valid_fields)),
        _ => None,
    }
}

fn unknown_column(column: &Column, known: &[Column]) -> Error {
    let mut names: Vec<&str> = Vec::new();
    for name in known.iter().map(Column::name) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let hint = match did_you_mean(&column.name, &names) {
        _ if names.contains(&column.name()) => " Another table of the query has it.".to_owned(),
        none if none.is_empty() && !names.is_empty() => {
            format!(" The columns are: {}.", names.join(", "))
        }
        suggestion => suggestion,
    };
    Error::invalid(format_args!("there is no column named '{}'.{hint}", column.flat_name()))
}

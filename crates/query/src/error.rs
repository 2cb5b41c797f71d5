//! DataFusion's errors, in the words of the person who wrote the query.

use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use frazil_base::{Error, Result};
use frazil_definitions::did_you_mean;

const SQL_TYPE_NAMES: [(&str, &str); 9] = [
    ("Utf8View", "STRING"),
    ("Utf8", "STRING"),
    ("LargeBinary", "BYTES"),
    ("Int32", "INT"),
    ("Int64", "BIGINT"),
    ("Float32", "FLOAT"),
    ("Float64", "DOUBLE"),
    ("Decimal128", "DECIMAL"),
    ("Date32", "DATE"),
];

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
        )
        .caused_by(error),
        DataFusionError::IoError(error) => {
            Error::unavailable(format_args!("the query cannot use its temporary files: {error}"))
        }
        DataFusionError::NotImplemented(what) => {
            Error::invalid(format_args!("not supported: {what}"))
        }
        // DataFusion calls it a bug of its own when a function meets a type that it cannot take.
        DataFusionError::Internal(what) => Error::invalid(format_args!("not supported: {what}")),
        other => {
            let message = other.message();
            misfit_call(&message).unwrap_or_else(|| Error::invalid(without_bug_report(&message)))
        }
    }
}

/// Whether a query failed at its memory limit.
pub fn lacks_memory(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    matches!(cause.map(DataFusionError::find_root), Some(DataFusionError::ResourcesExhausted(_)))
}

/// DataFusion also quotes its internal errors inside others, with their plea to report a bug.
fn without_bug_report(message: &str) -> String {
    let lines = message.lines().filter(|line| !line.contains("bug in DataFusion"));
    lines.collect::<Vec<_>>().join("\n").replace("Internal error: ", "")
}

/// DataFusion lists every signature that it tried, each as an internal error.
fn misfit_call(message: &str) -> Option<Error> {
    let (cause, rest) =
        message.split_once(". No function matches the given name and argument types")?;
    let call = rest.split('\'').nth(1)?.to_owned();
    let call = SQL_TYPE_NAMES.iter().fold(call, |call, (arrow, sql)| call.replace(arrow, sql));
    let remedy = match cause.rsplit_once("coercion failed with: Error during planning: ") {
        Some((_, own)) if !own.contains("nternal error") && !own.contains("signature") => own,
        _ => "Check the number of arguments, and CAST those of another type",
    };
    Some(Error::invalid(format_args!("there is no function {call}. {remedy}.")))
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

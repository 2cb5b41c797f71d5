//! Which functions there are, and which of them a query calls. It needs no table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use datafusion::execution::FunctionRegistry;
use datafusion::sql::sqlparser::ast::{Expr, Statement, visit_expressions};
use frazil_base::{Env, Error, Result};
use frazil_definitions::did_you_mean;

use super::context::base_context;
use super::hashes::KEYED_HASH;
use super::synonyms::SYNONYMS;

/// Only other spellings lead to these.
const HIDDEN: [&str; 9] = [
    "date_format_pattern",
    "hop_starts",
    "java_regex",
    "json_member",
    "json_member_text",
    "literal_replacement",
    "regexp_group",
    "to_char_pattern",
    "whole_units",
];
const OF_THE_GRAMMAR: [&str; 2] = ["descriptor", "unnest"];

/// Each name with its kind: `scalar`, `aggregate` or `window`.
pub fn function_names(env: &Env) -> BTreeMap<String, &'static str> {
    let mut all = registered(env);
    all.retain(|name, _| !HIDDEN.contains(&name.as_str()));
    for (kind, names) in SYNONYMS {
        all.extend(names.split_whitespace().map(|name| (name.to_owned(), kind)));
    }
    all
}

fn registered(env: &Env) -> BTreeMap<String, &'static str> {
    let context = base_context(env);
    let kinds =
        [("window", context.udwfs()), ("aggregate", context.udafs()), ("scalar", context.udfs())];
    kinds
        .into_iter()
        .flat_map(|(kind, names)| names.into_iter().map(move |it| (it, kind)))
        .collect()
}

/// In a statement whose synonyms have been replaced.
pub(super) fn called(statement: &Statement) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let _ = visit_expressions(statement, |part| {
        if let Expr::Function(call) = part {
            let name = call.name.0.last().and_then(|part| part.as_ident());
            names.extend(name.map(|name| name.value.to_lowercase()));
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

pub(super) fn check_exist(called: &BTreeSet<String>, env: &Env, has_hash_key: bool) -> Result<()> {
    let known = registered(env);
    let is_unknown = |name: &&String| match name.as_str() {
        KEYED_HASH => !has_hash_key,
        name => !known.contains_key(name) && !OF_THE_GRAMMAR.contains(&name),
    };
    let Some(name) = called.iter().find(is_unknown) else { return Ok(()) };
    let known = function_names(env);
    Err(match name.as_str() {
        KEYED_HASH => without_key(),
        _ if known.contains_key(name) => {
            Error::invalid(format_args!("function {name} does not take these arguments."))
        }
        _ => Error::invalid(format_args!(
            "there is no function {name}.{}",
            did_you_mean(name, known.keys())
        )),
    })
}

pub(super) fn without_key() -> Error {
    Error::invalid(
        "function hmac with one argument needs a pipeline with the option 'hmac.secret' = '${env:NAME}'. \
         Elsewhere, write hmac(value, key, 'sha256').",
    )
}

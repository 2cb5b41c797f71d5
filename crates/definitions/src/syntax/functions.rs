//! `CREATE FUNCTION`, and queries with each call of such a function written out.

use std::collections::BTreeMap;

use frazil_base::{Error, Result};

use super::QueryText;
use super::tokens::{Cursor, Token, tokenize};
use crate::{Function, Parameter, ScriptResult};

const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 1 << 20;

/// What follows the function's name.
pub(super) fn function(cursor: &mut Cursor) -> ScriptResult<Function> {
    let parameters = cursor.parenthesized(|cursor| {
        let name = cursor.identifier("a parameter's name")?.value;
        Ok(Parameter {
            name,
            sql_type: type_until(cursor, |it| it.is_symbol(',') || it.is_symbol(')')),
        })
    })?;
    let ends_type = |it: &Token| it.is("AS") || it.is("RETURN");
    let returns = cursor.eat("RETURNS").then(|| type_until(cursor, ends_type)).flatten();
    cursor.choose(&[("AS", ()), ("RETURN", ())])?;
    Ok(Function { parameters, returns, body: QueryText::rest_of(cursor)?.stored_text() })
}

/// As it is written. `None` if there is none.
fn type_until(cursor: &mut Cursor, ends: impl Fn(&Token) -> bool) -> Option<String> {
    let (mut depth, mut span) = (0_usize, None::<std::ops::Range<usize>>);
    while let Some(token) = cursor.peek(0).filter(|it| depth > 0 || !ends(it)) {
        depth += usize::from(token.is_symbol('(') || token.is_symbol('<'));
        depth = depth.saturating_sub(usize::from(token.is_symbol(')') || token.is_symbol('>')));
        span = Some(span.map_or(token.span.start, |it| it.start)..token.span.end);
        cursor.next();
    }
    span.map(|span| cursor.script[span].to_owned())
}

/// The name that token `index` spells, unless it is a field or an alias, and whether it is called.
fn name_at(tokens: &[Token], index: usize) -> Option<(String, bool)> {
    let before = index.checked_sub(1).map(|before| &tokens[before]);
    let name = tokens[index]
        .identifier()
        .filter(|_| !before.is_some_and(|it| it.is_symbol('.') || it.is("AS")))?;
    Some((name, tokens.get(index + 1).is_some_and(|it| it.is_symbol('('))))
}

pub(crate) fn calls(sql: &str, function: &str) -> bool {
    let tokens = tokenize(sql).unwrap_or_default();
    (0..tokens.len()).any(|index| name_at(&tokens, index) == Some((function.to_owned(), true)))
}

/// Text that has no tokens is left for the query engine to refuse.
pub(crate) fn expand(sql: &str, functions: &BTreeMap<String, Function>) -> Result<String> {
    match functions.is_empty() {
        true => Ok(sql.to_owned()),
        false => expand_within(sql, functions, MAX_DEPTH),
    }
}

fn expand_within(
    sql: &str,
    functions: &BTreeMap<String, Function>,
    depth: usize,
) -> Result<String> {
    let tokens = tokenize(sql).unwrap_or_default();
    let (mut expanded, mut copied, mut index) = (String::new(), 0, 0);
    while index < tokens.len() {
        let called = name_at(&tokens, index).filter(|(_, is_called)| *is_called);
        let called = called.and_then(|(name, _)| functions.get_key_value(&name));
        let Some(((name, function), (arguments, last))) =
            called.zip(called.and_then(|_| arguments(&tokens, index + 1)))
        else {
            index += 1;
            continue;
        };
        if arguments.len() != function.parameters.len() || arguments.iter().any(|it| it.is_empty())
        {
            let names = Vec::from_iter(function.parameters.iter().map(|it| it.name.as_str()));
            return Err(Error::invalid(format_args!(
                "function {name} takes ({}).",
                names.join(", ")
            )));
        } else if depth == 0 {
            return Err(Error::invalid(format_args!(
                "function {name} calls itself, or lies under more than {MAX_DEPTH} other calls."
            )));
        }
        let text = |tokens: &[Token]| &sql[tokens[0].span.start..tokens[tokens.len() - 1].span.end];
        let call = function.applied_to(&Vec::from_iter(arguments.into_iter().map(text)));
        expanded += &sql[copied..tokens[index].span.start];
        expanded += &expand_within(&call, functions, depth - 1)?;
        if expanded.len() > MAX_BYTES {
            return Err(Error::invalid(format_args!(
                "with function {name} written out, the query is over 1 MB. Compute parts of it in a subquery."
            )));
        }
        (copied, index) = (tokens[last].span.end, last + 1);
    }
    Ok(expanded + &sql[copied..])
}

/// The arguments after the bracket at `open`, and the index of the one that closes it.
fn arguments(tokens: &[Token], open: usize) -> Option<(Vec<&[Token]>, usize)> {
    let (mut all, mut start, mut depth) = (Vec::new(), open + 1, 0_usize);
    for (index, token) in tokens.iter().enumerate().skip(open) {
        depth += usize::from("([{".chars().any(|it| token.is_symbol(it)));
        depth -= usize::from(")]}".chars().any(|it| token.is_symbol(it)));
        if depth == 0 || depth == 1 && token.is_symbol(',') {
            all.extend((depth > 0 || index > open + 1).then(|| &tokens[start..index]));
            start = index + 1;
        }
        if depth == 0 {
            return Some((all, index));
        }
    }
    None
}

fn typed(value: &str, sql_type: Option<&String>) -> String {
    sql_type.map_or_else(|| format!("({value})"), |it| format!("CAST(({value}) AS {it})"))
}

impl Function {
    fn applied_to(&self, arguments: &[&str]) -> String {
        let (tokens, mut body) = (tokenize(&self.body).unwrap_or_default(), self.body.clone());
        for index in (0..tokens.len()).rev() {
            let is_unit =
                index >= 2 && tokens[index - 2].is("EXTRACT") && tokens[index - 1].is_symbol('(');
            let Some((name, false)) = name_at(&tokens, index).filter(|_| !is_unit) else {
                continue;
            };
            if let Some((parameter, value)) =
                self.parameters.iter().zip(arguments).find(|it| it.0.name == name)
            {
                body.replace_range(
                    tokens[index].span.clone(),
                    &typed(value, parameter.sql_type.as_ref()),
                );
            }
        }
        typed(&body, self.returns.as_ref())
    }
}

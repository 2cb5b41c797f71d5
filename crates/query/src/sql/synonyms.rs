//! Functions of Flink, Trino and Spark that DataFusion has under another name or form.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CharacterLength, DataType, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, Subscript, Value,
    visit_expressions_mut,
};
use frazil_base::{Error, Result};

use super::dialect;
use super::hashes::KEYED_HASH;
use super::patterns::{Letters, strftime};
use crate::OrQueryError;

const DATE_PARTS: [&str; 7] = ["year", "quarter", "month", "week", "day", "hour", "minute"];
/// Every value is padded to the length of its `CHAR`.
const MAX_CHAR_LENGTH: u64 = 10_000;

/// The names that [`replace`] knows, by kind.
pub(super) const SYNONYMS: [(&str, &str); 2] = [
    (
        "scalar",
        "array_contains ceiling current_row_timestamp date date_diff date_format day dayofmonth \
         dayofweek dayofyear endswith from_iso8601_timestamp hmac_sha256 hmac_sha512 hop hop_end \
         hop_start hour if json_extract_scalar localtimestamp minute mod month proctime quarter \
         regexp_extract second startswith timestampdiff to_timestamp_ltz truncate tumble tumble_end \
         tumble_start week year",
    ),
    ("aggregate", "approx_count_distinct count_if listagg max_by min_by"),
];

/// A call's replacement, with `$n` for its arguments.
fn synonym(name: &str, arguments: &[Expr]) -> Option<String> {
    let last = arguments.last().map(Expr::to_string);
    let sql = match (name, arguments.len()) {
        ("tumble" | "tumble_start", 2) => "date_bin($2, $1)",
        ("tumble_end", 2) => "date_bin($2, $1) + $2",
        ("hop" | "hop_start", 3) => "unnest(hop_starts($1, $2, $3))",
        ("hop_end", 3) => "unnest(hop_starts($1, $2, $3)) + $3",
        ("proctime" | "current_row_timestamp", 0) => "now()",
        ("localtimestamp", 0) => "CAST(now() AS TIMESTAMP)",
        ("to_timestamp_ltz", 1) => "CAST(to_timestamp_millis($1) AS TIMESTAMPTZ)",
        ("to_timestamp_ltz", 2) => match last.as_deref()? {
            "0" => "CAST($1 AS TIMESTAMPTZ)",
            "3" => "CAST(to_timestamp_millis($1) AS TIMESTAMPTZ)",
            "6" => "CAST(to_timestamp_micros($1) AS TIMESTAMPTZ)",
            _ => return None,
        },
        ("from_iso8601_timestamp" | "to_timestamp", 1) => "CAST($1 AS TIMESTAMPTZ)",
        ("date", 1) => "CAST($1 AS DATE)",
        ("second", 1) => "date_part('second', $1)",
        (part, 1) if DATE_PARTS.contains(&part) => return Some(format!("date_part('{part}', $1)")),
        ("dayofweek", 1) => "date_part('dow', $1) + 1",
        ("dayofmonth", 1) => "date_part('day', $1)",
        ("dayofyear", 1) => "date_part('doy', $1)",
        ("ceiling", 1) => "ceil($1)",
        ("startswith", 2) => "starts_with($1, $2)",
        ("endswith", 2) => "ends_with($1, $2)",
        ("mod", 2) => "$1 % $2",
        ("truncate", 1) => "trunc($1)",
        ("truncate", 2) => "trunc($1, $2)",
        ("regexp_replace", 3) => "regexp_replace($1, java_regex($2), literal_replacement($3), 'g')",
        ("regexp_count", 2) => "regexp_count($1, java_regex($2))",
        ("regexp_instr", 2) => "regexp_instr($1, java_regex($2))",
        ("array_contains", 2) => "array_has_any($1, [$2])",
        ("array_remove", 2) => "array_remove_all($1, $2)",
        // DataFusion's own would make a decimal a double, and a date text.
        ("ifnull" | "nvl", 2) => "coalesce($1, $2)",
        ("nvl2", 3) => "CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END",
        ("if", 2) => "CASE WHEN $1 THEN $2 END",
        ("if", 3) => "CASE WHEN $1 THEN $2 ELSE $3 END",
        ("count_if", 1) => "count(CASE WHEN $1 THEN 1 END)",
        ("approx_count_distinct", 1) => "approx_distinct($1)",
        ("json_extract_scalar", 2) => "json_value($1, $2)",
        ("date_diff", 3) => "whole_units($1, CAST($2 AS TIMESTAMPTZ), CAST($3 AS TIMESTAMPTZ))",
        ("timestampdiff", 3) => {
            let Expr::Identifier(unit) = &arguments[0] else {
                return synonym("date_diff", arguments);
            };
            let unit = unit.value.replace('\'', "''");
            return Some(synonym("date_diff", arguments)?.replace("$1", &format!("'{unit}'")));
        }
        ("regexp_extract", 2) => "regexp_group($1, java_regex($2), 0)",
        ("regexp_extract", 3) => "regexp_group($1, java_regex($2), $3)",
        ("hmac", 1) => return Some(format!("{KEYED_HASH}(CAST($1 AS STRING))")),
        ("hmac", 3) => "hmac(CAST($1 AS BYTES), CAST($2 AS BYTES), lower($3))",
        ("hmac_sha256", 2) => "hmac(CAST($1 AS BYTES), CAST($2 AS BYTES), 'sha256')",
        ("hmac_sha512", 2) => "hmac(CAST($1 AS BYTES), CAST($2 AS BYTES), 'sha512')",
        _ => return None,
    };
    Some(sql.to_owned())
}

/// The replacement of a call whose second argument is a pattern for times.
fn with_pattern(name: &str, arguments: &mut [Expr]) -> Result<Option<String>> {
    let [_, pattern] = arguments else { return Ok(None) };
    let is_zone = |text: &str| text.parse::<arrow::array::timezone::Tz>().is_ok();
    let (sql, letters, translator) = match name {
        "date_format" => ("to_char($1, $2)", Letters::Java, "date_format_pattern"),
        "to_char" => ("to_char($1, $2)", Letters::Postgres, "to_char_pattern"),
        "from_unixtime" if text(pattern).is_some_and(|it| !is_zone(it)) => {
            ("to_char(from_unixtime($1), $2)", Letters::Java, "")
        }
        // Only DataFusion's own reads the name of a zone.
        "to_timestamp" if text(pattern).is_some_and(|it| it.contains("%Z")) => return Ok(None),
        "to_timestamp" => ("parse_timestamp($1, $2)", Letters::Either, ""),
        "to_date" => ("parse_date($1, $2)", Letters::Either, ""),
        _ => return Ok(None),
    };
    match text(pattern) {
        Some(text) => {
            let translated = strftime(text, letters).or_query_error()?;
            *pattern = Expr::value(Value::SingleQuotedString(translated));
        }
        None if translator.is_empty() => {}
        None => *pattern = fill(&format!("{translator}($1)"), std::slice::from_ref(pattern))?,
    }
    Ok(Some(sql.to_owned()))
}

pub(super) fn text(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn replace(expression: &mut Expr) -> Result<()> {
    match expression {
        Expr::Value(literal) => {
            let Value::Number(digits, _) = &literal.value else { return Ok(()) };
            let sql = match digits.trim_start_matches('0').replace('.', "").len() {
                _ if digits.contains(['e', 'E']) => "CAST($1 AS DOUBLE)",
                39.. => "CAST($1 AS NUMERIC)",
                _ => return Ok(()),
            };
            *expression = fill(sql, &[Expr::value(Value::SingleQuotedString(digits.clone()))])?;
        }
        Expr::Cast { data_type, .. } => {
            if let Some(sql) = after_cast(data_type)? {
                *expression = fill(&sql, std::slice::from_ref(expression))?;
            }
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
            if !matches!(**right, Expr::Subquery(_)) =>
        {
            *expression = fill("array_has($1, $2)", &[(**right).clone(), (**left).clone()])?;
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            *expression =
                fill("at_time_zone($1, $2)", &[(**timestamp).clone(), (**time_zone).clone()])?;
        }
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
            right,
        } => {
            let name =
                if *op == BinaryOperator::Arrow { "json_member" } else { "json_member_text" };
            let sql = format!("{name}($1, CAST($2 AS STRING))");
            *expression = fill(&sql, &[(**left).clone(), (**right).clone()])?;
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            fields_as_subscripts(root, access_chain)
        }
        Expr::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            match name.as_str() {
                "listagg" => return as_string_agg(call),
                "max_by" | "min_by" => return as_first_value(call, name == "max_by"),
                _ => {}
            }
            let Some(mut arguments) = plain_arguments(call) else { return Ok(()) };
            let sql = with_pattern(&name, &mut arguments)?.or_else(|| synonym(&name, &arguments));
            let Some(sql) = sql else { return Ok(()) };
            let is_window = name.starts_with("tumble") || name.starts_with("hop");
            if is_window && !arguments.iter().skip(1).all(|size| matches!(size, Expr::Interval(_)))
            {
                return Err(Error::invalid(format_args!(
                    "{name} takes a time column and then intervals, such as INTERVAL '5' MINUTE"
                )));
            }
            *expression = Expr::Nested(Box::new(fill(&sql, &arguments)?));
        }
        _ => {}
    }
    Ok(())
}

/// DataFusion takes `items[1]['sku']`, and not `items[1].sku`.
fn fields_as_subscripts(root: &Expr, chain: &mut [AccessExpr]) {
    let mut is_column = matches!(root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    for access in chain {
        match access {
            AccessExpr::Dot(Expr::Identifier(field)) if !is_column => {
                let index = Expr::value(Value::SingleQuotedString(field.value.clone()));
                *access = AccessExpr::Subscript(Subscript::Index { index });
            }
            AccessExpr::Dot(_) => {}
            AccessExpr::Subscript(_) => is_column = false,
        }
    }
}

fn as_string_agg(call: &mut Function) -> Result<()> {
    let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
    if list.args.len() == 1 {
        // Trino always has WITHIN GROUP, and Flink never. Each has its own default.
        let separator = if call.within_group.is_empty() { "," } else { "" };
        let separator = Expr::value(Value::SingleQuotedString(separator.to_owned()));
        list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(separator)));
    }
    if !call.within_group.is_empty() {
        list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(&mut call.within_group)));
    }
    call.name = vec![Ident::new("string_agg")].into();
    Ok(())
}

/// The value itself breaks ties, so that every run gives the same one.
fn as_first_value(call: &mut Function, is_max: bool) -> Result<()> {
    let filter = call.filter.take().map_or(Expr::value(Value::Boolean(true)), |it| *it);
    let Some([value, by]) = plain_arguments(call).and_then(|it| <[Expr; 2]>::try_from(it).ok())
    else {
        return Err(Error::invalid(format_args!(
            "function {} takes a value and what to choose it by, with no OVER.",
            call.name
        )));
    };
    let order = if is_max { "DESC" } else { "ASC" };
    let sql = format!(
        "first_value($1 ORDER BY $2 {order}, $1 {order} NULLS LAST) FILTER (WHERE $2 IS NOT NULL AND $3)"
    );
    if let Expr::Function(first) = fill(&sql, &[value, by, filter])? {
        *call = first;
    }
    Ok(())
}

/// What cuts a value to the length or precision of `target`, where Arrow has no such type.
fn after_cast(target: &DataType) -> Result<Option<String>> {
    use CharacterLength::IntegerLength;
    use DataType::*;
    Ok(Some(match target {
        Varchar(Some(IntegerLength { length, .. }))
        | Nvarchar(Some(IntegerLength { length, .. }))
        | CharacterVarying(Some(IntegerLength { length, .. })) => format!("left($1, {length})"),
        Char(Some(IntegerLength { length: length @ ..=MAX_CHAR_LENGTH, .. }))
        | Character(Some(IntegerLength { length: length @ ..=MAX_CHAR_LENGTH, .. })) => {
            format!("rpad($1, {length})")
        }
        Char(_) | Character(_) => {
            return Err(Error::invalid(format_args!(
                "a cast to CHAR needs a length of up to {MAX_CHAR_LENGTH}. \
                 For text of any length, write STRING."
            )));
        }
        Timestamp(Some(digits @ (1 | 2 | 4 | 5)), _) => {
            format!("date_bin(INTERVAL '{} microseconds', $1)", 10_u32.pow(6 - *digits as u32))
        }
        _ => return Ok(None),
    }))
}

pub(super) fn plain_arguments(call: &Function) -> Option<Vec<Expr>> {
    if call.over.is_some() || call.filter.is_some() {
        return None;
    }
    match &call.args {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list)
            if list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            list.args.iter().map(|argument| unnamed(argument).cloned()).collect()
        }
        _ => None,
    }
}

pub(super) fn unnamed(argument: &FunctionArg) -> Option<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    }
}

/// Parses `sql` and puts `arguments` in place of `$1`, `$2` and so on.
pub(super) fn fill(sql: &str, arguments: &[Expr]) -> Result<Expr> {
    let mut filled = dialect::template(sql, |parser| parser.parse_expr())?;
    let _ = visit_expressions_mut(&mut filled, |part| {
        if let Expr::Value(literal) = part
            && let Value::Placeholder(name) = &literal.value
            && let Some(argument) =
                arguments.iter().zip(1..).find(|(_, number)| *name == format!("${number}"))
        {
            *part = Expr::Nested(Box::new(argument.0.clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}

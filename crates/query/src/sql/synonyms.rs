//! Functions of Flink, Trino and Spark that DataFusion has under another name or form.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
    visit_expressions_mut,
};
use frazil_base::{Error, Result};

use super::dialect;

const DATE_PARTS: [&str; 7] = ["year", "quarter", "month", "week", "day", "hour", "minute"];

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
        ("to_timestamp_ltz", 2) => match last.as_deref()? {
            "0" => "CAST(to_timestamp_seconds($1) AS TIMESTAMPTZ)",
            "3" => "CAST(to_timestamp_millis($1) AS TIMESTAMPTZ)",
            "6" => "CAST(to_timestamp_micros($1) AS TIMESTAMPTZ)",
            _ => return None,
        },
        ("from_iso8601_timestamp", 1) => "CAST($1 AS TIMESTAMPTZ)",
        ("date", 1) => "CAST($1 AS DATE)",
        ("second", 1) => "date_part('second', $1)",
        (part, 1) if DATE_PARTS.contains(&part) => return Some(format!("date_part('{part}', $1)")),
        ("if", 2) => "CASE WHEN $1 THEN $2 END",
        ("if", 3) => "CASE WHEN $1 THEN $2 ELSE $3 END",
        ("count_if", 1) => "count(CASE WHEN $1 THEN 1 END)",
        ("approx_count_distinct", 1) => "approx_distinct($1)",
        ("json_extract_scalar" | "get_json_object", 2) => "json_value($1, $2)",
        _ => return None,
    };
    Some(sql.to_owned())
}

pub(super) fn replace(expression: &mut Expr) -> Result<()> {
    match expression {
        // A number would pass through a double on its way to the decimal, and lose digits.
        Expr::Cast { expr, data_type: DataType::Decimal(_) | DataType::Numeric(_), .. } => {
            if let Expr::Value(literal) = expr.as_mut()
                && let Value::Number(digits, _) = &literal.value
                && !digits.contains(['e', 'E'])
            {
                literal.value = Value::SingleQuotedString(digits.clone());
            }
        }
        Expr::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            let Some(arguments) = plain_arguments(call) else { return Ok(()) };
            let Some(sql) = synonym(&name, &arguments) else { return Ok(()) };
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

fn plain_arguments(call: &Function) -> Option<Vec<Expr>> {
    if call.over.is_some() || call.filter.is_some() {
        return None;
    }
    match &call.args {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) if list.duplicate_treatment.is_none() => {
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

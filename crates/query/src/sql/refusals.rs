//! Spellings that are refused, each with what to write in its place.

use datafusion::sql::sqlparser::ast::{
    CeilFloorKind, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use frazil_base::{Error, Result};

use super::synonyms::{fill, plain_arguments, text, unnamed};

/// For functions of Flink's, where the nearest name here would mislead.
fn spelling(function: &str) -> Option<&'static str> {
    Some(match function {
        "sign" => "signum(x)",
        "locate" => "position(part IN text)",
        "split_index" => "split_part(text, separator, index + 1), which is '' past the end",
        "regexp" => "regexp_like(text, pattern)",
        "regexp_substr" => "regexp_extract(text, pattern)",
        "hex" => "upper(to_hex(number)) or upper(encode(text, 'hex'))",
        "to_base64" => "encode(text, 'base64pad')",
        "from_base64" => "CAST(decode(text, 'base64pad') AS STRING)",
        "unix_timestamp" => "to_unixtime(time)",
        "timestampadd" => "time + INTERVAL '1' DAY",
        "session" | "session_start" | "session_end" => {
            "FROM TABLE(SESSION(TABLE t PARTITION BY key, DESCRIPTOR(time), INTERVAL '30' MINUTE))"
        }
        "convert_tz" => "CAST(time AT TIME ZONE 'from' AT TIME ZONE 'to' AS TIMESTAMP)",

        _ => return None,
    })
}

fn missing(function: &str, spelling: &str) -> Result<()> {
    Err(Error::invalid(format_args!("there is no {function}. Write {spelling}.")))
}

/// Most are what Flink and PostgreSQL both accept, with different results. It sees an expression
/// before its parts.
pub(super) fn check(expression: &mut Expr) -> Result<()> {
    use DateTimeField::{Dow, Microsecond, Millisecond, Nanosecond};
    let refusal = match expression {
        Expr::Extract { field: Dow, .. } => {
            "EXTRACT(DOW …). Write dayofweek(t), in which Sunday is \
             1, date_part('dow', t), in which it is 0, or EXTRACT(ISODOW FROM t), in which it is 7."
                .to_owned()
        }
        Expr::Extract { field: field @ (Millisecond | Microsecond | Nanosecond), .. } => format!(
            "whether EXTRACT({field} …) includes the seconds. date_part('{field}', t) does, and \
             its remainder, as in date_part('millisecond', t) % 1000, does not."
        ),
        Expr::Like { pattern, escape_char: None, .. }
        | Expr::ILike { pattern, escape_char: None, .. }
            if text(pattern).is_some_and(|it| it.contains('\\')) =>
        {
            r"a backslash in LIKE. Add ESCAPE '\', and write '\\' for a backslash itself."
                .to_owned()
        }
        Expr::Floor { field: CeilFloorKind::DateTimeField(unit), .. }
            if *unit != DateTimeField::NoDateTime =>
        {
            return missing("FLOOR of a time", &format!("date_trunc('{unit}', time)"));
        }
        Expr::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            if let Some(spelling) = spelling(&name) {
                return missing(&format!("function {name}"), spelling);
            }
            let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
            match (name.as_str(), list.args.as_mut_slice()) {
                ("log", [_]) => "the base of log(x). Write ln(x) or log10(x).".to_owned(),
                ("regexp_replace", [_, _, with])
                    if unnamed(with).and_then(text).is_some_and(names_a_group) =>
                {
                    "groups in the replacement of regexp_replace. Add a fourth argument: \
                     'g' replaces every match, and '' the first."
                        .to_owned()
                }
                ("sha224" | "sha256" | "sha384" | "sha512", _) => format!(
                    "whether {name} gives text or bytes. \
                     Write encode({name}(x), 'hex') for text, or digest(x, '{name}') for bytes."
                ),
                ("array_sort", [_, order, ..])
                    if unnamed(order).is_some_and(|it| text(it).is_none()) =>
                {
                    "the order in array_sort. Write array_sort(list, 'DESC', 'NULLS LAST')."
                        .to_owned()
                }
                ("encode", [FunctionArg::Unnamed(FunctionArgExpr::Expr(bytes)), _]) => {
                    return as_digest(bytes);
                }
                _ => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format_args!("engines disagree on {refusal}")))
}

fn names_a_group(replacement: &str) -> bool {
    let mut pairs = replacement.as_bytes().windows(2);
    pairs.any(|pair| matches!(pair, [b'$' | b'\\', b'0'..=b'9' | b'{']))
}

/// Inside `encode`, `sha256(x)` can only mean bytes.
fn as_digest(bytes: &mut Expr) -> Result<()> {
    if let Expr::Function(call) = bytes
        && let name = call.name.to_string().to_lowercase()
        && ["sha224", "sha256", "sha384", "sha512"].contains(&name.as_str())
        && let Some(input @ [_]) = plain_arguments(call).as_deref()
    {
        *bytes = fill(&format!("digest($1, '{name}')"), input)?;
    }
    Ok(())
}

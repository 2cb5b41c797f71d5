//! The values that a condition looks for, as they would stand in a record that cannot be decoded.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use regex::bytes::Regex;

/// A shorter value means nothing unless the name of its column stands before it.
const TELLING_LENGTH: usize = 6;

const VALUE_START: &str = r"(?:^|[^\w.@+-])";

pub(super) enum Mentions {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// A binary record has no names, nor any mark between values, so only a long text shows there.
    Value {
        in_text: Regex,
        /// A long number that stands under another name. It may be the same thing, or an amount.
        in_doubt: Option<Regex>,
        in_binary: Option<Regex>,
    },
}

impl Mentions {
    /// `None` if a row may pass all of them whatever its values.
    pub fn of_all<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Option<Self> {
        let parts = Vec::from_iter(conditions.into_iter().filter_map(Self::of));
        (!parts.is_empty()).then_some(Self::All(parts))
    }

    fn of(condition: &Expr) -> Option<Self> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => Self::of_all([&**left, &**right]),
                Operator::Or => Some(Self::Any(vec![Self::of(left)?, Self::of(right)?])),
                Operator::Eq => Self::equal(left, right).or_else(|| Self::equal(right, left)),
                _ => None,
            },
            Expr::InList(list) if !list.negated => list
                .list
                .iter()
                .map(|value| Self::equal(&list.expr, value))
                .collect::<Option<_>>()
                .map(Self::Any),
            Expr::Like(like) if !like.negated => {
                let pattern = like.pattern.as_literal()?.try_as_str()??;
                let longest = pattern.split(['%', '_', '\\']).map(str::len).max()?;
                let found = Regex::new(&format!("(?i){}", like_as_regex(pattern))).ok()?;
                (longest >= TELLING_LENGTH).then(|| Self::Value {
                    in_text: found.clone(),
                    in_doubt: None,
                    in_binary: Some(found),
                })
            }
            _ => None,
        }
    }

    fn equal(column: &Expr, value: &Expr) -> Option<Self> {
        let value = value.as_literal().filter(|it| !it.is_null())?;
        let (is_text, text) = match value {
            ScalarValue::FixedSizeBinary(16, Some(bytes)) => {
                (true, uuid::Uuid::from_slice(bytes).ok()?.to_string())
            }
            _ if value.data_type().is_integer() => (false, value.to_string()),
            _ => (true, value.try_as_str()??.to_owned()),
        };
        let (value, is_telling) = (regex::escape(&text), text.len() >= TELLING_LENGTH);
        let after = |before: &str| {
            Regex::new(&format!(r"(?i){before}{value}(?:$|[^\w.@-]|\.(?:$|\W))")).ok()
        };
        let name = regex::escape(&field_name(column)?);
        let (named, anywhere) =
            (after(&format!(r#"(?:^|\W){name}\\*"?\s*[:=]\s*\\*"?"#)), after(VALUE_START));
        let in_binary = Regex::new(&format!("(?i){value}")).ok();
        Some(match is_text && is_telling {
            true => Self::Value { in_text: anywhere?, in_doubt: None, in_binary },
            false => {
                let in_doubt = anywhere.filter(|_| is_telling);
                Self::Value { in_text: named?, in_doubt, in_binary: None }
            }
        })
    }

    /// `None` if it cannot be told.
    pub fn are_in(&self, parts: &[&[u8]]) -> Option<bool> {
        let (decisive, answers): (bool, Vec<_>) = match self {
            Self::All(all) => (false, all.iter().map(|it| it.are_in(parts)).collect()),
            Self::Any(any) => (true, any.iter().map(|it| it.are_in(parts)).collect()),
            Self::Value { in_text, in_doubt, in_binary } => {
                let is_in = |part: &&[u8]| match str::from_utf8(part)
                    .is_ok_and(|text| !text.contains('\0'))
                {
                    true if in_text.is_match(part) => Some(true),
                    true if unescaped(part).is_some_and(|it| in_text.is_match(&it)) => Some(true),
                    true => in_doubt.as_ref().is_none_or(|it| !it.is_match(part)).then_some(false),
                    false => in_binary.as_ref().map(|it| it.is_match(part)),
                };
                (true, parts.iter().map(is_in).collect())
            }
        };
        match answers.contains(&Some(decisive)) {
            true => Some(decisive),
            false => answers.iter().all(Option::is_some).then_some(!decisive),
        }
    }
}

/// A wildcard stays within one value of a record.
fn like_as_regex(pattern: &str) -> String {
    let start = if pattern.starts_with('%') { "" } else { VALUE_START };
    let (mut regex, mut letters) = (start.to_owned(), pattern.chars());
    while let Some(letter) = letters.next() {
        regex += &match letter {
            '%' => r#"[^"\n]*"#.to_owned(),
            '_' => r#"[^"\n]"#.to_owned(),
            '\\' => regex::escape(&letters.next().unwrap_or(letter).to_string()),
            _ => regex::escape(&letter.to_string()),
        };
    }
    regex
}

/// JSON with its letters written out.
fn unescaped(json: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&serde_json::from_slice::<serde_json::Value>(json).ok()?).ok()
}

/// Of a column, or of the innermost field that is read of it.
fn field_name(read: &Expr) -> Option<String> {
    match read {
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            Some(call.args.last()?.as_literal()?.try_as_str()??.to_owned())
        }
        _ => read.column_refs().into_iter().map(|column| column.name.clone()).min(),
    }
}

//! Flink's way to say "one row a key": `ROW_NUMBER() OVER (PARTITION BY … ORDER BY …)`, of which only
//! number 1 is kept. In a pipeline it gives the sink its key and its order.

use std::ops::Range;

use super::tokens::{Cursor, Kind, Token, tokenize};
use crate::ScriptResult;

const CALL: &str = "ROW_NUMBER";
/// The number of every row, once the sink does the choosing.
const FIRST: &str = "CAST(1 AS BIGINT)";

pub(crate) struct Deduplication {
    pub key: Vec<String>,
    /// `None` is the order of arrival.
    pub order_by: Option<String>,
    pub keeps_first: bool,
    /// It gives every row.
    pub plain_query: String,
    /// Those of the call, and of a QUALIFY before it.
    pub(super) tokens: Range<usize>,
}

impl Deduplication {
    /// Of a query that was accepted.
    pub fn in_query(text: &str) -> Option<Self> {
        let may_have_it = text.to_ascii_uppercase().contains(CALL);
        Self::among(text, &may_have_it.then(|| tokenize(text))?.ok()?).ok()?
    }

    pub(super) fn among(text: &str, tokens: &[Token]) -> ScriptResult<Option<Self>> {
        let is_call = |pair: &[Token]| pair[0].is(CALL) && pair[1].is_symbol('(');
        let Some(start) = tokens.windows(2).position(is_call) else { return Ok(None) };
        let mut cursor = Cursor::new(text, &tokens[start + 2..]);
        let (key, order_by, keeps_first) =
            window(&mut cursor).map_err(|_| misuse(&tokens[start]))?;
        let rest = cursor.take_rest();
        let (end, mut plain_query) = (tokens.len() - rest.len(), text.to_owned());
        let is_qualified = start > 0 && tokens[start - 1].is("QUALIFY");
        if is_qualified && keeps_only_first(rest) == Some(0) {
            plain_query.truncate(tokens[start - 1].span.start);
        } else if !is_qualified && is_filtered_by_alias(tokens, end) {
            plain_query.replace_range(tokens[start].span.start..tokens[end - 1].span.end, FIRST);
        } else {
            return Err(misuse(&tokens[start]));
        }
        let tokens = start - usize::from(is_qualified)..end;
        Ok(Some(Self { key, order_by, keeps_first, plain_query, tokens }))
    }
}

/// From the call's closing parenthesis on.
fn window(cursor: &mut Cursor) -> ScriptResult<(Vec<String>, Option<String>, bool)> {
    cursor.expect_symbol(')')?;
    cursor.expect("OVER")?;
    cursor.expect_symbol('(')?;
    cursor.expect("PARTITION BY")?;
    let mut key = vec![cursor.column_name()?.value];
    while cursor.eat_symbol(',') {
        key.push(cursor.column_name()?.value);
    }
    cursor.expect("ORDER BY")?;
    let column = cursor.column_name()?.value;
    let is_arrival = column.eq_ignore_ascii_case("proctime") && cursor.eat_symbol('(');
    if is_arrival {
        cursor.expect_symbol(')')?;
    }
    let keeps_first = cursor.eat("ASC") || !cursor.eat("DESC");
    cursor.eat("NULLS LAST");
    cursor.expect_symbol(')')?;
    Ok((key, (!is_arrival).then_some(column), keeps_first))
}

/// If the tokens end in `= 1` or `<= 1`, how many come before that.
fn keeps_only_first(tokens: &[Token]) -> Option<usize> {
    let [before @ .., equals, one] = tokens else { return None };
    let is_less = before.last().is_some_and(|last| last.is_symbol('<'));
    (equals.is_symbol('=') && one.kind == Kind::Number("1".into()))
        .then(|| before.len() - usize::from(is_less))
}

/// Whether the query ends in `) WHERE alias = 1`, and has no other filter outside the subquery that has
/// the call. One would see only the row that was kept.
fn is_filtered_by_alias(tokens: &[Token], end_of_call: usize) -> bool {
    let alias =
        tokens[end_of_call..].iter().find(|token| !token.is("AS")).and_then(Token::identifier);
    let Some([before @ .., filter, name]) = keeps_only_first(tokens).map(|count| &tokens[..count])
    else {
        return false;
    };
    let selects = before.iter().filter(|token| token.is("SELECT")).count();
    filter.is("WHERE") && alias.is_some() && name.identifier() == alias && selects == 2
}

fn misuse(call: &Token) -> crate::ScriptError {
    call.place.invalid(
        "in a pipeline, ROW_NUMBER only keeps one row a key: SELECT … FROM (SELECT …, ROW_NUMBER() OVER \
         (PARTITION BY id ORDER BY one_column DESC) AS n FROM source) WHERE n = 1. Any other use needs \
         state: ingest the rows as they are, and put the query in CREATE MATERIALIZED VIEW.",
    )
}

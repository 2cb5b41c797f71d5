//! A query as the user wrote it, and what its tokens alone can tell.

use frazil_base::Error;
use regex::Regex;

use super::Name;
use super::deduplication::Deduplication;
use super::tokens::{Cursor, Kind, Token};
use crate::secrets::first_reference;
use crate::{LineColumn, ScriptError, ScriptResult, did_you_mean};

/// Phrases that need more than the current record.
const STATEFUL_PHRASES: [&str; 7] = [
    "GROUP BY",
    "HAVING",
    "ORDER BY",
    "SELECT DISTINCT",
    "INTERSECT",
    "QUALIFY",
    "MATCH_RECOGNIZE",
];
const STATEFUL_CALLS: [&str; 9] =
    ["OVER", "COUNT", "SUM", "AVG", "MIN", "MAX", "TUMBLE", "HOP", "CUMULATE"];

#[derive(Clone, Debug)]
pub struct QueryText {
    pub text: String,
    pub place: LineColumn,
    /// Their spans count from the start of `text`.
    tokens: Vec<Token>,
}

impl QueryText {
    pub(super) fn rest_of(cursor: &mut Cursor) -> ScriptResult<Self> {
        let Some(first) = cursor.peek(0) else { return Err(cursor.expected("a query")) };
        let mut tokens = cursor.take_rest().to_vec();
        let (start, end) = (first.span.start, tokens.last().unwrap_or(first).span.end);
        for token in &mut tokens {
            if let Some(reference) = first_reference(&cursor.script[token.span.clone()]) {
                return Err(token.place.invalid(format_args!(
                    "{reference} works only in options. In a query it would be plain text, and a \
                     hash that is salted with it would have no secret. Give the pipeline 'hmac.secret', \
                     and write hmac(column). For the text itself, write '$' || '{{…}}'."
                )));
            }
            token.span = token.span.start - start..token.span.end - start;
        }
        Ok(Self { text: cursor.script[start..end].to_owned(), place: first.place, tokens })
    }

    /// Takes the brackets too.
    pub(super) fn in_brackets(cursor: &mut Cursor) -> ScriptResult<Self> {
        cursor.expect_symbol('(')?;
        let mut depth = 1;
        let is_inside = |token: &Token| {
            depth += i32::from(token.is_symbol('(')) - i32::from(token.is_symbol(')'));
            depth > 0
        };
        let query = Self::rest_of(&mut Cursor::new(cursor.script, cursor.take_while(is_inside)))?;
        cursor.expect_symbol(')').map(|()| query)
    }

    pub(super) fn all_of(table: &Name) -> Self {
        let parts = Vec::from_iter(
            table.parts().into_iter().map(|it| format!("\"{}\"", it.replace('"', "\"\""))),
        );
        Self {
            text: format!("SELECT * FROM {}", parts.join(".")),
            place: table.place,
            tokens: Vec::new(),
        }
    }

    /// The text to store, which is the same however the file's lines end.
    pub fn stored_text(&self) -> String {
        self.text.replace("\r\n", "\n")
    }

    /// Places an error of the query engine: where it says, or at what it complains of. The query's
    /// first word stands for all of it.
    pub fn locate(&self, error: Error) -> ScriptError {
        let message = error.to_string();
        if let Some((place, message)) = self.stated_place(&message) {
            return place.blame(Error::new(error.kind(), message));
        }
        let place = (self.place_of_early_end(&message))
            .or_else(|| self.place_of_literal(&message))
            .or_else(|| self.place_of_culprit(&message));
        place.unwrap_or(self.place).blame(error)
    }

    /// The innermost bracket that is never closed, or else the last word.
    fn place_of_early_end(&self, message: &str) -> Option<LineColumn> {
        if !message.contains("found: EOF") {
            return None;
        }
        let mut open = Vec::new();
        for token in &self.tokens {
            match token.kind {
                Kind::Symbol('(' | '[') => open.push(token),
                Kind::Symbol(')' | ']') => open.truncate(open.len().saturating_sub(1)),
                _ => {}
            }
        }
        open.pop().or(self.tokens.last()).map(|token| token.place)
    }

    /// A text that cannot be read as its type, such as a date.
    fn place_of_literal(&self, message: &str) -> Option<LineColumn> {
        let is_refused = |token: &&Token| {
            matches!(&token.kind, Kind::Text(text)
                if ["string", "from"].iter().any(|word| message.contains(&format!("{word} '{text}'"))))
        };
        self.tokens.iter().find(is_refused).map(|token| token.place)
    }

    fn stated_place(&self, message: &str) -> Option<(LineColumn, String)> {
        let pattern = Regex::new(r"(?i)(?: at )?line:? (\d+), column:? (\d+)(?:: )?").ok()?;
        let found = pattern.captures(message)?;
        let (line, column): (u32, u32) = (found[1].parse().ok()?, found[2].parse().ok()?);
        let place = match line {
            0 | 1 => LineColumn {
                column: self.place.column + u64::from(column.saturating_sub(1)),
                ..self.place
            },
            _ => LineColumn { line: self.place.line + u64::from(line) - 1, column: column.into() },
        };
        Some((place, pattern.replace(message, "").into_owned()))
    }

    fn place_of_culprit(&self, message: &str) -> Option<LineColumn> {
        let pattern = r#"(?i)(?:named|function|column|field|table|view|type) ['"`]?([\w."]+)"#;
        Regex::new(pattern).ok()?.captures_iter(message).find_map(|found| {
            let name = found[1].trim_end_matches('.').rsplit('.').next()?.trim_matches('"');
            let spells = |token: &&Token| {
                token.identifier().is_some_and(|word| word.eq_ignore_ascii_case(name))
            };
            self.tokens.iter().find(spells).map(|token| token.place)
        })
    }

    fn cursors(&self) -> impl Iterator<Item = (usize, Cursor<'_>)> {
        (0..self.tokens.len()).map(|index| (index, Cursor::new(&self.text, &self.tokens[index..])))
    }

    pub(crate) fn deduplication(&self) -> ScriptResult<Option<Deduplication>> {
        Deduplication::among(&self.text, &self.tokens)
    }

    /// Refuses a pipeline query that would have to remember earlier records.
    pub(crate) fn require_stateless(&self, allowed: Option<&Deduplication>) -> ScriptResult<()> {
        let mut others =
            self.cursors().filter(|(index, _)| allowed.is_none_or(|it| !it.tokens.contains(index)));
        let Some((place, what)) = others.find_map(|(_, at)| Some((at.place(), needs_state(&at)?)))
        else {
            return Ok(());
        };
        Err(place.invalid(format_args!(
            "{what} needs state, and a pipeline handles each record on its own. Ingest the rows \
             as they are, and put this query in a materialized view: CREATE MATERIALIZED VIEW."
        )))
    }

    /// The one source that a pipeline's query reads, and the query with that name unqualified.
    pub(crate) fn with_source(&self, sources: &[&str]) -> ScriptResult<(String, String)> {
        let after_from = self.cursors().filter_map(|(index, mut at)| {
            at.eat("FROM").then(|| at.name("a source").ok().map(|name| (index + 1, name)))?
        });
        let (known, unknown): (Vec<_>, Vec<_>) =
            after_from.partition(|(_, name)| sources.contains(&name.last.as_str()));
        let Some((_, source)) = known.first() else {
            return Err(self.no_source(unknown.last().map(|(_, name)| name), sources));
        };
        if let Some((_, other)) = known.iter().find(|(_, name)| name.last != source.last) {
            return Err(other.place.invalid(
                "a pipeline reads one source. Write a pipeline for each: they can share a sink.",
            ));
        }
        let mut query = self.clone();
        for (first, name) in known.iter().rev() {
            let last = first + 2 * name.qualifiers.len();
            query
                .text
                .replace_range(self.tokens[*first].span.start..self.tokens[last].span.start, "");
        }
        Ok((source.last.clone(), query.stored_text()))
    }

    fn no_source(&self, read: Option<&Name>, sources: &[&str]) -> ScriptError {
        let Some(name) = read else {
            return self.place.invalid(
                "an INSERT is a pipeline, so it must SELECT … FROM a source. To load rows once, \
                 use `frazil ingest PIPELINE --file FILE`.",
            );
        };
        let mut hint = did_you_mean(&name.last, sources);
        if hint.is_empty() {
            hint = " Declare it with CREATE TABLE … WITH (connector = 'kafka', …), or with \
                    (connector = 'iceberg', type = 'source', …) to read a table."
                .into();
        }
        name.place.invalid(format_args!("there is no source named '{name}'.{hint}"))
    }
}

fn needs_state(at: &Cursor) -> Option<&'static str> {
    let next = at.peek(1);
    let is_call = |name: &&str| at.at(name) && next.is_some_and(|next| next.is_symbol('('));
    let joins_table =
        at.at("JOIN") && !next.is_some_and(|next| next.is("UNNEST") || next.is("LATERAL"));
    let limits = at.at("LIMIT") && next.is_some_and(|next| matches!(next.kind, Kind::Number(_)));
    (STATEFUL_PHRASES.into_iter().find(|phrase| at.at(phrase)))
        .or_else(|| STATEFUL_CALLS.into_iter().find(is_call))
        .or(joins_table.then_some("JOIN"))
        .or(limits.then_some("LIMIT"))
}

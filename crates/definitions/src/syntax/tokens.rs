//! A cursor over the tokens of one statement.
//!
//! Messages never quote a string literal, since it may be a secret.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{self, Location, Tokenizer};

use super::{Name, Placed};
use crate::{LineColumn, ScriptError, ScriptResult, did_you_mean};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Word(String),
    /// In double quotes or back quotes.
    Quoted(String),
    Text(String),
    Number(String),
    /// Operators are split into characters, so that `>>` closes two types.
    Symbol(char),
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub place: LineColumn,
    /// Its bytes in the script.
    pub span: std::ops::Range<usize>,
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(&self.kind, Kind::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn is_symbol(&self, symbol: char) -> bool {
        self.kind == Kind::Symbol(symbol)
    }

    /// The name that this token spells, in lower case unless it is quoted.
    pub fn identifier(&self) -> Option<String> {
        match &self.kind {
            Kind::Word(word) => Some(word.to_ascii_lowercase()),
            Kind::Quoted(name) if !name.is_empty() => Some(name.clone()),
            _ => None,
        }
    }
}

/// Drops white space and comments.
pub(crate) fn tokenize(script: &str) -> ScriptResult<Vec<Token>> {
    let lexed = Tokenizer::new(&GenericDialect, script).tokenize_with_location();
    let lexed = lexed.map_err(|error| place_of(error.location).invalid(error.message + "."))?;
    let mut offsets = Offsets { script, offset: 0, place: LineColumn { line: 1, column: 1 } };
    let mut tokens = Vec::new();
    for tokenizer::TokenWithSpan { token, span } in lexed {
        let place = place_of(span.start);
        let span = offsets.advance_to(place)..offsets.advance_to(place_of(span.end));
        let kinds = kinds_of(token, script.get(span.clone()).unwrap_or_default());
        tokens.extend(kinds.into_iter().map(|kind| Token { kind, place, span: span.clone() }));
    }
    Ok(tokens)
}

/// Flink's `/*+ OPTIONS(…) */` looks like a comment, and changes what a table reads or writes.
pub(crate) fn refuse_option_hints(script: &str) -> ScriptResult<()> {
    use tokenizer::Token::Whitespace;
    use tokenizer::Whitespace::MultiLineComment;
    let lexed = Tokenizer::new(&GenericDialect, script).tokenize_with_location();
    let hint = lexed.into_iter().flatten().find(|it| {
        matches!(&it.token, Whitespace(MultiLineComment(text))
            if text.starts_with('+') && text.to_uppercase().contains("OPTIONS"))
    });
    hint.map_or(Ok(()), |hint| {
        Err(place_of(hint.span.start)
            .invalid("a hint sets no options. Put them in the table's WITH."))
    })
}

/// `sql` with each identifier `from` replaced. Strings and comments stay as they are.
pub(crate) fn rename_identifier(sql: &str, from: &str, to: &str) -> String {
    let mut renamed = sql.to_owned();
    for token in tokenize(sql).unwrap_or_default().into_iter().rev() {
        if token.identifier().is_some_and(|name| name == from) {
            renamed.replace_range(token.span, to);
        }
    }
    renamed
}

fn kinds_of(token: tokenizer::Token, text: &str) -> Vec<Kind> {
    use tokenizer::Token as Lexed;
    vec![match token {
        Lexed::Whitespace(_) | Lexed::EOF | Lexed::Char('\u{feff}') => return Vec::new(),
        Lexed::Word(word) if word.quote_style.is_some() => Kind::Quoted(word.value),
        Lexed::Word(word) => Kind::Word(word.value),
        Lexed::SingleQuotedString(text) => Kind::Text(text),
        Lexed::DollarQuotedString(text) => Kind::Text(text.value),
        Lexed::Number(digits, _) => Kind::Number(digits),
        _ if text.len() <= 3 => return text.chars().map(Kind::Symbol).collect(),
        _ => Kind::Other,
    }]
}

fn place_of(location: Location) -> LineColumn {
    LineColumn { line: location.line.max(1), column: location.column.max(1) }
}

/// Turns rising places into byte offsets, in one pass.
struct Offsets<'a> {
    script: &'a str,
    offset: usize,
    place: LineColumn,
}

impl Offsets<'_> {
    fn advance_to(&mut self, target: LineColumn) -> usize {
        for character in self.script[self.offset..].chars() {
            if self.place >= target {
                break;
            }
            self.offset += character.len_utf8();
            self.place = match character {
                '\n' => LineColumn { line: self.place.line + 1, column: 1 },
                _ => LineColumn { column: self.place.column + 1, ..self.place },
            };
        }
        self.offset
    }
}

pub(crate) struct Cursor<'a> {
    pub script: &'a str,
    rest: &'a [Token],
    /// Where errors point once the tokens have run out.
    end: LineColumn,
}

impl<'a> Cursor<'a> {
    pub fn new(script: &'a str, tokens: &'a [Token]) -> Self {
        let end = tokens.last().map_or(LineColumn { line: 1, column: 1 }, |token| token.place);
        Self { script, rest: tokens, end }
    }

    pub fn place(&self) -> LineColumn {
        self.rest.first().map_or(self.end, |token| token.place)
    }

    pub fn peek(&self, ahead: usize) -> Option<&'a Token> {
        self.rest.get(ahead)
    }

    pub fn next(&mut self) -> Option<&'a Token> {
        self.rest.split_off_first()
    }

    pub fn take_rest(&mut self) -> &'a [Token] {
        std::mem::take(&mut self.rest)
    }

    pub fn take_while(&mut self, mut is_taken: impl FnMut(&Token) -> bool) -> &'a [Token] {
        let count = self.rest.iter().take_while(|token| is_taken(token)).count();
        self.rest.split_off(..count).unwrap_or_default()
    }

    /// Whether these keywords, parted by spaces, come next.
    pub fn at(&self, phrase: &str) -> bool {
        let mut words = phrase.split(' ').enumerate();
        words.all(|(ahead, word)| self.peek(ahead).is_some_and(|token| token.is(word)))
    }

    pub fn at_symbol(&self, symbol: char) -> bool {
        self.peek(0).is_some_and(|token| token.is_symbol(symbol))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        self.at(phrase) && self.rest.split_off(..phrase.split(' ').count()).is_some()
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.at_symbol(symbol) && self.next().is_some()
    }

    pub fn expect(&mut self, phrase: &str) -> ScriptResult<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub fn expect_symbol(&mut self, symbol: char) -> ScriptResult<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    pub fn expect_end(&self) -> ScriptResult<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("';'")) }
    }

    /// Takes the first of the phrases that comes next.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> ScriptResult<T> {
        if let Some((_, value)) = choices.iter().find(|(phrase, _)| self.eat(phrase)) {
            return Ok(*value);
        }
        let phrases: Vec<&str> = choices.iter().map(|(phrase, _)| *phrase).collect();
        Err(self.expected_one_of(&phrases))
    }

    pub fn expected_one_of(&self, phrases: &[&str]) -> ScriptError {
        let word = self.peek(0).and_then(Token::identifier).unwrap_or_default();
        let hint = did_you_mean(&word, phrases.iter().filter_map(|words| words.split(' ').next()));
        let (choices, found) = (phrases.join(", "), self.found());
        self.place().invalid(format_args!("expected one of {choices}, but found {found}.{hint}"))
    }

    pub fn expected(&self, what: &str) -> ScriptError {
        self.place().invalid(format_args!("expected {what}, but found {}.", self.found()))
    }

    fn found(&self) -> String {
        match self.peek(0).map(|token| &token.kind) {
            None => "the end of the statement".into(),
            Some(Kind::Word(word) | Kind::Number(word)) => format!("'{word}'"),
            Some(Kind::Symbol(symbol @ ('‘' | '’' | '“' | '”'))) => {
                format!("the curly quote {symbol}, where SQL needs a straight one")
            }
            Some(Kind::Symbol(symbol)) => format!("'{}'", symbol.escape_debug()),
            Some(Kind::Quoted(_)) => "a quoted name".into(),
            Some(Kind::Text(_) | Kind::Other) => "a string".into(),
        }
    }

    /// Takes the next token if `read` makes a value of it.
    pub fn take<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&Token) -> Option<T>,
    ) -> ScriptResult<Placed<T>> {
        let place = self.place();
        let value = self.peek(0).and_then(read).ok_or_else(|| self.expected(what))?;
        self.next();
        Ok(Placed { value, place })
    }

    pub fn identifier(&mut self, what: &str) -> ScriptResult<Placed<String>> {
        self.take(what, Token::identifier)
    }

    /// A column keeps its spelling, since it is also the name of a field in records.
    pub fn column_name(&mut self) -> ScriptResult<Placed<String>> {
        self.take("a column's name", |token| match &token.kind {
            Kind::Word(word) => Some(word.clone()),
            _ => token.identifier(),
        })
    }

    pub fn text(&mut self, what: &str) -> ScriptResult<Placed<String>> {
        self.take(what, |token| match &token.kind {
            Kind::Text(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn number(&mut self) -> ScriptResult<Placed<u32>> {
        self.take("a whole number", |token| match &token.kind {
            Kind::Number(digits) => digits.parse().ok(),
            _ => None,
        })
    }

    pub fn name(&mut self, what: &str) -> ScriptResult<Name> {
        let Placed { mut value, place } = self.identifier(what)?;
        let mut qualifiers = Vec::new();
        while self.eat_symbol('.') {
            qualifiers.push(std::mem::replace(&mut value, self.identifier(what)?.value));
        }
        Ok(Name { qualifiers, last: value, place })
    }

    /// Items parted by commas, up to and including `close`. A last comma is allowed.
    pub fn list_until<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> ScriptResult<T>,
    ) -> ScriptResult<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat_symbol(close) {
            items.push(item(self)?);
            if !self.eat_symbol(',') && !self.at_symbol(close) {
                return Err(self.expected(&format!("',' or '{close}'")));
            }
        }
        Ok(items)
    }

    pub fn parenthesized<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> ScriptResult<T>,
    ) -> ScriptResult<Vec<T>> {
        self.expect_symbol('(')?;
        self.list_until(')', item)
    }

    /// Skips to the comma or parenthesis that ends the current list item.
    pub fn skip_item(&mut self) {
        let mut depth = 0_usize;
        while depth > 0 || !(self.at_symbol(',') || self.at_symbol(')')) {
            match self.next().map(|token| &token.kind) {
                Some(Kind::Symbol('(')) => depth += 1,
                Some(Kind::Symbol(')')) => depth -= 1,
                Some(_) => {}
                None => return,
            }
        }
    }
}

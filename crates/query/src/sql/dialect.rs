//! The grammar: sqlparser's generic dialect, plus what Flink, Trino and Spark spell differently.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Statement, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use frazil_base::{Error, Result};

use crate::error::syntax_error;

/// A chain of operators parses into a tree as deep as it is long, and trees are walked by recursion.
const MAX_OPERATORS: usize = 1000;

/// `->` binds tighter than all but `::`. The parser's own would read `a->>'b' = 1` as `a->>('b' = 1)`.
const ARROW_PRECEDENCE: u8 = 45;

#[derive(Debug)]
struct Frazil;

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Frazil {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        match parser.peek_tokens() {
            // The first argument of TUMBLE and HOP.
            [table, Token::Word(_)] if keyword(&table) == Keyword::TABLE => {
                parser.next_token();
                let name = parser.parse_object_name(false).map(|name| name.0);
                Some(name.map(|parts| {
                    let parts = parts.iter().filter_map(|part| part.as_ident().cloned());
                    Expr::CompoundIdentifier(parts.collect())
                }))
            }
            _ => None,
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        matches!(parser.peek_token_ref().token, Token::Arrow | Token::LongArrow)
            .then_some(Ok(ARROW_PRECEDENCE))
    }

    /// The parser's own takes all of `b OR c` as the right side of `a IS DISTINCT FROM b OR c`.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        // A minus would take the next arrow into its operand.
        if let [arrow @ (Token::Arrow | Token::LongArrow), Token::Minus, Token::Number(digits, _)] =
            parser.peek_tokens()
        {
            (0..3).for_each(|_| parser.advance_token());
            let op = if arrow == Token::Arrow {
                BinaryOperator::Arrow
            } else {
                BinaryOperator::LongArrow
            };
            let index = Expr::value(Value::SingleQuotedString(format!("-{digits}")));
            return Some(Ok(Expr::BinaryOp {
                left: Box::new(left.clone()),
                op,
                right: Box::new(index),
            }));
        }
        let test = match parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            true => Expr::IsDistinctFrom,
            false if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) => Expr::IsNotDistinctFrom,
            false => return None,
        };
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| test(Box::new(left.clone()), Box::new(right))))
    }

    enable! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_typedef_with_brackets supports_bitwise_shift_operators
        supports_dictionary_syntax supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_group_by_with_modifier supports_limit_comma
        supports_left_associative_joins_without_parens supports_nested_comments
        supports_parens_around_table_factor supports_projection_trailing_commas
        supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_replace supports_string_escape_constant supports_struct_literal
        supports_table_versioning supports_unicode_string_literal supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
    }
}

pub(super) fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&Frazil, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| syntax_error(&error.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.iter().filter(|token| is_operator(&token.token)).count() > MAX_OPERATORS {
        return Err(Error::invalid(format_args!(
            "the query has more than {MAX_OPERATORS} operators. \
             Write long chains of OR as IN (…), or split the query into views."
        )));
    }
    unify_time_travel(&mut tokens);
    unify_nested_types(&mut tokens);
    unify_sessions(&mut tokens);
    Ok(tokens)
}

fn is_operator(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(
            word.keyword,
            AND | OR | XOR | IS | IN | LIKE | ILIKE | AT | UNION | EXCEPT | INTERSECT | JOIN
        ),
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::Period => false,
        other => !matches!(other, Token::LParen | Token::RParen),
    }
}

/// Trino writes `FOR VERSION AS OF` and `FOR TIMESTAMP AS OF`. The parser knows them without `FOR`.
fn unify_time_travel(tokens: &mut Vec<TokenWithSpan>) {
    use Keyword::*;
    let keywords: Vec<_> = tokens.iter().map(|token| keyword(&token.token)).collect();
    let mut index = 0;
    tokens.retain(|_| {
        index += 1;
        !matches!(keywords[index - 1..], [FOR, VERSION | TIMESTAMP, AS, OF, ..])
    });
}

/// Makes arguments of the keys in `SESSION(TABLE t PARTITION BY a, b, DESCRIPTOR(time), gap)`.
fn unify_sessions(tokens: &mut Vec<TokenWithSpan>) {
    let (mut depth, mut sessions, mut index) = (0_usize, Vec::new(), 0);
    while let Some(token) = tokens.get(index) {
        let word_at = |index: usize| tokens.get(index).map(|it| keyword(&it.token));
        let is_key =
            (word_at(index), word_at(index + 1)) == (Some(Keyword::PARTITION), Some(Keyword::BY));
        match token.token {
            Token::LParen => {
                depth += 1;
                sessions.extend(
                    (word_at(index.wrapping_sub(1)) == Some(Keyword::SESSION)).then_some(depth),
                );
            }
            Token::RParen => {
                sessions.pop_if(|it| *it == depth);
                depth = depth.saturating_sub(1);
            }
            _ if is_key && sessions.last() == Some(&depth) => {
                tokens[index].token = Token::Comma;
                tokens.remove(index + 1);
            }
            _ => {}
        }
        index += 1;
    }
}

/// Spells `ROW<…>`, `ROW(…)`, `ARRAY(…)` and `MAP<…>` after `AS` the way the parser knows them:
/// `STRUCT<…>`, `ARRAY<…>` and `MAP(…)`.
fn unify_nested_types(tokens: &mut Vec<TokenWithSpan>) {
    let mut closers = Vec::new();
    let mut unified: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for TokenWithSpan { token, span } in tokens.drain(..) {
        let back = |steps| unified.iter().rev().nth(steps).map(|token| keyword(&token.token));
        let in_type = !closers.is_empty() || back(1) == Some(Keyword::AS);
        let (open, close) = match (&token, back(0)) {
            (Token::Lt | Token::LParen, Some(Keyword::MAP)) if in_type => {
                (Token::LParen, Token::RParen)
            }
            (Token::Lt | Token::LParen, Some(Keyword::ROW | Keyword::STRUCT | Keyword::ARRAY))
                if in_type =>
            {
                if let Some(row) = unified.last_mut().filter(|t| keyword(&t.token) == Keyword::ROW)
                {
                    row.token = Token::make_keyword("STRUCT");
                }
                (Token::Lt, Token::Gt)
            }
            (Token::LParen, _) if !closers.is_empty() => (Token::LParen, Token::RParen),
            (Token::Gt | Token::RParen | Token::ShiftRight, _) if !closers.is_empty() => {
                let count = if token == Token::ShiftRight { 2 } else { 1 };
                let closed = closers.drain(closers.len().saturating_sub(count)..).rev();
                unified.extend(closed.map(|token| TokenWithSpan { token, span }));
                continue;
            }
            _ => {
                unified.push(TokenWithSpan { token, span });
                continue;
            }
        };
        closers.push(close);
        unified.push(TokenWithSpan { token: open, span });
    }
    *tokens = unified;
}

pub(super) fn parse(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let mut parser = Parser::new(&Frazil).with_tokens_with_locations(tokens);
    let statement = parser.parse_statement().map_err(|error| syntax_error(&error))?;
    while parser.consume_token(&Token::SemiColon) {}
    if parser.peek_token().token != Token::EOF {
        let rest = parser.expected("the end of the query", parser.peek_token());
        return rest.map_err(|error| syntax_error(&error));
    }
    Ok(statement)
}

/// Parses SQL that is part of this crate.
pub(super) fn template<T>(
    sql: &str,
    parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    let parsed = Parser::new(&Frazil).try_with_sql(sql).and_then(|mut parser| parse(&mut parser));
    parsed.map_err(|error| syntax_error(&error))
}

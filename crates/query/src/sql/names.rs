//! Letter case in names, and the names of a result's columns.
//!
//! A name means the column with exactly that spelling, or else the one that differs only in case.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Query, SelectItem, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::dialect::keyword;
use super::{VALID_FROM, VALID_TO};

/// The spellings in use, by their lower case.
#[derive(Default)]
struct Spellings(BTreeMap<String, Vec<String>>);

impl Spellings {
    fn add(&mut self, name: &str) {
        self.0.entry(name.to_lowercase()).or_default().push(name.to_owned());
    }

    fn add_field(&mut self, field: &Field) {
        self.add(field.name());
        self.add_children(field.data_type());
    }

    fn add_children(&mut self, data_type: &DataType) {
        match data_type {
            DataType::Struct(fields) => fields.iter().for_each(|field| self.add_field(field)),
            DataType::List(item) | DataType::Map(item, _) => self.add_children(item.data_type()),
            _ => {}
        }
    }

    fn of(&self, word: &Word) -> String {
        let lower = word.value.to_lowercase();
        match self.0.get(&lower) {
            Some(known) if known.contains(&word.value) => word.value.clone(),
            Some(known) if !known.contains(&lower) => known.first().cloned().unwrap_or(lower),
            None if word.quote_style.is_some() => word.value.clone(),
            _ => lower,
        }
    }
}

/// Gives every word the spelling of the column, table or alias that it names.
pub(super) fn respell(tokens: &[TokenWithSpan], tables: &[LogicalPlan]) -> Vec<TokenWithSpan> {
    let mut spellings = Spellings::default();
    for (qualifier, field) in tables.iter().flat_map(|table| table.schema().iter()) {
        spellings.add_field(field);
        qualifier.into_iter().flat_map(|name| name.to_vec()).for_each(|part| spellings.add(&part));
    }
    for (before, token) in tokens.iter().zip(tokens.iter().skip(1)) {
        if let Token::Word(word) = &token.token {
            let is_alias = keyword(&before.token) == Keyword::AS;
            let is_quoted = word.quote_style.is_some();
            let is_new = !spellings.0.contains_key(&word.value.to_lowercase());
            if (is_alias && is_quoted) || ((is_alias || is_quoted) && is_new) {
                spellings.add(&word.value);
            }
        }
    }
    let mut tokens = tokens.to_vec();
    for token in &mut tokens {
        if let Token::Word(word) = &mut token.token {
            word.value = spellings.of(word);
        }
    }
    tokens
}

/// Names each column of the result as the query wrote it: `sum(total)`, and `lat` for `place.lat`.
pub(super) fn name_outputs(
    plan: LogicalPlan,
    written: &Query,
    is_temporal: bool,
) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let mut names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let items = first_select_items(&written.body);
    let is_single = |item: &&SelectItem| {
        matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. })
    };
    // A `*` has no known width, so items are matched to columns from either end.
    let leading = items.iter().take_while(is_single).zip(0..names.len());
    let trailing = items.iter().rev().take_while(is_single).zip((0..names.len()).rev());
    if items.len() == names.len() || !items.iter().all(|item| is_single(&item)) {
        for (item, index) in leading.chain(trailing) {
            let name = written_name(item, &names[index]).filter(|name| !names.contains(name));
            names[index] = name.unwrap_or_else(|| names[index].clone());
        }
    }
    let hidden = BTreeSet::from([VALID_FROM, VALID_TO]);
    let is_hidden = |column: &Column| is_temporal && hidden.contains(column.name());
    if columns.iter().zip(&names).all(|(column, name)| column.name == *name && !is_hidden(column)) {
        return Ok(plan);
    }
    let shown = columns.into_iter().zip(names).filter(|(column, _)| !is_hidden(column));
    let outputs = shown.map(|(column, name)| match column.name == name {
        true => Expr::Column(column),
        false => Expr::Column(column).alias(name),
    });
    LogicalPlanBuilder::from(plan).project(outputs)?.build()
}

fn first_select_items(body: &SetExpr) -> &[SelectItem] {
    match body {
        SetExpr::Select(select) => &select.projection,
        SetExpr::Query(query) => first_select_items(&query.body),
        SetExpr::SetOperation { left, .. } => first_select_items(left),
        _ => &[],
    }
}

fn written_name(item: &SelectItem, planned: &str) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(ast::Expr::Identifier(_)) => None,
        SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(_)) => {
            let (_, field) = planned.strip_suffix(']')?.rsplit_once('[')?;
            Some(field.to_owned())
        }
        SelectItem::UnnamedExpr(expression) => Some(expression.to_string()),
        _ => None,
    }
}

pub(super) fn as_written(query: &Query) -> Vec<Option<String>> {
    let name = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => Some(name.value.clone()),
        SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => {
            parts.last().map(|name| name.value.clone())
        }
        _ => None,
    };
    match first_select_items(&query.body) {
        [] => vec![None],
        items => items.iter().map(name).collect(),
    }
}

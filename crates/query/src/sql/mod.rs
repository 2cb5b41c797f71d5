//! From query text to a logical plan.
//!
//! Text is parsed twice: once to learn which tables it names, and again once their columns are
//! known and every name can be spelt as they spell it. DataFusion plans the second tree.

mod calendar;
mod context;
mod dialect;
mod elapsed;
pub mod exact;
mod functions;
mod growth;
mod hashes;
mod json;
mod kernels;
mod names;
mod names_of_functions;
mod patterns;
mod pushdown;
mod refusals;
mod relations;
mod rewrite;
mod rounded;
mod series;
mod sessions;
mod shared;
mod synonyms;
mod table_use;
#[cfg(test)]
mod tests;
mod time_text;
mod types;
mod unnest;
mod uuids;
pub(crate) mod zones;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use context::base_context;
pub(crate) use context::context_with;
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{ExplainStatement, Statement as Plannable};
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use frazil_base::{Env, Error, Result};
pub(crate) use frazil_lake::columns::{VALID_FROM, VALID_TO};
pub(crate) use growth::limit_growth;
pub use hashes::HashKey;
pub use names_of_functions::function_names;
pub use sessions::SESSION_END;
pub use table_use::{AsOf, TableUse};

use crate::error::{OrQueryError, missing_column, query_error};
use crate::scan::scan;

const MAX_PLAN_DEPTH: usize = 150;
const MAX_PLAN_STEPS: usize = 20_000;

/// A query, or an `EXPLAIN` of one. It cannot change anything or name a file.
#[derive(Clone, Debug)]
pub struct ParsedQuery {
    tokens: Vec<TokenWithSpan>,
    tables: Vec<TableUse>,
    calls: BTreeSet<String>,
}

pub fn parse_query(sql: &str) -> Result<ParsedQuery> {
    let tokens = dialect::tokenize(sql)?;
    let mut statement = dialect::parse(tokens.clone())?;
    let tables = rewrite::rewrite(&mut statement)?;
    Ok(ParsedQuery { tokens, tables, calls: names_of_functions::called(&statement) })
}

impl ParsedQuery {
    /// In order of appearance, with repeats. Names that `WITH` defines are not among them.
    pub fn tables(&self) -> &[TableUse] {
        &self.tables
    }

    /// For a query that cannot be planned yet. A pipeline may have a key for `hmac`.
    pub fn check_functions(&self, env: &Env, has_hash_key: bool) -> Result<()> {
        names_of_functions::check_exist(&self.calls, env, has_hash_key)
    }

    /// The names of its columns, as far as its text gives them. `None` stands for a `*`, or for more.
    pub fn output_names(&self) -> Result<Vec<Option<String>>> {
        Ok(match dialect::parse(self.tokens.clone())? {
            Statement::Query(query) => names::as_written(&query),
            _ => vec![None],
        })
    }

    /// Plans a pipeline's query, in which every table is `source`, whatever it is called.
    pub async fn plan_over(
        &self,
        context: &SessionContext,
        source: Arc<dyn TableProvider>,
    ) -> Result<DataFrame> {
        let scans = self.tables.iter().map(|table| {
            let name = table.name.last().map_or("source", |name| &name.value);
            scan(TableReference::bare(name), source.clone())
        });
        let (state, plan) = self.plan(context, scans.collect::<Result<_>>()?).await?.into_parts();
        Ok(DataFrame::new(state, rounded::mark(plan).or_query_error()?))
    }

    /// Plans the query, with one of `tables` for each of [`Self::tables`].
    pub(crate) async fn plan(
        &self,
        context: &SessionContext,
        tables: Vec<LogicalPlan>,
    ) -> Result<DataFrame> {
        let mut statement = dialect::parse(names::respell(&self.tokens, &tables))?;
        rewrite::rewrite(&mut statement)?;
        let mut state = context::start_query(context);
        if self.calls.contains(hashes::KEYED_HASH)
            && !state.scalar_functions().contains_key(hashes::KEYED_HASH)
        {
            return Err(names_of_functions::without_key());
        }
        let tables = tables.into_iter().map(exact::disguised).collect::<Result<_, _>>();
        let tables = tables.or_query_error()?;
        state.register_relation_planner(Arc::new(relations::Relations(tables))).or_query_error()?;
        let plan = state.statement_to_plan(plannable(statement)).await;
        let mut plan = plan.map_err(|error| self.located(error))?;
        check_size(&plan)?;
        if let Statement::Query(written) = dialect::parse(self.tokens.clone())? {
            let is_temporal = self.tables.iter().any(|table| table.as_of == AsOf::EachRow);
            plan = names::name_outputs(plan, &written, is_temporal).or_query_error()?;
        }
        Ok(DataFrame::new(state, plan))
    }

    fn located(&self, error: DataFusionError) -> Error {
        let place = missing_column(&error).and_then(|(column, _)| {
            self.tokens.iter().find(|token| {
                matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(&column.name))
            })
        });
        match place.map(|token| token.span.start) {
            Some(at) => {
                query_error(error).during(format_args!("line {}, column {}", at.line, at.column))
            }
            None => query_error(error),
        }
    }
}

/// DataFusion optimizes and runs a plan by recursion, and an overflow of the stack ends the process.
fn check_size(plan: &LogicalPlan) -> Result<()> {
    let (mut waiting, mut steps) = (vec![(plan, 1)], 0);
    while let Some((node, depth)) = waiting.pop() {
        steps += 1;
        if depth > MAX_PLAN_DEPTH || steps > MAX_PLAN_STEPS {
            return Err(Error::invalid(
                "the query has too many joins, subqueries or views. \
                 Move parts of it into materialized views.",
            ));
        }
        // A chain of unions becomes one.
        let below = depth + usize::from(!matches!(node, LogicalPlan::Union(_)));
        waiting.extend(node.inputs().into_iter().map(|input| (input, below)));
    }
    Ok(())
}

fn plannable(statement: Statement) -> Plannable {
    match statement {
        Statement::Explain { analyze, verbose, statement, .. } => {
            let statement = Box::new(Plannable::Statement(statement));
            let format = (!analyze && !verbose).then(|| "indent".to_owned());
            Plannable::Explain(ExplainStatement { analyze, verbose, format, statement })
        }
        query => Plannable::Statement(Box::new(query)),
    }
}

//! Runs queries over the tables and views of a lake.
//!
//! A query sees one version of each table, however often it names it. It can change nothing, and
//! can reach no file but those of the tables in the lake's catalogs.

mod relations;
mod resolve;
mod rows;
mod setup;
#[cfg(test)]
mod tests;

use arrow::datatypes::SchemaRef;
use frazil_base::{Deadline, Result};
use frazil_definitions::Scope;
pub use relations::{Relation, RelationKind};
pub use resolve::Planned;
use resolve::Resolver;
pub use rows::Rows;
pub use setup::{Foreseen, Limits, QueryEngine};

use crate::OrQueryError;

impl QueryEngine {
    /// Starts a query. Short table names are looked up in `scope`.
    pub async fn query(&self, sql: &str, scope: &Scope) -> Result<Rows> {
        let deadline = self.limits.time.map_or(Deadline::NEVER, Deadline::after);
        let start =
            async { self.plan(sql, scope).await?.frame.execute_stream().await.or_query_error() };
        Ok(Rows::new(rows::guarded(start, deadline).await?, deadline, self.limits.rows))
    }

    /// Checks a query, and gives the columns of its result.
    pub async fn columns(&self, sql: &str, scope: &Scope) -> Result<SchemaRef> {
        let (state, plan) = self.plan(sql, scope).await?.frame.into_parts();
        let typed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {});
        Ok(typed.or_query_error()?.schema().inner().clone())
    }

    pub async fn plan(&self, sql: &str, scope: &Scope) -> Result<Planned> {
        let mut resolver = Resolver::new(self, self.context()?);
        let mut frame = resolver.plan(sql, scope).await?;
        if resolver.align().await? {
            frame = resolver.plan(sql, scope).await?;
        }
        Ok(resolver.finish(frame))
    }
}

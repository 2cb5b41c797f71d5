//! Runs queries over the tables and views of a lake.
//!
//! A query sees one version of each table, however often it names it. It can change nothing, and
//! can reach no file but those of the tables in the lake's catalogs.

mod relations;
mod resolve;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use frazil_base::{Deadline, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::{Lake, Table};
pub use relations::{Relation, RelationKind};
use resolve::Resolver;
pub use rows::Rows;

use crate::OrQueryError;
use crate::sql::{context_with, limit_growth};

/// The default has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// From the call to the last row.
    pub time: Option<Duration>,
    /// For sorts, groups and joins. The first two spill to temporary files when they reach it.
    pub memory_bytes: Option<usize>,
    /// A result is cut here, and [`Rows::is_truncated`] says so.
    pub rows: Option<usize>,
}

#[derive(Clone)]
pub struct QueryEngine {
    lake: Lake,
    definitions: Arc<Definitions>,
    limits: Limits,
    /// Set while describing views, one of which may itself read `information_schema`.
    is_listing: bool,
}

/// A query that is checked and has read no data.
pub struct Planned {
    pub frame: DataFrame,
    /// The version of each table that it reads, directly or through plain views.
    pub tables: BTreeMap<TableRef, Table>,
    /// Its SQL, and that of the views that it expands.
    pub texts: Vec<String>,
}

impl QueryEngine {
    pub fn new(lake: Lake, definitions: Arc<Definitions>) -> Self {
        Self { lake, definitions, limits: Limits::default(), is_listing: false }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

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
        let frame = resolver.plan(sql, scope).await?;
        Ok(resolver.finish(frame))
    }

    fn context(&self) -> Result<SessionContext> {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = self.limits.memory_bytes {
            runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(bytes)));
        }
        let context = context_with(self.lake.env(), runtime.build_arc().or_query_error()?);
        if let Some(bytes) = self.limits.memory_bytes {
            limit_growth(&context, bytes);
        }
        Ok(context)
    }

    async fn lake_of(&self, catalog: Option<&str>) -> Result<Lake> {
        self.definitions.lake_for(&self.lake, catalog).await
    }
}

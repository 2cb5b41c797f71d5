//! What an engine is made of, and the session that each of its queries gets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use frazil_base::Result;
use frazil_definitions::{Definitions, TableRef};
use frazil_lake::Lake;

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

/// The columns that tables are yet to get. A query that reads one of these can be checked, and has no rows.
pub type Foreseen = BTreeMap<TableRef, SchemaRef>;

#[derive(Clone)]
pub struct QueryEngine {
    pub(super) foreseen: Arc<Foreseen>,
    pub(super) lake: Lake,
    pub(super) definitions: Arc<Definitions>,
    pub(super) limits: Limits,
    /// Set while describing views, one of which may itself read `information_schema`.
    pub(super) is_listing: bool,
}

impl QueryEngine {
    pub fn new(lake: Lake, definitions: Arc<Definitions>) -> Self {
        Self {
            lake,
            definitions,
            limits: Limits::default(),
            is_listing: false,
            foreseen: Arc::default(),
        }
    }

    pub fn foreseeing(self, foreseen: Foreseen) -> Self {
        Self { foreseen: Arc::new(foreseen), ..self }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub(super) fn context(&self) -> Result<SessionContext> {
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

    pub(super) async fn lake_of(&self, catalog: Option<&str>) -> Result<Lake> {
        self.definitions.lake_for(&self.lake, catalog).await
    }
}

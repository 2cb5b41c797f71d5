//! What DataFusion reads: tables, live views, the versions of keyed rows, and table metadata.

mod exec;
mod live;
pub(crate) mod metadata;
mod pruning;
mod table;
mod versions;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
pub(crate) use exec::ScanExec;
use frazil_base::Result;
pub use live::LiveRows;
pub use pruning::Pruner;
pub use table::TableRows;
pub use versions::Versions;

use crate::OrQueryError;

/// A plan that reads all of `source`, with `name` as the qualifier of its columns.
pub fn scan(name: TableReference, source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    let scan = LogicalPlanBuilder::scan(name, provider_as_source(source), None);
    scan.and_then(LogicalPlanBuilder::build).or_query_error()
}

/// A provider of rows that are in memory.
pub fn in_memory(rows: arrow::array::RecordBatch) -> Result<Arc<dyn TableProvider>> {
    let table = datafusion::datasource::MemTable::try_new(rows.schema(), vec![vec![rows]]);
    Ok(Arc::new(table.or_query_error()?))
}

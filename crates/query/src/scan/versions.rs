//! Reads every known version of each row of a keyed table, for a temporal join.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, ident, lit};
use datafusion::physical_plan::ExecutionPlan;
use frazil_base::Result;
use frazil_definitions::TableRef;
use frazil_keyed::RowVersions;
use frazil_lake::columns::{self, OP, VERSION};
use frazil_lake::{BatchStream, Table};

use super::exec::{ScanExec, rows_per_batch, working_memory};
use crate::error::{OrQueryError, external};

#[derive(Clone)]
pub struct Versions {
    pub name: TableRef,
    pub rows: RowVersions,
}

impl Versions {
    /// What a temporal join sees of a scan of versions: rows, and not deletes.
    pub(crate) fn rows_of(scan: LogicalPlan) -> Result<LogicalPlan> {
        let mut shown = scan.schema().columns();
        shown.retain(|column| column.name == VERSION || !columns::is_bookkeeping(&column.name));
        let rows = LogicalPlanBuilder::from(scan)
            .filter(ident(OP).in_list(vec![lit("d"), lit("t")], true))
            .and_then(|rows| rows.project(shown.into_iter().map(Expr::Column)));
        rows.and_then(LogicalPlanBuilder::build).or_query_error()
    }

    /// [`RowVersions::read`] in all columns.
    pub fn read(&self, earlier: Option<Table>, memory_bytes: usize) -> BatchStream {
        self.rows.read(self.schema(), earlier, memory_bytes)
    }
}

#[async_trait]
impl TableProvider for Versions {
    fn schema(&self) -> SchemaRef {
        self.rows.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema(), projection)?;
        let (rows, memory_bytes) = (self.rows.clone(), working_memory(session) / 2);
        let files = futures::try_join!(rows.keyed.files(), rows.changelog.files());
        let (stored, changes) = files.map_err(external)?;
        let read = [(&rows.keyed, stored.as_slice()), (&rows.changelog, &changes)];
        let (batch_rows, columns) = (rows_per_batch(&read, &schema).await?, schema.clone());
        let description = format!("versions of {}", self.name);
        Ok(ScanExec::plan(description, schema, Precision::Absent, batch_rows, move || {
            vec![rows.read(columns.clone(), None, memory_bytes)]
        }))
    }
}

impl fmt::Debug for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Versions({})", self.name)
    }
}

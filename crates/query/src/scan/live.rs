//! Reads a keyed table with its unmerged changes laid over it.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use frazil_definitions::TableRef;
use frazil_keyed::{Live, LiveScan, Pruning};
use frazil_lake::{OpenFile, ScanFile};

use super::Pruner;
use super::exec::{ScanExec, working_memory};
use super::table::partition_count;
use crate::error::external;

#[derive(Clone)]
pub struct LiveRows {
    /// The keyed table.
    pub name: TableRef,
    pub(crate) live: Live,
}

#[async_trait]
impl TableProvider for LiveRows {
    fn schema(&self) -> SchemaRef {
        self.live.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (live, all) = (self.live.clone(), self.schema());
        let pruner = Pruner::new(live.table(), filters, session);
        let mut files = live.table().files().await.map_err(external)?;
        let stored = files.len();
        pruner.retain_files(&mut files, |file| file);

        let (kept, changes) = (files.len(), live.unmerged_rows());
        let description = format!("{} with {changes} changes, {kept} of {stored} files", self.name);
        let rows = files.iter().map(ScanFile::rows).sum::<u64>() + changes;
        let scan = LiveScan {
            columns: projection.cloned().unwrap_or_else(|| (0..all.fields().len()).collect()),
            partitions: partition_count(rows, session),
            memory_bytes: working_memory(session),
            keep: Some(Arc::new(pruner)),
        };
        let schema = datafusion::common::project_schema(&all, projection)?;
        let rows = Precision::Inexact(rows as usize);
        Ok(ScanExec::plan(description, schema, rows, move || live.scan(scan.clone())))
    }
}

impl Pruning for Pruner {
    fn keeps(&self, file: &ScanFile) -> bool {
        let mut files = vec![file];
        self.retain_files(&mut files, |file| file);
        !files.is_empty()
    }

    fn row_groups(&self, file: &ScanFile, opened: &OpenFile) -> Vec<usize> {
        Pruner::row_groups(self, file, opened)
    }
}

impl fmt::Debug for LiveRows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LiveRows({})", self.name)
    }
}

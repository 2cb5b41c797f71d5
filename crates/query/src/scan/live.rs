//! Reads a keyed table with its unmerged changes laid over it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::common::stats::Precision;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use frazil_definitions::TableRef;
use frazil_keyed::{Live, LiveScan, Pruning};
use frazil_lake::{OpenFile, ScanFile};

use super::Pruner;
use super::exec::{ScanExec, rows_per_batch, working_memory};
use super::table::partition_count;
use crate::error::external;

#[derive(Clone)]
pub struct LiveRows {
    /// The keyed table.
    pub name: TableRef,
    pub live: Live,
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
            keep: Some(Arc::new(Wanted { pruner, keys: KeyFilter::new(&live, filters, session) })),
        };
        let schema = datafusion::common::project_schema(&all, projection)?;
        let read = [(live.table(), files.as_slice()), (live.changelog(), live.unmerged_files())];
        let (rows, batch_rows) =
            (Precision::Inexact(rows as usize), rows_per_batch(&read, &schema).await?);
        Ok(ScanExec::plan(description, schema, rows, batch_rows, move || live.scan(scan.clone())))
    }
}

struct Wanted {
    pruner: Pruner,
    keys: Option<KeyFilter>,
}

/// The filters that look at the key alone. No change of another key can affect the result.
struct KeyFilter {
    schema: SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
}

impl KeyFilter {
    fn new(live: &Live, filters: &[Expr], session: &dyn Session) -> Option<Self> {
        let (all, key) = (live.schema(), live.key().to_vec());
        let indexes: Option<Vec<_>> = key.iter().map(|name| all.index_of(name).ok()).collect();
        let schema = Arc::new(all.project(&indexes?).ok()?);
        let is_of_key = |filter: &&Expr| {
            !filter.is_volatile() && filter.column_refs().iter().all(|it| key.contains(&it.name))
        };
        let filter = conjunction(filters.iter().filter(is_of_key).cloned().map(unnormalize_col))?;
        let columns = DFSchema::try_from(schema.clone()).ok()?;
        Some(Self { predicate: session.create_physical_expr(filter, &columns).ok()?, schema })
    }
}

impl Pruning for Wanted {
    fn keeps(&self, file: &ScanFile) -> bool {
        let mut files = vec![file];
        self.pruner.retain_files(&mut files, |file| file);
        !files.is_empty()
    }

    fn row_groups(&self, file: &ScanFile, opened: &OpenFile) -> Vec<usize> {
        self.pruner.row_groups(file, opened)
    }

    /// A filter may fail on a key that has no row any more, which is no fault of the query.
    fn keeps_keys(&self, key: &[ArrayRef]) -> Option<BooleanArray> {
        let KeyFilter { schema, predicate } = self.keys.as_ref()?;
        let keys = RecordBatch::try_new(schema.clone(), key.to_vec()).ok()?;
        let kept = predicate.evaluate(&keys).ok()?.into_array(keys.num_rows()).ok()?;
        kept.as_boolean_opt().cloned()
    }
}

impl fmt::Debug for LiveRows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LiveRows({})", self.name)
    }
}

//! Reads a table, or the part of it that changed, on all cores.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use frazil_base::Result;
use frazil_definitions::TableRef;
use frazil_lake::batches::row_positions;
use frazil_lake::{Appended, BatchStream, KeyId, Locator, Read, Slice, Table};
use futures::{StreamExt, TryStreamExt, stream};

use super::Pruner;
use super::exec::{ScanExec, rows_per_batch};
use crate::error::external;

/// Fewer rows than this are not worth another core. They also come in the order of their commits.
const ROWS_A_PARTITION: u64 = 50_000;
/// How many files each partition opens ahead, to hide the latency of object storage.
const FILES_AHEAD: usize = 8;

#[derive(Clone)]
pub struct TableRows {
    pub name: TableRef,
    pub table: Table,
    selection: Selection,
}

#[derive(Clone)]
enum Selection {
    Current,
    /// The files of this version.
    Past(Table),
    Appended(Appended),
    Slices(Vec<Slice>),
}

/// Every `shares`-th row group of a slice, from number `share` on.
#[derive(Clone)]
struct Task {
    slice: Slice,
    share: usize,
    shares: usize,
}

impl TableRows {
    pub fn current(name: TableRef, table: Table) -> Self {
        Self { name, table, selection: Selection::Current }
    }

    pub(crate) fn past(name: TableRef, version: Table) -> Self {
        Self::current(name, version.clone()).as_of(version)
    }

    /// The rows of an earlier `version`, in this one's columns.
    pub fn as_of(&self, version: Table) -> Self {
        Self { selection: Selection::Past(version), ..self.clone() }
    }

    pub fn appended(&self, rows: Appended) -> Self {
        Self { selection: Selection::Appended(rows), ..self.clone() }
    }

    pub fn slices(&self, rows: Vec<Slice>) -> Self {
        Self { selection: Selection::Slices(rows), ..self.clone() }
    }

    pub fn is_current(&self) -> bool {
        matches!(self.selection, Selection::Current)
    }

    /// Whether these are all rows of some version.
    pub fn is_whole(&self) -> bool {
        matches!(self.selection, Selection::Current | Selection::Past(_))
    }

    /// Those with one of `keys`, which come in pieces of one array a column. `None` if there are
    /// more than `most`.
    pub async fn with_keys(
        &self,
        key: &[String],
        keys: &[Vec<ArrayRef>],
        most: usize,
    ) -> Result<Option<Self>> {
        let files = Vec::from_iter(self.all_slices().await?.into_iter().map(|slice| slice.file));
        let (locator, read) =
            (Arc::new(Locator::of_keys(&self.table, key, keys)?), Read::columns(key));
        let positions = |file: usize, batch: RecordBatch, found: Vec<(usize, KeyId)>| {
            let positions = row_positions(&batch)?;
            Ok((file, Vec::from_iter(found.iter().map(|(row, _)| positions[*row]))))
        };
        let numbered = Vec::from_iter(files.iter().cloned().enumerate());
        let mut batches = locator.scan(&self.table, numbered, move |_, _| read.clone(), positions);
        let (mut found, mut count) = (vec![Vec::new(); files.len()], 0);
        while let Some((file, positions)) = batches.try_next().await? {
            count += positions.len();
            if count > most {
                return Ok(None);
            }
            found[file].extend(positions);
        }
        found.iter_mut().for_each(|rows| rows.sort_unstable());
        let slices = files.into_iter().zip(found).filter(|(_, rows)| !rows.is_empty());
        Ok(Some(
            self.slices(
                slices.map(|(file, rows)| Slice { file, rows: Some(rows.into()) }).collect(),
            ),
        ))
    }

    async fn all_slices(&self) -> Result<Vec<Slice>> {
        let files = match &self.selection {
            Selection::Current => self.table.files().await?,
            Selection::Past(version) => version.files().await?,
            Selection::Appended(appended) => appended.files.clone(),
            Selection::Slices(slices) => return Ok(slices.clone()),
        };
        Ok(files.into_iter().map(|file| Slice { file, rows: None }).collect())
    }

    async fn open(&self, task: Task, mut read: Read, pruner: &Pruner) -> Result<BatchStream> {
        let file = &task.slice.file;
        let opened = self.table.open(file).await?;
        let mut groups = pruner.row_groups(file, &opened);
        groups.retain(|group| group % task.shares == task.share);
        (read.row_groups, read.only) = (Some(groups), task.slice.rows.clone());
        let rows = |read| stream::iter([opened.read(&read)]).try_flatten().boxed();
        Ok(match &self.selection {
            Selection::Appended(appended) => appended.select(read, rows),
            _ => rows(read),
        })
    }

    fn stream(self: Arc<Self>, tasks: Vec<Task>, read: Read, pruner: Arc<Pruner>) -> BatchStream {
        let opening = stream::iter(tasks).map(move |task| {
            let (rows, read, pruner) = (self.clone(), read.clone(), pruner.clone());
            async move { rows.open(task, read, &pruner).await }
        });
        opening.buffered(FILES_AHEAD).try_flatten().boxed()
    }
}

pub(super) fn partition_count(rows: u64, session: &dyn Session) -> usize {
    ((rows / ROWS_A_PARTITION) as usize).clamp(1, session.config().target_partitions().max(1))
}

/// Gives each partition about as many rows. A file with more than that is shared by row group.
fn spread(slices: Vec<Slice>, rows: u64, count: usize) -> Vec<Vec<Task>> {
    let mut partitions = vec![(0, Vec::new()); count];
    for slice in slices {
        let shares = if slice.estimated_rows() > rows / (2 * count as u64) { count } else { 1 };
        partitions.sort_by_key(|(load, _)| *load);
        for (share, (load, tasks)) in partitions.iter_mut().enumerate().take(shares) {
            *load += slice.estimated_rows() / shares as u64;
            tasks.push(Task { slice: slice.clone(), share, shares });
        }
    }
    partitions.into_iter().map(|(_, tasks)| tasks).collect()
}

#[async_trait]
impl TableProvider for TableRows {
    fn schema(&self) -> SchemaRef {
        self.table.arrow_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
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
        let schema = datafusion::common::project_schema(&self.schema(), projection)?;
        let read = Read::columns(schema.fields().iter().map(|field| field.name()));
        let pruner = Arc::new(Pruner::new(&self.table, filters, session));
        let mut slices = self.all_slices().await.map_err(external)?;
        let files = slices.len();
        pruner.retain_files(&mut slices, |slice| &slice.file);

        let description = format!("{}, {} of {files} files", self.name, slices.len());
        let rows: u64 = slices.iter().map(Slice::estimated_rows).sum();
        let is_exact = filters.is_empty()
            && !matches!(self.selection, Selection::Appended(_))
            && slices.iter().all(|slice| slice.file.deletes.is_empty());
        let count = if is_exact { Precision::Exact } else { Precision::Inexact };
        let files = Vec::from_iter(slices.iter().map(|slice| slice.file.clone()));
        let batch_rows = rows_per_batch(&[(&self.table, &files)], &schema).await?;
        let partitions = spread(slices, rows, partition_count(rows, session));
        let this = Arc::new(self.clone());
        Ok(ScanExec::plan(description, schema, count(rows as usize), batch_rows, move || {
            let stream = |tasks| this.clone().stream(tasks, read.clone(), pruner.clone());
            partitions.iter().cloned().map(stream).collect()
        }))
    }
}

impl fmt::Debug for TableRows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "TableRows({})", self.name)
    }
}

//! The rows that another pipeline appends to a table.

use arrow::array::{RecordBatch, Scalar, TimestampMicrosecondArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::gt_eq;
use async_trait::async_trait;
use frazil_base::{Context, Error, ErrorKind, Result};
use frazil_definitions::{IcebergSource, Pipeline, Start, quote_identifier};
use frazil_lake::columns::{CHANGELOG_SUFFIX, INGESTED_AT};
use frazil_lake::{
    Appended, BatchStream, Cursor, Input, Lake, Position, Read, SourceId, Table, TableKind,
};
use futures::TryStreamExt;

use crate::chunk::Origin;
use crate::route::Route;
use crate::source::{Content, Move, Source, SourceBatch, Then};
use crate::transform::UTC;

const ROWS_A_COMMIT: u64 = 500_000;

/// The table that a pipeline reads.
#[derive(Clone)]
pub(crate) struct Upstream {
    /// With that table's catalog.
    pub lake: Lake,
    pub source: IcebergSource,
    pub id: SourceId,
    start_moment_ms: Option<i64>,
}

impl Upstream {
    pub(crate) fn new(lake: Lake, source: IcebergSource, pipeline: &Pipeline) -> Self {
        let input = Input::Table(source.table.name.to_string());
        let id = SourceId::new(pipeline.position_name(), pipeline.generation(), input);
        Self { lake, source, id, start_moment_ms: pipeline.start_moment_ms() }
    }

    pub(crate) async fn table(&self) -> Result<Option<Table>> {
        let name = &self.source.table.name;
        let Some(table) = self.lake.table(name).await? else { return Ok(None) };
        let remedy = match table.kind() {
            kind if kind.is_log() => return Ok(Some(table)),
            TableKind::Keyed => format!("Read {}, or use", name.with_suffix(CHANGELOG_SUFFIX)),
            _ => "Use".to_owned(),
        };
        Err(Error::invalid(format_args!(
            "a pipeline reads tables that pipelines append to, and {name} is none. {remedy} a materialized view."
        )))
    }

    pub(crate) async fn existing_table(&self) -> Result<Table> {
        self.table().await?.ok_or_else(|| {
            Error::not_found(format_args!(
                "table {} does not exist yet. Run the pipeline that writes it, or correct the source.",
                self.source.table
            ))
        })
    }

    /// The table, and the place in it that `position` has reached or else starts from. It is loaded
    /// after the position was, which therefore cannot be ahead of it.
    pub(crate) async fn place_of(&self, position: &Position) -> Result<(Table, Cursor)> {
        let table = self.existing_table().await?;
        let stored = position.inputs.get(&self.id.to_string()).cloned();
        let cursor = stored.unwrap_or_else(|| match (self.source.start, self.start_moment_ms) {
            (Start::Latest, None) => table.cursor(),
            // With no snapshot that old, the table began later, or nothing shows which rows are new.
            (Start::Latest, Some(moment_ms)) => table
                .at_time(moment_ms)
                .map_or_else(|_| table.earliest_cursor(), |then| then.cursor()),
            _ => table.earliest_cursor(),
        });
        Ok((table, cursor))
    }

    fn without_earlier_rows(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let (Start::TimestampMs(start_ms), Some(ingested)) =
            (self.source.start, rows.column_by_name(INGESTED_AT))
        else {
            return Ok(rows);
        };
        let start = TimestampMicrosecondArray::from(vec![start_ms.saturating_mul(1000)]);
        gt_eq(ingested, &Scalar::new(start.with_timezone(UTC)))
            .and_then(|later| filter_record_batch(&rows, &later))
            .or_internal("cannot skip earlier rows")
    }
}

/// Reads in steps, each of which is committed whole.
pub(crate) struct TableSource<'a> {
    upstream: &'a Upstream,
    route: &'a Route,
    rows_a_step: u64,
    step: Option<Step>,
}

struct Step {
    from: Option<Box<Cursor>>,
    appended: Appended,
    origin: Origin,
    batches: Option<BatchStream>,
}

impl<'a> TableSource<'a> {
    pub(crate) fn new(upstream: &'a Upstream, route: &'a Route, rows_a_step: Option<u64>) -> Self {
        Self { upstream, route, rows_a_step: rows_a_step.unwrap_or(ROWS_A_COMMIT), step: None }
    }
}

#[async_trait]
impl Source for TableSource<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.upstream.id.clone()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        let (Upstream { id, source, .. }, route) = (self.upstream, self.route);
        let (table, cursor) = self.upstream.place_of(position).await?;
        table.check_not_retracted(&cursor).map_err(|error| {
            let name = quote_identifier(route.name());
            Error::needs_repair(format_args!(
                "{error}. To make its table anew, run ALTER PIPELINE {name} REBUILD. To keep that as it is \
                 and go on from the end, run ALTER PIPELINE {name} RESET SOURCE TO LATEST."
            ))
        })?;
        let appended = table.appended_since(&cursor).await.map_err(|error| match error.kind() {
            ErrorKind::HistoryLost => Error::needs_repair(format_args!(
                "{error}. To go on from its end, run ALTER PIPELINE {} RESET SOURCE TO LATEST.",
                quote_identifier(route.name())
            )),
            _ => error,
        })?;
        let from = position.inputs.get(&id.to_string()).cloned().map(Box::new);
        self.step = None;
        if from.is_none() || appended.end().offsets != table.followed(&cursor).offsets {
            let appended = appended.first(self.rows_a_step).await?;
            let name = source.table.name.to_string();
            let origin = Origin::new(id.clone(), &name, route.upstream_decoder(&table)?);
            self.step = Some(Step { from, appended, origin, batches: None });
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let Some(step) = &mut self.step else { return Ok((Vec::new(), Then::End)) };
        let content = match &mut step.batches {
            None => {
                step.batches = Some(step.appended.read(Read::default()));
                Content::Columns
            }
            Some(batches) => match batches.try_next().await? {
                Some(rows) => Content::Rows(self.upstream.without_earlier_rows(rows)?),
                None if step.appended.is_complete() => return Ok((Vec::new(), Then::End)),
                None => return Ok((Vec::new(), Then::Seek)),
            },
        };
        Ok((vec![SourceBatch { origin: step.origin.clone(), content }], Then::More))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        let Some(Step { from, appended, .. }) = &self.step else { return Ok(Vec::new()) };
        let (from, to) = (from.clone(), Box::new(appended.end().clone()));
        Ok(vec![(self.upstream.id.clone(), Move::Cursor { from, to })])
    }

    async fn acknowledge(&mut self, _: &Position, _: bool) -> Result<()> {
        let Some(Step { appended, .. }) = self.step.take() else { return Ok(()) };
        let reader = format!("pipeline {}", self.route.name());
        appended.table().hold(&reader, appended.end()).await
    }
}

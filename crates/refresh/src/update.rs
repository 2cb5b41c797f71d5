//! Works out a stage's new rows and writes their files. Nothing here commits.

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use datafusion::logical_expr::LogicalPlan;
use frazil_base::{Error, Result};
use frazil_definitions::TableRef;
use frazil_lake::schema::{conform_batch, is_numeric};
use frazil_lake::{BatchStream, Table};
use frazil_query::{OrQueryError, lacks_memory};
use futures::{StreamExt, TryStreamExt, stream};

use crate::changes::Changes;
use crate::execute::Executor;
use crate::history;
use crate::narrow::narrowed;
use crate::plan::delta::{self, Delta};
use crate::plan::grouping::Grouping;
use crate::plan::{Stage, Work, build, inputs};
use crate::spill::with_sorting_joins;
use crate::steps::Step;
use crate::store::rows::{cancel, renamed};
use crate::store::{Edit, Lookup};

pub(crate) struct Update<'a> {
    pub stage: &'a Stage,
    pub table: &'a Table,
    pub known: &'a BTreeMap<TableRef, Table>,
    pub executor: &'a Executor,
    /// With one, the stage's input ends there.
    pub step: Option<&'a Step>,
}

pub(crate) fn stream_of(batches: Vec<RecordBatch>) -> BatchStream {
    stream::iter(batches).map(Ok).boxed()
}

impl Update<'_> {
    pub async fn recompute(&self) -> Result<Edit> {
        let rows = match &self.stage.work {
            Work::History(versions) => {
                return history::restart(self.table, versions, self.executor).await;
            }
            Work::Rows(plan) | Work::Recompute { plan, .. } => self.bound(plan)?,
            Work::Live { plan, .. } => plan.clone(),
            Work::Windows(windowing) => {
                let rows = windowing.rows_of(self.bound(&windowing.input)?);
                rows.and_then(|rows| windowing.clustered(rows)).or_query_error()?
            }
            Work::Groups(grouping) => {
                let groups = grouping.groups_of(self.bound(&grouping.input)?);
                groups.and_then(|groups| grouping.clustered(groups)).or_query_error()?
            }
        };
        match self.replace_all(self.executor, &rows).await {
            Err(error) if lacks_memory(&error) => {
                let state = with_sorting_joins(&self.executor.state, &rows).or_query_error()?;
                let sorting = Executor { state: state.ok_or(error)?, ..*self.executor };
                self.replace_all(&sorting, &rows).await
            }
            edit => edit,
        }
    }

    async fn replace_all(&self, executor: &Executor, rows: &LogicalPlan) -> Result<Edit> {
        Edit::replacing_all(self.table, self.named(executor.stream(rows).await?)).await
    }

    pub async fn follow(&self, changes: &BTreeMap<TableRef, Changes>) -> Result<Edit> {
        let delta = |plan| self.delta(plan, changes);
        match &self.stage.work {
            Work::Rows(plan) => self.follow_rows(delta(plan).await?).await,
            Work::Groups(grouping) => {
                self.follow_groups(grouping, delta(&grouping.input).await?).await
            }
            Work::Windows(windowing) => {
                self.follow_windows(windowing, delta(&windowing.input).await?).await
            }
            _ => Err(Error::internal("this stage does not follow changes")),
        }
    }

    async fn delta(
        &self,
        plan: &LogicalPlan,
        changes: &BTreeMap<TableRef, Changes>,
    ) -> Result<Delta> {
        let delta = inputs::bind_current(plan, self.known).and_then(|it| delta::of(&it, changes));
        let mut delta = delta.or_query_error()?;
        for plan in [&mut delta.added, &mut delta.removed].into_iter().flatten() {
            *plan = narrowed(plan.clone(), self.executor).await?;
        }
        Ok(delta)
    }

    fn bound(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let bound = match self.step {
            Some(step) => inputs::bind(plan, |_| Some(step.all.clone())),
            None => inputs::bind_current(plan, self.known),
        };
        bound.or_query_error()
    }

    /// The names in the table of the columns that the stage's plans give, in their order.
    fn names(&self) -> Vec<String> {
        match &self.stage.work {
            Work::Groups(grouping) => grouping.names.clone(),
            _ => self.stage.columns.iter().map(|field| field.name().clone()).collect(),
        }
    }

    fn named(&self, batches: BatchStream) -> BatchStream {
        let names = self.names();
        batches.map(move |batch| renamed(&batch?, &names)).boxed()
    }

    pub fn lookup(&self) -> Lookup<'_> {
        Lookup { table: self.table, executor: self.executor, columns: self.names() }
    }

    async fn batches(&self, plan: Option<&LogicalPlan>) -> Result<BatchStream> {
        match plan {
            Some(plan) => self.executor.stream(plan).await,
            None => Ok(stream::empty().boxed()),
        }
    }

    /// In the table's own types, in which rows that are stored alike compare equal.
    pub async fn as_stored(&self, plan: Option<&LogicalPlan>) -> Result<Vec<RecordBatch>> {
        let schema = self.table.schema().clone();
        let batches = self.named(self.batches(plan).await?);
        self.executor.hold(batches.map(move |batch| conform_batch(&batch?, &schema)).boxed()).await
    }

    async fn follow_rows(&self, delta: Delta) -> Result<Edit> {
        if delta.removed.is_none() {
            let added = self.named(self.batches(delta.added.as_ref()).await?);
            return Edit::changing(self.table, Vec::new(), added).await;
        }
        let added = self.as_stored(delta.added.as_ref()).await?;
        let (added, removed) = cancel(&added, &self.as_stored(delta.removed.as_ref()).await?)?;
        let found = self.lookup().each_of(&removed).await?;
        Edit::changing(self.table, found, stream_of(added)).await
    }

    /// The added and the removed rows, without those that are both.
    pub async fn netted(&self, delta: &Delta) -> Result<(Vec<RecordBatch>, Vec<RecordBatch>)> {
        let gained = self.executor.hold(self.batches(delta.added.as_ref()).await?).await?;
        cancel(&gained, &self.executor.hold(self.batches(delta.removed.as_ref()).await?).await?)
    }

    /// The present rows of `input` whose first `count` columns equal those of one of `keys`.
    pub fn rows_with_keys(
        &self,
        input: &LogicalPlan,
        keys: &[RecordBatch],
        count: usize,
    ) -> Result<Option<LogicalPlan>> {
        let Some(wanted) = build::rows("wanted", keys).or_query_error()? else { return Ok(None) };
        // Bounds are found by the order of text, which is not a numeric's.
        let bounds =
            (0..count).filter(|key| !is_numeric(input.schema().field(*key))).filter_map(|key| {
                let values: Vec<_> = keys.iter().map(|batch| batch.column(key)).collect();
                build::covering(&build::column_name(key), &values)
            });
        let rows = build::filtered(self.bound(input)?, bounds);
        rows.and_then(|rows| build::matching(rows, wanted, count)).map(Some).or_query_error()
    }

    async fn follow_groups(&self, grouping: &Grouping, delta: Delta) -> Result<Edit> {
        let (mut added, mut removed) = (delta.added.clone(), delta.removed.clone());
        if removed.is_some() {
            // An update of a column that the view does not use must not make a group stale.
            let (gained, lost) = self.netted(&delta).await?;
            added = build::rows("added", &gained).or_query_error()?;
            removed = build::rows("removed", &lost).or_query_error()?;
        }
        let parts = [
            added.map(|rows| grouping.adding(grouping.groups_of(rows)?)),
            removed.map(|rows| grouping.removing(rows)),
        ];
        let parts = parts.into_iter().flatten().collect::<Result<Vec<_>, _>>();
        let change = parts.and_then(build::union).or_query_error()?;
        let change = change.map(|change| grouping.netted(change)).transpose().or_query_error()?;
        let change = self.executor.hold(self.batches(change.as_ref()).await?).await?;

        let keys = change.iter().map(|batch| batch.columns()[..grouping.keys].to_vec());
        let (lookup, keys) = (self.lookup(), Vec::from_iter(keys));
        let found = match grouping.keys {
            0 if !change.is_empty() => lookup.everything().await?,
            _ => lookup.with_keys(&grouping.names[..grouping.keys], &keys).await?,
        };
        let groups = self.merge(grouping, &found.rows, &change).await?;
        Edit::changing(self.table, found.places, self.named(stream_of(groups))).await
    }

    async fn merge(
        &self,
        grouping: &Grouping,
        stored: &[RecordBatch],
        change: &[RecordBatch],
    ) -> Result<Vec<RecordBatch>> {
        let merged = || {
            let stored =
                build::rows("stored", stored)?.map(|rows| grouping.adding(rows)).transpose()?;
            let both = build::union(stored.into_iter().chain(build::rows("change", change)?))?;
            both.map(|changes| grouping.merged(changes)).transpose()
        };
        let (mut groups, mut stale) = (Vec::new(), Vec::new());
        let mut merged = self.batches(merged().or_query_error()?.as_ref()).await?;
        while let Some(mut batch) = merged.try_next().await? {
            let is_stale = batch.remove_column(batch.num_columns() - 1);
            let is_fresh = not(is_stale.as_boolean()).or_query_error()?;
            groups.push(filter_record_batch(&batch, &is_fresh).or_query_error()?);
            stale.push(filter_record_batch(&batch, is_stale.as_boolean()).or_query_error()?);
        }
        if let Some(rows) = self.rows_with_keys(&grouping.input, &stale, grouping.keys)? {
            groups
                .extend(self.executor.collect(&grouping.groups_of(rows).or_query_error()?).await?);
        }
        Ok(groups)
    }
}

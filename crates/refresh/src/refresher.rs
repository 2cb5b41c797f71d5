//! Refreshes, describes, prepares and drops the materialized views of a lake.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use frazil_base::{Deadline, Error, Result};
use frazil_definitions::{Definitions, Job, MaterializedView, RunReport, TableRef};
use frazil_lake::{Lake, Table};
use frazil_query::{Foreseen, Limits, QueryEngine};

use crate::execute::Executor;
use crate::order::with_upstream;
use crate::plan::{ViewPlan, helper_name, history_part};
use crate::stage::StageRun;
use crate::store::tables::ViewTables;
use crate::{Description, Outcome, Report, Strategy};
use crate::{assertions, history};

/// How often a refresh starts again because another run or a compaction committed first.
const ATTEMPTS: u32 = 8;
/// Under a deadline, a stage commits after about this many rows of a log.
const STEP_ROWS: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Recomputes the view even if it could follow its inputs, or they have not changed.
    pub full: bool,
    /// A refresh that passes it fails. What it committed stays, and the next goes on from there.
    pub deadline: Deadline,
    pub memory_bytes: Option<usize>,
    /// No assertion holds the view back or fails the refresh.
    pub passes_assertions: bool,
}

#[derive(Clone)]
pub struct Refresher {
    lake: Lake,
    definitions: Arc<Definitions>,
    foreseen: Foreseen,
    pub(crate) step_rows: u64,
}

impl Refresher {
    pub fn new(lake: Lake, definitions: Arc<Definitions>) -> Self {
        Self { lake, definitions, foreseen: Foreseen::new(), step_rows: STEP_ROWS }
    }

    /// For [`Self::prepare`] and [`Self::columns`] alone.
    pub fn foreseeing(self, foreseen: Foreseen) -> Self {
        Self { foreseen, ..self }
    }

    /// Those that the view's next refresh gives it.
    pub async fn columns(&self, view: &TableRef) -> Result<Fields> {
        Ok(self.plan(self.definition(view)?, None).await?.0.view_stage().columns.clone())
    }

    /// Gives the tables of `view` the names that they have under `to`.
    pub async fn rename(&self, view: &TableRef, to: &TableRef) -> Result<()> {
        self.tables(self.definition(view)?).await?.rename(to).await
    }

    /// A view that keeps the history of a keyed table, under that table's name.
    pub async fn keeping_history_of(&self, keyed: &TableRef) -> Result<Option<&TableRef>> {
        for view in self.definitions.materialized_views.values().map(|it| &it.table) {
            let name = helper_name(view, &history_part(keyed)).name.name;
            if self.stored_tables(view).await?.iter().any(|it| it.name().name == name) {
                return Ok(Some(view));
            }
        }
        Ok(None)
    }

    /// Refreshes the materialized views that `view` reads, and then `view`.
    pub async fn refresh(&self, view: &TableRef, options: &Options) -> Result<Report> {
        let view = self.definition(view)?;
        for upstream in with_upstream(&self.definitions, view).unwrap_or_default() {
            if upstream.table != view.table
                && let Err(error) =
                    self.refresh_one(upstream, &Options { full: false, ..*options }).await
            {
                return self.recorded(view, Err(cannot_refresh(view, error))).await;
            }
        }
        self.refresh_one(view, options).await
    }

    /// Refreshes every materialized view. One that fails does not stop the others.
    pub async fn refresh_all(&self, options: &Options) -> Vec<(TableRef, Result<Report>)> {
        let mut reports = Vec::new();
        for view in self.in_dependency_order() {
            reports.push((view.table.clone(), self.refresh_one(view, options).await));
        }
        reports
    }

    /// Every materialized view, each after those that it reads.
    pub fn in_dependency_order(&self) -> Vec<&MaterializedView> {
        let mut order: Vec<&MaterializedView> = Vec::new();
        for view in self.definitions.materialized_views.values() {
            for next in with_upstream(&self.definitions, view).unwrap_or_else(|_| vec![view]) {
                if !order.iter().any(|known| known.table == next.table) {
                    order.push(next);
                }
            }
        }
        order
    }

    /// Checks a view's query, creates its table if there is none, and sets the table's properties.
    /// The table is empty until the first refresh. Fails with `NotFound` while an input is missing.
    pub async fn prepare(&self, view: &TableRef) -> Result<()> {
        let view = self.definition(view)?;
        let (plan, _) = self.plan(view, None).await?;
        self.tables(view).await?.prepare(plan.view_stage()).await
    }

    /// Says how a view is refreshed, and why. It reads no data.
    pub async fn describe(&self, view: &TableRef) -> Result<Description> {
        let view = self.definition(view)?;
        let mut description = self.describe_one(view).await?;
        for upstream in with_upstream(&self.definitions, view)? {
            if description.is_current && upstream.table != view.table {
                description.is_current = self.describe_one(upstream).await?.is_current;
            }
        }
        Ok(description)
    }

    async fn describe_one(&self, view: &MaterializedView) -> Result<Description> {
        let ((plan, _), tables) = (self.plan(view, None).await?, self.tables(view).await?);
        let (mut known, mut is_current) = (plan.tables.clone(), true);
        for stage in &plan.stages {
            let table = tables.existing(&stage.target).await?;
            is_current = match &table {
                Some(table) if is_current => StageRun::is_current(stage, table, &known).await?,
                _ => false,
            };
            known.extend(table.map(|table| (stage.target.clone(), table)));
        }
        // One that fails is run again, so that its alarm stays on.
        is_current &= known.get(&view.table).is_none_or(|it| assertions::check(view, it).is_ok());
        let (strategy, reason) = plan.explain();
        let helpers = plan.stages.iter().filter(|stage| stage.target != view.table);
        Ok(Description {
            strategy,
            reason,
            inputs: plan.tables.keys().map(TableRef::to_string).collect(),
            helper_tables: helpers.map(|stage| stage.target.to_string()).collect(),
            is_current,
            refreshed_at_ms: known.get(&view.table).and_then(StageRun::refreshed_at_ms),
        })
    }

    /// The table of `view` and its helper tables, as far as they exist.
    pub async fn stored_tables(&self, view: &TableRef) -> Result<Vec<Table>> {
        let tables = self.tables(self.definition(view)?).await?;
        Ok(tables.existing(view).await?.into_iter().chain(tables.helpers(&[]).await?).collect())
    }

    /// Drops the table of `view` and its helper tables.
    pub async fn drop_tables(&self, view: &TableRef) -> Result<()> {
        self.tables(self.definition(view)?).await?.drop_all().await
    }

    fn definition(&self, view: &TableRef) -> Result<&MaterializedView> {
        let missing = || Error::not_found(format_args!("there is no materialized view {view}"));
        self.definitions.materialized_view(view).ok_or_else(missing)
    }

    async fn tables<'a>(&self, view: &'a MaterializedView) -> Result<ViewTables<'a>> {
        let lake = self.definitions.lake_for(&self.lake, view.table.catalog.as_deref()).await?;
        Ok(ViewTables { lake, view, definitions_version: self.definitions.version })
    }

    async fn plan(
        &self,
        view: &MaterializedView,
        memory_bytes: Option<usize>,
    ) -> Result<(ViewPlan, Executor)> {
        with_upstream(&self.definitions, view)?;
        let engine = QueryEngine::new(self.lake.clone(), self.definitions.clone());
        let engine = engine
            .with_limits(Limits { memory_bytes, ..Limits::default() })
            .foreseeing(self.foreseen.clone());
        let planned = engine.plan(&view.query, &view.scope).await?;
        let (state, query) = planned.frame.into_parts();
        let executor = Executor::new(state, memory_bytes);
        let query = executor.analyze(query)?;
        Ok((ViewPlan::new(&view.table, query, planned.tables, &planned.texts)?, executor))
    }

    async fn refresh_one(&self, view: &MaterializedView, options: &Options) -> Result<Report> {
        let run = Box::pin(self.until_committed(view, options));
        let result = match options.deadline.remaining() {
            None => run.await,
            Some(time) => tokio::time::timeout(time, run).await.unwrap_or_else(|_| {
                Err(Error::unavailable(
                    "it did not finish in the time allowed. The next run goes on from its last \
                     commit. If there is none, run `frazil refresh` on a machine with no time limit.",
                ))
            }),
        };
        let (report, table) = match result {
            Ok(ran) => ran,
            Err(error) => return self.recorded(view, Err(cannot_refresh(view, error))).await,
        };
        let passed = Report { holds: view.assertion.is_some(), ..report.clone() };
        let verdict = self.recorded(view, assertions::check(view, &table).map(|()| passed)).await;
        if options.passes_assertions { Ok(report) } else { verdict }
    }

    /// The view's inputs were loaded first, so an assertion has seen at least as much of them.
    async fn pass_guards(&self, view: &MaterializedView, options: &Options) -> Result<()> {
        for guard in assertions::guards(&self.definitions, view)
            .into_iter()
            .filter(|_| !options.passes_assertions)
        {
            let checked =
                Box::pin(self.refresh_one(guard, &Options { full: false, ..*options })).await;
            checked.map_err(|error| error.during("it is held back"))?;
        }
        Ok(())
    }

    async fn recorded(&self, view: &MaterializedView, result: Result<Report>) -> Result<Report> {
        let job = Job::Refresh(view.table.clone());
        let failure = result.as_ref().err();
        if let Err(error) = RunReport::record(&self.lake, &job, failure, BTreeMap::new()).await {
            tracing::warn!(view = %view.table, %error, "cannot record the refresh");
        }
        result
    }

    async fn until_committed(
        &self,
        view: &MaterializedView,
        options: &Options,
    ) -> Result<(Report, Table)> {
        let mut report = Report { view: view.table.to_string(), ..Report::default() };
        for attempt in 0..ATTEMPTS {
            if let Some(table) = self.run_stages(view, options, &mut report).await? {
                return Ok((report, table));
            }
            self.lake.env().back_off(attempt).await;
        }
        Err(Error::unavailable("other runs keep committing first. The next run tries again."))
    }

    /// Gives the view's table, or `None` if a stage was superseded.
    async fn run_stages(
        &self,
        view: &MaterializedView,
        options: &Options,
        report: &mut Report,
    ) -> Result<Option<Table>> {
        let (plan, executor) = self.plan(view, options.memory_bytes).await?;
        self.pass_guards(view, options).await?;
        let tables = self.tables(view).await?;
        let mut known: BTreeMap<TableRef, Table> = plan.tables.clone();
        for stage in &plan.stages {
            let mut table = tables.ready_for(stage).await?;
            let mut step_rows = options.deadline.remaining().map(|_| self.step_rows);
            (report.rows_added, report.rows_removed) = (0, 0);
            loop {
                let run = StageRun {
                    stage,
                    table: &table,
                    known: &known,
                    executor: &executor,
                    step_rows,
                };
                let Some(ran) = run.run(options.full, tables.definitions_version).await? else {
                    return Ok(None);
                };
                if ran.outcome > report.outcome {
                    (report.outcome, report.reason) = (ran.outcome, ran.reason);
                }
                report.rows_added += ran.added;
                report.rows_removed += ran.removed;
                (table, step_rows) = (ran.table, ran.next_step_rows);
                if step_rows.is_none() {
                    break;
                }
            }
            known.insert(stage.target.clone(), table);
        }
        if report.outcome == Outcome::Full {
            tables.drop_unused_helpers(&plan.stages).await?;
            // Retention in an input causes a full refresh, so that is when versions fall free.
            if let Err(error) = history::trim(&plan.stages, &known, &executor).await {
                tracing::warn!(view = %view.table, %error, "cannot trim the view's history");
            }
            if let (Strategy::Full, reason) = plan.explain() {
                report.reason = Some(reason);
            }
        }
        Ok(known.remove(&view.table))
    }
}

fn cannot_refresh(view: &MaterializedView, error: Error) -> Error {
    error.during(format_args!("cannot refresh {}", view.table))
}

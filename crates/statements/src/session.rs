//! Runs scripts.
//!
//! Invariant: before a script changes anything, all of it has run on a rehearsal of the lake. Each
//! unbroken run of definitions is then stored as one version, after its tables exist.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use frazil_amend::Amending;
use frazil_base::aws::AwsClient;
use frazil_base::{Error, Result};
use frazil_definitions::syntax::{
    Amendment, Body, Erasing, Name, ObjectKind, Read, Statement, parse_script,
};
use frazil_definitions::{
    Action, Change, Definitions, Editor, Job, LineColumn, Manner, RunReport, Scope, ScriptResult,
    TableRef,
};
use frazil_lake::Lake;
use frazil_query::{Limits, Rows};
use frazil_refresh::Refresher;

use crate::amend::AmendContext;
use crate::copy::{copy, format_of};
use crate::deployment::follow_changes;
use crate::read::ReadContext;
use crate::reconcile::Reconciler;
use crate::static_tables::Running;
use crate::view_inputs::inputs;

const MAX_STORE_ATTEMPTS: u32 = 50;

pub struct Session {
    lake: Lake,
    /// Switches the Kafka triggers of a deployment.
    pub(crate) aws: AwsClient,
    scope: Scope,
    limits: Limits,
    manner: Manner,
    is_restricted: bool,
    is_read_only: bool,
    is_dry_run: bool,
    /// Pipelines to rebuild after each script.
    rebuilds: Vec<String>,
    /// Each script is the whole project, and drops what it does not state.
    prunes: bool,
}

/// What one statement gave.
pub enum Output {
    Change(Box<Change>),
    Message(String),
    Rows(Rows),
}

/// A checked script. Its statements run as their outputs are asked for.
pub struct Script<'a> {
    session: &'a mut Session,
    editor: Editor,
    groups: VecDeque<Vec<Statement>>,
    finished: VecDeque<Change>,
}

impl Session {
    pub fn new(lake: Lake) -> Self {
        let (aws, scope, limits, is_restricted, is_read_only, is_dry_run, rebuilds) =
            Default::default();
        Self {
            lake,
            aws,
            scope,
            limits,
            manner: Manner::Interactive,
            is_restricted,
            is_read_only,
            is_dry_run,
            rebuilds,
            prunes: false,
        }
    }

    /// For files: CREATE updates what exists, and nothing drops rows.
    pub fn applying(self) -> Self {
        Self { manner: Manner::Apply, ..self }
    }

    /// For remote clients: no statement reaches a local file or sends a secret anywhere.
    pub fn restricted(self) -> Self {
        Self { is_restricted: true, ..self }
    }

    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Statements run and report as usual, and what they change is forgotten.
    pub fn dry_run(self) -> Self {
        Self { lake: self.lake.rehearsal(), is_dry_run: true, ..self }
    }

    /// Their tables need not fit their new definitions.
    pub fn rebuilding(self, pipelines: Vec<String>) -> Self {
        Self { rebuilds: pipelines, ..self }
    }

    /// Each script also drops the definitions that it does not state.
    pub fn pruning(self, prunes: bool) -> Self {
        Self { prunes, ..self }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Checks a whole script. Nothing has changed when this returns.
    pub async fn start(&mut self, sql: &str) -> ScriptResult<Script<'_>> {
        self.start_statements(parse_script(sql)?).await
    }

    pub async fn start_statements(
        &mut self,
        mut statements: Vec<Statement>,
    ) -> ScriptResult<Script<'_>> {
        if self.prunes {
            let last = statements.iter().rposition(|it| matches!(it.body, Body::Define(_)));
            let last = last.ok_or_else(|| {
                Error::invalid("the files define nothing, so --prune would drop everything.")
            })?;
            statements.insert(
                last + 1,
                Statement { place: statements[last].place, body: Body::DropUnstated },
            );
        }
        let copy = statements.iter().find(|it| matches!(it.body, Body::Copy { .. }));
        if let Some(copy) = copy.filter(|_| self.is_restricted) {
            return Err(copy.place.blame(Error::denied(
                "over HTTP, a statement reaches no file. Download the result, or use `frazil sql`.",
            )));
        }
        let mut groups = grouped(statements);
        let first_change = groups.iter().flatten().find(|it| changes_lake(it)).map(|it| it.place);
        if let Some(place) = first_change.filter(|_| self.is_read_only) {
            return Err(place.blame(Error::denied("this request may only read.")));
        }
        let definitions = Definitions::load(&self.lake).await?;
        let mut editor =
            Editor::new(definitions, self.scope.clone(), self.manner, self.lake.env().now_ms())
                .with_inputs(inputs);
        if self.is_restricted {
            editor = editor.restricted();
        }
        // Mistakes that need no catalog come first, and are found even while it is down.
        let mut offline = editor.clone();
        groups.iter().try_for_each(|group| offline.apply(group).map(drop))?;
        for name in &self.rebuilds {
            groups.push_back(vec![rebuild_of(offline.definitions.pipeline(name)?.name.clone())]);
        }
        if first_change.is_some() {
            self.rehearse(editor.clone(), &groups).await?;
        }
        Ok(Script { session: self, editor, groups, finished: VecDeque::new() })
    }

    /// Runs a script for its changes alone.
    pub async fn run(&mut self, sql: &str) -> ScriptResult<Vec<Change>> {
        let (mut script, mut changes) = (self.start(sql).await?, Vec::new());
        while let Some(output) = script.next().await? {
            if let Output::Change(change) = output {
                changes.push(*change);
            }
        }
        Ok(changes)
    }

    async fn rehearse(
        &self,
        mut editor: Editor,
        groups: &VecDeque<Vec<Statement>>,
    ) -> ScriptResult<()> {
        let lake = self.lake.rehearsal();
        for (index, group) in groups.iter().enumerate() {
            match group.as_slice() {
                [Statement { body: Body::Read(read), .. }] => {
                    self.reader(&lake, &editor).check(read).await?
                }
                [Statement { body: Body::Copy { query, path, options }, .. }] => {
                    format_of(path, options)?;
                    self.reader(&lake, &editor).check(&Read::Query(query.clone())).await?
                }
                [Statement { body: Body::Refresh { view, .. }, .. }] => {
                    materialized_view(&editor, view)?;
                }
                [Statement { body: Body::Undrop(table), .. }] => {
                    undrop(&lake, &mut editor, table).await?;
                }
                [Statement { body: Body::Amend { amendment, .. }, .. }] => {
                    self.amender(&lake, &editor, true).check(amendment).await?;
                }
                _ => {
                    let before = editor.definitions.clone();
                    let mut changes = editor.apply(group)?;
                    let reconciler = Reconciler::new(
                        &lake,
                        &before,
                        &editor.definitions,
                        rebuilt_by(groups.range(index..)),
                    );
                    reconciler
                        .prepare(&mut changes, Running { limits: self.limits, is_rehearsal: true })
                        .await?;
                    reconciler.clean_up().await?;
                }
            }
        }
        Ok(())
    }

    fn amender<'a>(&self, lake: &'a Lake, editor: &'a Editor, dry_run: bool) -> AmendContext<'a> {
        let memory_bytes = self.limits.memory_bytes.unwrap_or(Amending::default().memory_bytes);
        let options = Amending { dry_run: dry_run || self.is_dry_run, memory_bytes };
        AmendContext { lake, all: &editor.definitions, scope: &editor.scope, options }
    }

    fn reader<'a>(&self, lake: &'a Lake, editor: &'a Editor) -> ReadContext<'a> {
        ReadContext {
            lake,
            definitions: &editor.definitions,
            scope: &editor.scope,
            limits: self.limits,
        }
    }
}

impl Script<'_> {
    /// What the `USE` statements that have run chose.
    pub fn scope(&self) -> &Scope {
        &self.editor.scope
    }

    /// The definitions that the statements which have run did not state.
    pub fn unstated(&self) -> Vec<(ObjectKind, String)> {
        self.editor.unstated()
    }

    /// Runs the next statement. After an error, none is left.
    pub async fn next(&mut self) -> ScriptResult<Option<Output>> {
        while self.finished.is_empty() {
            let Some(group) = self.groups.pop_front() else { return Ok(None) };
            if let Some(output) =
                self.run_group(&group).await.inspect_err(|_| self.groups.clear())?
            {
                return Ok(Some(output));
            }
        }
        Ok(self.finished.pop_front().map(|change| Output::Change(change.into())))
    }

    async fn run_group(&mut self, group: &[Statement]) -> ScriptResult<Option<Output>> {
        Ok(Some(match group {
            [Statement { body: Body::Read(read), .. }] => {
                Output::Rows(self.session.reader(&self.session.lake, &self.editor).run(read).await?)
            }
            [Statement { body: Body::Refresh { view, full }, place }] => {
                let view = materialized_view(&self.editor, view)?;
                Output::Message(
                    self.refresh(&view, *full).await.map_err(|error| place.blame(error))?,
                )
            }
            [Statement { body: Body::Copy { query, path, options }, place }] => {
                let (format, reader) = (
                    format_of(path, options)?,
                    self.session.reader(&self.session.lake, &self.editor),
                );
                if self.session.is_dry_run {
                    return Ok(Some(Output::Message(format!("{}: would write", path.value))));
                }
                let rows = reader.run(&Read::Query(query.clone())).await?;
                Output::Message(
                    copy(rows, &path.value, format).await.map_err(|error| place.blame(error))?,
                )
            }
            [Statement { body: Body::Undrop(table), .. }] => {
                Output::Message(undrop(&self.session.lake, &mut self.editor, table).await?)
            }
            [Statement { body: Body::Amend { amendment, dry_run }, .. }] => {
                let amender = self.session.amender(&self.session.lake, &self.editor, *dry_run);
                Output::Message(Box::pin(amender.run(amendment)).await?)
            }
            _ => {
                self.finished = self.define(group).await?.into();
                self.session.scope = self.editor.scope.clone();
                return Ok(None);
            }
        }))
    }

    async fn refresh(&self, view: &TableRef, full: bool) -> Result<String> {
        let Session { lake, limits, .. } = &*self.session;
        let mut options = frazil_refresh::Options { full, ..Default::default() };
        options.deadline = limits.time.map_or(options.deadline, frazil_base::Deadline::after);
        options.memory_bytes = limits.memory_bytes.or(options.memory_bytes);
        let refresher = Refresher::new(lake.clone(), Arc::new(self.editor.definitions.clone()));
        Ok(refresher.refresh(view, &options).await?.to_string())
    }

    /// Applies the statements again on top of whatever another writer stored meanwhile. A table
    /// that an earlier attempt dropped is not dropped again.
    async fn define(&mut self, group: &[Statement]) -> ScriptResult<Vec<Change>> {
        let lake = &self.session.lake;
        let mut dropped_tables = Vec::<TableRef>::new();
        for attempt in 0..MAX_STORE_ATTEMPTS {
            let mut editor = self.editor.clone();
            let mut changes = editor.apply(group)?;
            for change in &mut changes {
                if change.dropped_table.take_if(|table| dropped_tables.contains(&*table)).is_some()
                {
                    change.action = Action::Dropped;
                }
            }
            let reconciler = Reconciler::new(
                lake,
                &self.editor.definitions,
                &editor.definitions,
                rebuilt_by(&self.groups),
            );
            let running =
                Running { limits: self.session.limits, is_rehearsal: self.session.is_dry_run };
            reconciler.prepare(&mut changes, running).await?;
            if self.session.is_dry_run {
                Box::pin(reconciler.explain(&mut changes)).await?;
            }
            if editor.definitions == self.editor.definitions
                || editor.definitions.store(lake).await?
            {
                reconciler.clean_up().await?;
                if !self.session.is_dry_run {
                    reconciler.release_slots(&mut changes).await?;
                    forget_errors_of_replaced(lake, &self.editor.definitions, &editor.definitions)
                        .await;
                    follow_changes(lake, &self.session.aws, &editor.definitions, &mut changes)
                        .await;
                }
                self.editor = editor;
                return Ok(changes);
            }
            let dropped = changes.into_iter().filter(|change| change.action == Action::Dropped);
            dropped_tables.extend(dropped.filter_map(|change| change.dropped_table));
            lake.env().back_off(attempt).await;
            self.editor.definitions = Definitions::load(lake).await?;
        }
        Err(Error::unavailable("others keep changing the definitions. Try again.").into())
    }
}

/// The error of a view's old query says nothing of its new one.
async fn forget_errors_of_replaced(lake: &Lake, before: &Definitions, after: &Definitions) {
    for view in after.materialized_views.values() {
        if before.materialized_view(&view.table).is_some_and(|old| old.query != view.query) {
            // A report is only advice, and the next refresh corrects it.
            let _ = RunReport::forget_error(lake, &Job::Refresh(view.table.clone())).await;
        }
    }
}

fn changes_lake(statement: &Statement) -> bool {
    match &statement.body {
        Body::Amend { amendment: Amendment::Erase { manner: Erasing::Check, .. }, .. } => false,
        Body::Amend { dry_run, .. } => !dry_run,
        body => matches!(body, Body::Define(_) | Body::Refresh { .. } | Body::Undrop(_)),
    }
}

fn rebuild_of(pipeline: String) -> Statement {
    let place = LineColumn { line: 1, column: 1 };
    let amendment = Amendment::Rebuild {
        pipeline: Name { qualifiers: Vec::new(), last: pipeline, place },
        table: None,
    };
    Statement { place, body: Body::Amend { amendment, dry_run: false } }
}

/// The pipelines that these statements rebuild.
fn rebuilt_by<'a>(groups: impl IntoIterator<Item = &'a Vec<Statement>>) -> BTreeSet<String> {
    let rebuilt = |statement: &Statement| match &statement.body {
        Body::Amend { amendment: Amendment::Rebuild { pipeline, .. }, dry_run: false } => {
            Some(pipeline.to_string())
        }
        _ => None,
    };
    groups.into_iter().flatten().filter_map(rebuilt).collect()
}

/// Each statement that is no definition alone, and the statements between them together.
fn grouped(statements: Vec<Statement>) -> VecDeque<Vec<Statement>> {
    let is_alone = |statement: &Statement| {
        matches!(
            statement.body,
            Body::Read(_)
                | Body::Refresh { .. }
                | Body::Undrop(_)
                | Body::Amend { .. }
                | Body::Copy { .. }
        )
    };
    let mut groups = VecDeque::<Vec<Statement>>::new();
    for statement in statements {
        match groups.back_mut() {
            Some(group) if !is_alone(&statement) && !group.first().is_some_and(is_alone) => {
                group.push(statement)
            }
            _ => groups.push_back(vec![statement]),
        }
    }
    groups
}

async fn undrop(lake: &Lake, editor: &mut Editor, name: &Name) -> ScriptResult<String> {
    let restored = async {
        let table = editor.definitions.resolve_exactly(&editor.scope, &name.parts())?;
        Box::pin(crate::undrop::undrop(lake, &mut editor.definitions, &table)).await
    };
    restored.await.map_err(|error| name.place.blame(error))
}

fn materialized_view(editor: &Editor, name: &Name) -> ScriptResult<TableRef> {
    crate::describe::materialized_view(&editor.definitions, &editor.scope, name)
        .map(|view| view.table.clone())
}

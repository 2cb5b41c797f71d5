//! Runs one stage: decides between following and recomputing, and commits.
//!
//! Invariant: the stage's table holds exactly the result over its inputs at the cursors in its
//! position. A commit lands only if no other refresh has committed since the table was read.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{ErrorKind, Result};
use frazil_definitions::TableRef;
use frazil_lake::{Cursor, Position, Rewriting, Table, TableKind};
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::changes::{self, Changes, has_changed};
use crate::execute::Executor;
use crate::history;
use crate::plan::{Stage, Work, inputs};
use crate::steps::Step;
use crate::store::Edit;
use crate::update::Update;

const STATE_KEY: &str = "refresh";

/// What a stage's table remembers of its last refresh, beside the cursors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LastRefresh {
    /// Counts refreshes, so that no two commits leave the same position.
    number: u64,
    fingerprint: String,
    pub definitions_version: u64,
    /// The table's own epoch, which moves when another engine changes its rows.
    epoch: i64,
    at_ms: i64,
    /// Of the one input whose cursor stops short, and so does not tell which version was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input_sequence: Option<i64>,
}

impl Stored for LastRefresh {
    const NAME: &'static str = "state of a materialized view";
    const FORMAT: u32 = 1;
}

impl LastRefresh {
    pub fn of(table: &Table) -> Result<Option<Self>> {
        table
            .position()
            .state
            .get(STATE_KEY)
            .map(|json| Self::from_json(json.as_bytes()))
            .transpose()
    }
}

pub(crate) struct StageRun<'a> {
    pub stage: &'a Stage,
    pub table: &'a Table,
    /// The version to read of each input.
    pub known: &'a BTreeMap<TableRef, Table>,
    pub executor: &'a Executor,
    /// With a limit, a run takes about this many rows of a log, where it can.
    pub step_rows: Option<u64>,
}

pub(crate) struct Ran {
    pub table: Table,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub added: u64,
    pub removed: u64,
    /// The stage is not done. Its next step takes this many rows.
    pub next_step_rows: Option<u64>,
}

impl Ran {
    fn unchanged(table: &Table, next_step_rows: Option<u64>) -> Self {
        let (table, outcome) = (table.clone(), Outcome::Unchanged);
        Self { table, outcome, reason: None, added: 0, removed: 0, next_step_rows }
    }
}

enum Need {
    Nothing,
    /// These inputs changed since these cursors.
    Follow(Vec<(TableRef, Table, Cursor)>),
    Recompute(String),
    /// Another run has read a newer version of an input than this one has.
    NewerInputs,
}

/// The name under which a stage holds the history of its inputs.
pub(crate) fn reader_name(target: &TableRef) -> String {
    format!("view {target}")
}

fn inputs_of(stage: &Stage, known: &BTreeMap<TableRef, Table>) -> Vec<(TableRef, Table)> {
    let with_table = |name: TableRef| known.get(&name).map(|table| (name, table.clone()));
    stage.inputs().into_iter().filter_map(with_table).collect()
}

async fn need(stage: &Stage, table: &Table, known: &BTreeMap<TableRef, Table>) -> Result<Need> {
    let recompute = |reason: &str| Ok(Need::Recompute(reason.to_owned()));
    let Some(last) = LastRefresh::of(table)? else { return recompute("first refresh") };
    let mut changed = Vec::new();
    for (name, input) in inputs_of(stage, known) {
        let cursor = table.position().inputs.get(&name.to_string()).cloned().unwrap_or_default();
        if cursor.table == Some(input.uuid())
            && last.input_sequence.unwrap_or(cursor.sequence)
                > input.metadata().last_sequence_number()
        {
            return Ok(Need::NewerInputs);
        }
        if has_changed(&input, &cursor).await? {
            changed.push((name, input, cursor));
        }
    }
    match &stage.work {
        _ if last.fingerprint != stage.fingerprint(known, table) => recompute(
            "its query or the columns of an input changed, or Frazil computes it differently",
        ),
        _ if last.epoch != table.position().epoch => {
            recompute("another engine changed or rolled back its table")
        }
        Work::Recompute { reason, reads: None, .. } => recompute(reason),
        _ if changed.is_empty() => Ok(Need::Nothing),
        Work::Recompute { reason, .. } => recompute(reason),
        _ => Ok(Need::Follow(changed)),
    }
}

impl StageRun<'_> {
    pub async fn is_current(
        stage: &Stage,
        table: &Table,
        known: &BTreeMap<TableRef, Table>,
    ) -> Result<bool> {
        Ok(matches!(need(stage, table, known).await?, Need::Nothing | Need::NewerInputs))
    }

    pub fn refreshed_at_ms(table: &Table) -> Option<i64> {
        LastRefresh::of(table).ok().flatten().map(|last| last.at_ms)
    }

    /// `None` if another run got there first, and all must be planned again.
    pub async fn run(&self, full: bool, definitions_version: u64) -> Result<Option<Ran>> {
        let need = need(self.stage, self.table, self.known).await?;
        let step = if full { None } else { self.step(&need).await? };
        let mut cursors = self.table.position().inputs.values();
        let is_stepping = step.is_some() || cursors.any(|it| it.partial.is_some());
        let smaller = self.step_rows.map(|rows| rows / 4).filter(|rows| is_stepping && *rows > 0);
        let smaller = smaller.filter(|_| !matches!(self.stage.work, Work::Live { .. }));
        let Self { stage, table, known, executor, .. } = *self;
        let mut update = Update { stage, table, known, executor, step: step.as_ref() };
        if full || matches!(need, Need::Follow(_) | Need::Recompute(_)) {
            history::check_reach(self.stage, self.known, self.executor).await?;
        }
        let reason = match need {
            _ if full && self.stage.plan().is_some() => "on request".to_owned(),
            Need::NewerInputs => return Ok(None),
            Need::Nothing => return Ok(Some(Ran::unchanged(self.table, None))),
            Need::Recompute(reason) => reason,
            Need::Follow(changed) => match self.follow(&update, changed).await {
                Ok(edit) => return self.commit(edit, update.step, None, definitions_version).await,
                // A recompute would not end in time, and fewer rows may fit in memory.
                Err(error) if error.kind() == ErrorKind::Invalid && smaller.is_some() => {
                    return Ok(Some(Ran::unchanged(self.table, smaller)));
                }
                // Joined with rows that they never met, changes can fail where the query does not.
                Err(error)
                    if matches!(error.kind(), ErrorKind::HistoryLost | ErrorKind::Invalid) =>
                {
                    update.step = None;
                    error.to_string()
                }
                Err(error) => return Err(error),
            },
        };
        self.commit(update.recompute().await?, update.step, Some(reason), definitions_version).await
    }

    /// A table that has rows is never replaced by a part of them.
    async fn step(&self, need: &Need) -> Result<Option<Step>> {
        let Some(rows) = self.step_rows else { return Ok(None) };
        let since = match need {
            Need::Follow(changed) => changed.first().map(|(_, _, cursor)| cursor),
            Need::Recompute(_) if LastRefresh::of(self.table)?.is_none() => None,
            _ => return Ok(None),
        };
        Step::next(self.stage, self.known, since, rows).await
    }

    async fn follow(
        &self,
        update: &Update<'_>,
        changed: Vec<(TableRef, Table, Cursor)>,
    ) -> Result<Edit> {
        match (&self.stage.work, changed.as_slice(), update.step) {
            (Work::History(versions), [(_, _, cursor)], _) => {
                return history::extend(update.lookup(), &versions.rows, cursor).await;
            }
            (Work::Live { rows, .. }, [(_, _, cursor)], _) => {
                return update.follow_live(&rows.live, cursor).await;
            }
            (_, [(name, ..)], Some(step)) => {
                let changes = Changes { added: Some(step.new.clone()), removed: None, old: None };
                return update.follow(&[(name.clone(), changes)].into()).await;
            }
            _ => {}
        }
        let (mut all, joined) = (BTreeMap::new(), self.stage.plan().map(inputs::joined));
        for (name, table, cursor) in changed {
            let with_old = joined.as_ref().is_some_and(|joined| joined.contains(&name));
            all.insert(name.clone(), changes::since(&name, &table, &cursor, with_old).await?);
        }
        update.follow(&all).await
    }

    async fn commit(
        &self,
        edit: Edit,
        step: Option<&Step>,
        reason: Option<String>,
        definitions_version: u64,
    ) -> Result<Option<Ran>> {
        let (before, read) = (self.table.position(), inputs_of(self.stage, self.known));
        let end_in = |input: &Table| match (&self.stage.work, step) {
            (_, Some(step)) => step.end.clone(),
            (Work::Live { rows, .. }, _) => rows.live.end().clone(),
            _ => input.cursor(),
        };
        let read = Vec::from_iter(read.into_iter().map(|(name, it)| (name, end_in(&it), it)));
        let state = LastRefresh {
            number: LastRefresh::of(self.table)?.map_or(0, |last| last.number) + 1,
            fingerprint: self.stage.fingerprint(self.known, self.table),
            definitions_version,
            epoch: before.epoch,
            at_ms: self.table.env().now_ms(),
            input_sequence: (read.iter().find(|(_, end, _)| end.partial.is_some()))
                .map(|(.., input)| input.cursor().sequence),
        };
        let state = state.to_json()?;
        let advance = |position: &mut Position| {
            let is_unmoved = position.epoch == before.epoch
                && position.state.get(STATE_KEY) == before.state.get(STATE_KEY);
            position.inputs =
                read.iter().map(|(name, end, _)| (name.to_string(), end.clone())).collect();
            position.state.insert(STATE_KEY.to_owned(), state.clone());
            is_unmoved
        };
        let Rewriting::Committed(table) = self.table.rewrite(&edit.rewrite, advance).await? else {
            return Ok(None);
        };
        self.hold(&read).await;
        let outcome = if reason.is_some() { Outcome::Full } else { Outcome::Incremental };
        Ok(Some(Ran {
            table,
            outcome,
            reason,
            added: edit.added,
            removed: edit.removed,
            next_step_rows: step.and(self.step_rows),
        }))
    }

    /// Asks expiry and retention to keep what the next refresh starts from. If it is lost all the
    /// same, that refresh recomputes.
    async fn hold(&self, read: &[(TableRef, Cursor, Table)]) {
        if matches!(self.stage.work, Work::Recompute { .. }) {
            return;
        }
        let reader = reader_name(&self.stage.target);
        for (name, end, input) in read.iter().filter(|(.., it)| it.kind() != TableKind::Append) {
            if let Err(error) = input.hold(&reader, end).await {
                tracing::warn!(table = %name, %error, "cannot hold the history that a view needs");
            }
        }
    }
}

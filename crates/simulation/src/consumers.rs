//! Named consumers, and what each has been told.
//!
//! Delivery is at least once: a step comes again only if the consumer's place may not have been
//! stored. So each step must lead, from a state that may be the stored one, to the table's own.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use frazil_base::ErrorKind;
use frazil_lake::{Cursor, Lake};
use frazil_streams::{Consumer, Op, Start, reset_consumer};
use futures::TryStreamExt;
use tracing::debug;

use crate::entry::{Kind, Row};
use crate::plan::{Plan, sink};
use crate::rows::rows_in;
use crate::world::World;

/// The rows that a consumer has, or `None` before its first step.
type State = Option<BTreeSet<Row>>;

pub struct Subscriber {
    /// Reads the keyed table by snapshot difference, or else the log by position.
    retracts: bool,
    stored: State,
    /// Their writes reported no success, so any of them may be stored, now or later.
    doubtful: Vec<State>,
}

impl Subscriber {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let kinds = [(plan.has_consumers, false), (plan.has_consumers && plan.is_keyed, true)];
        let wanted = kinds.into_iter().filter(|(is_wanted, _)| *is_wanted);
        wanted.map(|(_, retracts)| Self { retracts, stored: None, doubtful: Vec::new() }).collect()
    }

    fn name(&self) -> &'static str {
        if self.retracts { "by difference" } else { "by position" }
    }

    pub async fn consume(&mut self, world: &World, lake: &Lake) -> Result<()> {
        let Err(error) = self.take_step(world, lake).await else { return Ok(()) };
        let plan = &world.plan;
        let may_lose_history =
            self.retracts || plan.has_retention || world.topic.borrow().rollbacks > 0;
        match error.downcast_ref().map(frazil_base::Error::kind) {
            Some(ErrorKind::HistoryLost) if may_lose_history => {
                debug!("a consumer was told that its history is lost");
                let (table, name) = (sink(), self.name());
                self.store(None, reset_consumer(lake, &table, name, Start::Earliest)).await?;
                if world.is_calm.get() { self.take_step(world, lake).await } else { Ok(()) }
            }
            // A write from an earlier run arrived late, and moved its place.
            Some(ErrorKind::NeedsRepair) if !self.doubtful.is_empty() && !world.is_calm.get() => {
                Ok(())
            }
            _ => Err(error),
        }
    }

    async fn take_step(&mut self, world: &World, lake: &Lake) -> Result<()> {
        // Opening a new consumer stores its place.
        let doubts = self.doubtful.len();
        self.doubtful.extend(self.stored.is_none().then_some(None));
        let mut consumer =
            Consumer::open(lake, &sink(), self.name(), Start::Earliest, self.retracts).await?;
        self.doubtful.truncate(doubts);
        let step = consumer.step().await?;
        let batches: Vec<_> = step.changes.try_collect().await?;
        let ops = batches.iter().map(Op::of_each).collect::<Result<Vec<_>, _>>()?.concat();
        let rows = rows_in(&batches, &world.topic.borrow())?;
        let changes: Vec<_> = ops.into_iter().zip(rows).collect();
        let table = world.audited().await?.rows_at(step.end.snapshot)?;

        let follow = |state: &State| match self.retracts {
            true => follow_difference(state, &changes, &table),
            false => follow_log(world, state, &changes, &table, &step.end),
        };
        let again = |error| self.doubtful.iter().find_map(|state| follow(state).ok()).ok_or(error);
        let state = follow(&self.stored).or_else(again);
        let state = state.with_context(|| format!("consumer {}: {changes:?}", self.name()))?;
        if self.stored.is_some() && !changes.is_empty() {
            debug!("a consumer went on {}", self.name());
        }
        self.store(Some(state), consumer.advance(step.end)).await
    }

    async fn store(
        &mut self,
        state: State,
        write: impl Future<Output = frazil_base::Result<()>>,
    ) -> Result<()> {
        self.doubtful.push(state);
        write.await?;
        self.stored = self.doubtful.pop().flatten();
        Ok(())
    }
}

fn follow_difference(state: &State, changes: &[(Op, Row)], table: &[Row]) -> Result<BTreeSet<Row>> {
    let mut rows = state.clone().unwrap_or_default();
    for (op, row) in changes {
        let fits = match op {
            Op::Delete | Op::UpdateBefore => rows.remove(row),
            _ => rows.insert(row.clone()),
        };
        ensure!(fits, "{op:?} of {row:?} does not fit what came before");
    }
    ensure!(rows.iter().eq(table), "its changes give {rows:?}, and the table has {table:?}");
    Ok(rows)
}

fn follow_log(
    world: &World,
    state: &State,
    changes: &[(Op, Row)],
    table: &[Row],
    end: &Cursor,
) -> Result<BTreeSet<Row>> {
    let (mut rows, topic) = (state.clone().unwrap_or_default(), world.topic.borrow());
    for (_, row) in changes {
        ensure!(table.contains(row), "{row:?} is not in the table");
        // A letter that is replayed again after a rollback is a new row.
        let may_repeat = topic.rollbacks > 0 && topic.entries[row.serial].kind == Kind::Mendable;
        ensure!(rows.insert(row.clone()) || may_repeat, "{row:?} came twice");
    }
    // Only a new consumer may begin past what retention has reached.
    let may_skip = state.is_none() && world.plan.has_retention;
    for entry in &topic.entries {
        let is_due = match entry.kind {
            Kind::Write | Kind::Delete | Kind::Truncate => entry.is_below(&end.offsets),
            // A second rollback can restore a replay that was numbered before one already read.
            _ => table.contains(&entry.row) && topic.rollbacks < 2,
        };
        ensure!(!is_due || !rows.insert(entry.row.clone()) || may_skip, "it missed {entry:?}");
    }
    Ok(rows)
}

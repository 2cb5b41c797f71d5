//! The one loop that takes a source's batches to committed rows. It alone knows pending commits,
//! deadlines, dead letters and restarts.

mod account;
mod admission;
mod amendment;
mod branching;
mod partitions;
mod pending;
mod versions;

use std::borrow::Cow;
use std::sync::Arc;

use frazil_base::{Deadline, Error, Result};
use frazil_formats::files::Conventions;
use frazil_lake::{Position, SourceId, Table};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

pub(crate) use self::admission::TopicPartition;
pub use self::amendment::AmendmentRows;
#[cfg(test)]
pub(crate) use self::partitions::ROWS_AN_INSTANT;
use self::pending::PendingCommit;
pub(crate) use self::versions::Versions;
use crate::route::Route;
use crate::source::{Source, Then};
use crate::summary::Summary;

const TABLES_AT_ONCE: usize = 8;

/// How often a run begins again because other writers moved the position first.
const MOST_RESTARTS: u32 = 30;

pub type OnCommit = Arc<dyn Fn(&Summary) + Send + Sync>;

/// The bounds of a run.
#[derive(Clone, Default)]
pub struct Pull {
    /// After this, the run takes no more records and commits what it has.
    pub deadline: Deadline,
    /// The same once this is cancelled.
    pub stop: CancellationToken,
    /// This run's index, and the number of runs that share the partitions, or a pattern's topics.
    pub shard: Option<(u32, u32)>,
    /// Hears what each commit added.
    pub progress: Option<OnCommit>,
    /// For the CSV files that it loads.
    pub csv: Conventions,
}

impl Pull {
    pub(crate) fn must_end(&self) -> bool {
        self.deadline.has_passed() || self.stop.is_cancelled()
    }

    pub(crate) fn has_share(&self, number: u32) -> bool {
        self.shard.is_none_or(|(index, count)| number % count.max(1) == index)
    }
}

pub(crate) struct Driver {
    routes: Vec<Arc<Route>>,
    /// For each route, the newest version seen.
    tables: Vec<Option<Table>>,
    /// For a preview: the most records to take.
    preview_limit: Option<u64>,
}

impl Driver {
    pub(crate) async fn open(routes: Vec<Arc<Route>>, preview_limit: Option<u64>) -> Result<Self> {
        let loads = Vec::from_iter(routes.iter().map(|route| route.table()));
        let tables = stream::iter(loads).buffered(TABLES_AT_ONCE).try_collect().await?;
        Ok(Self { routes, tables, preview_limit })
    }

    /// For each route, the newest version seen.
    pub(crate) fn tables(&self) -> &[Option<Table>] {
        &self.tables
    }

    /// The position of the one table, or what each of several has of its own source.
    pub(crate) fn position(&self, ids: &[SourceId]) -> Cow<'_, Position> {
        if let [Some(table)] = &self.tables[..] {
            return Cow::Borrowed(table.position());
        }
        let mut joint = Position::default();
        for (id, table) in ids.iter().zip(&self.tables) {
            let (Some(own), name) = (table.as_ref().map(Table::position), id.to_string()) else {
                continue;
            };
            joint.sources.extend(own.sources.get(&name).map(|it| (name.clone(), it.clone())));
            joint
                .rolled_back_from
                .extend(own.rolled_back_from.get(&name).map(|it| (name, it.clone())));
        }
        Cow::Owned(joint)
    }

    /// Reads the source to its end, or as far as `pull` allows. A deadline never stops the first poll.
    pub(crate) async fn run(&mut self, source: &mut dyn Source, pull: &Pull) -> Result<Summary> {
        let (mut summary, mut restarts, mut then) = (Summary::default(), 0, Then::Seek);
        loop {
            if self.give_way(pull).await? {
                then = Then::Seek;
            }
            let tables = self.routes.iter().zip(&self.tables);
            let pending = tables.map(|(route, table)| PendingCommit::new(route, table.clone()));
            let mut pending = pending.collect::<Result<Vec<_>>>()?;
            if then == Then::Seek {
                let position = self.position(&source.ids());
                let Some(sought) = pull.stop.run_until_cancelled(source.seek(&position)).await
                else {
                    return Ok(summary);
                };
                sought?;
            }
            let room = self.preview_limit.map(|limit| limit.saturating_sub(summary.records));
            then = fill(&mut pending, source, pull, room).await?;
            let is_whole = self.commit(pending, pull, &mut summary).await?;
            if !is_whole {
                (restarts, then) = (restarts + 1, Then::Seek);
                self.allow_restart(restarts).await?;
                continue;
            }
            let is_last = then == Then::End || pull.must_end();
            if self.preview_limit.is_none() {
                let position = self.position(&source.ids());
                source.acknowledge(&position, is_last).await?;
            }
            if is_last {
                return Ok(summary);
            }
        }
    }

    /// Returns whether a position may have moved.
    async fn give_way(&mut self, pull: &Pull) -> Result<bool> {
        let mut has_moved = false;
        for (route, table) in self.routes.iter().zip(&mut self.tables) {
            let Some(table) = table else { continue };
            if self.preview_limit.is_none() {
                has_moved |= route.give_way(table, pull).await?;
            }
            if let Some(newer) = route.with_own_rules(table).await? {
                (*table, has_moved) = (newer, true);
            }
        }
        Ok(has_moved)
    }

    /// Returns whether no commit was stale.
    async fn commit(
        &mut self,
        pending: Vec<PendingCommit>,
        pull: &Pull,
        summary: &mut Summary,
    ) -> Result<bool> {
        let commits = Vec::from_iter(pending.into_iter().map(PendingCommit::commit));
        let outcomes: Vec<_> = stream::iter(commits).buffered(TABLES_AT_ONCE).collect().await;
        for committed in outcomes.iter().flatten().filter_map(|(committed, _)| committed.as_ref()) {
            *summary += committed;
            if let Some(progress) = pull.progress.as_ref().filter(|_| committed.commits > 0) {
                progress(committed);
            }
        }
        let (committed, tables): (Vec<Option<Summary>>, _) =
            outcomes.into_iter().collect::<Result<_>>()?;
        self.tables = tables;
        for (route, committed) in self.routes.iter().zip(&committed) {
            route.report.lock().has_committed |=
                committed.as_ref().is_some_and(|it| it.commits > 0);
        }
        Ok(committed.iter().all(Option::is_some))
    }

    async fn allow_restart(&self, restarts: u32) -> Result<()> {
        let route = &self.routes[0];
        if restarts > MOST_RESTARTS {
            return Err(Error::unavailable(format_args!(
                "pipeline {}: other runs keep committing the same partitions first. Nothing is \
                 lost: the next run goes on from the table's position.",
                route.name()
            )));
        } else if restarts > 1 {
            route.env().back_off(restarts / 2).await;
        }
        Ok(())
    }
}

/// Polls until it is time to commit. A preview takes `room` more records, and may stop anywhere.
async fn fill(
    pending: &mut [PendingCommit],
    source: &mut dyn Source,
    pull: &Pull,
    mut room: Option<u64>,
) -> Result<Then> {
    let ids = source.ids();
    let table_of = |id: &SourceId| {
        let found = ids.iter().position(|own| own.input == id.input);
        found.ok_or_else(|| Error::internal(format_args!("no table takes the records of {id}")))
    };
    let then = loop {
        let (batches, then) = source.poll().await?;
        for batch in batches {
            pending[table_of(&batch.origin.source)?].add(batch, pull, &mut room).await?;
        }
        match then {
            _ if room == Some(0) => break Then::End,
            Then::More => {}
            Then::MayCommit if !pull.must_end() && !pending.iter().any(PendingCommit::is_due) => {}
            then => break then,
        }
    };
    for (id, step) in source.checkpoint().await? {
        pending[table_of(&id)?].make_move(&id, step).await?;
    }
    Ok(then)
}

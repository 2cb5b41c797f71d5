//! The product's own steps, each run by a process that may fail, stall or die.

use anyhow::{Context, Result, bail};
use frazil_base::{Deadline, Error, ErrorKind};
use frazil_definitions::Definitions;
use frazil_ingest::Ingestor;
use frazil_lake::Lake;
use frazil_lake::catalog::TableName;
use frazil_refresh::{Outcome, Refresher};
use tracing::debug;

use crate::cloud::Process;
use crate::plan::{MAX_SKEW_MS, PIPELINE, view};
use crate::world::World;

#[derive(Clone, Debug)]
pub enum Job {
    Ingest { takes_all: bool },
    Replay,
    Compact { table: TableName, force: bool },
    Refresh,
    Consume(usize),
}

pub struct Worker {
    process: Process,
    lake: Lake,
    ingestor: Option<Ingestor>,
}

impl Worker {
    /// A warm process, or now and then a cold one.
    pub fn hire(world: &World) -> Self {
        let (mut idle, dice) = (world.idle.borrow_mut(), world.dice());
        if !idle.is_empty() && !dice.one_in(10) {
            let index = dice.index(idle.len());
            return idle.swap_remove(index);
        }
        let skew_ms = i64::from(world.plan.has_skew) * dice.between(-MAX_SKEW_MS..=MAX_SKEW_MS);
        let (process, lake) = Process::start(&world.cloud, world.plan.catalog, skew_ms);
        Self { process, lake, ingestor: None }
    }

    pub fn stalling_at_its_commit(self) -> Self {
        self.process.set_stalls_at_commit(true);
        self
    }

    /// Fails on a violation, and on an error that no fault explains.
    pub async fn run(mut self, world: &World, job: Job) -> Result<()> {
        let process = self.process.clone();
        let Some(outcome) = process.run(Box::pin(self.perform(world, &job))).await else {
            return Ok(());
        };
        process.set_stalls_at_commit(false);
        world.idle.borrow_mut().push(self);
        tracing::trace!(?job, ?outcome);
        match outcome {
            Err(error) if error.downcast_ref().is_some_and(|error| is_excused(world, error)) => {
                Ok(())
            }
            outcome => outcome.with_context(|| format!("{job:?}")),
        }
    }

    async fn perform(&mut self, world: &World, job: &Job) -> Result<()> {
        match job {
            Job::Ingest { takes_all } => self.ingest(world, *takes_all).await,
            Job::Replay => {
                let mended = world.mended_definitions()?;
                if self.ingestor(&mended).await?.replay().await?.rows > 0 {
                    debug!("dead letters became rows");
                }
                Ok(())
            }
            Job::Compact { table, force } => self.compact(world, table, *force).await,
            Job::Refresh => self.refresh(world).await,
            Job::Consume(index) => match world.subscribers[*index].try_lock() {
                Ok(mut subscriber) => subscriber.consume(world, &self.lake).await,
                // One process for each name: its last one is still at work.
                Err(_) => Ok(()),
            },
        }
    }

    async fn ingestor(&mut self, definitions: &Definitions) -> Result<&Ingestor> {
        let ingestor = match self.ingestor.take().filter(|it| it.is_current(definitions)) {
            Some(warm) => warm,
            None => Ingestor::open(&self.lake, definitions, PIPELINE).await?,
        };
        Ok(self.ingestor.insert(ingestor))
    }

    async fn ingest(&mut self, world: &World, takes_all: bool) -> Result<()> {
        let ingestor = self.ingestor(&world.definitions()).await?;
        let delivery = world.topic.borrow().deliver(&world.plan, world.dice(), takes_all);
        match ingestor.push(delivery.runs.clone()).await {
            Ok(summary) => {
                if summary.already_covered > 0 && summary.records > 0 {
                    debug!("a batch was trimmed");
                }
                if summary.commits > 0 && summary.rows == 0 {
                    debug!("a batch with no rows moved the position");
                }
                world.topic.borrow_mut().acknowledge(&delivery);
                world.audited().await.map(drop)
            }
            Err(error) if error.kind() == ErrorKind::NeedsRepair => repair(world, &error).await,
            Err(error) => Err(error.into()),
        }
    }

    async fn compact(&self, world: &World, table: &TableName, force: bool) -> Result<()> {
        let deadline = match !world.is_calm.get() && world.dice().one_in(8) {
            true => Deadline::after(world.dice().millis(100..=1_500)),
            false => Deadline::NEVER,
        };
        let options = frazil_compact::Options { force, deadline, ..Default::default() };
        for report in frazil_compact::compact(&self.lake, table, &options).await?.tables {
            let done = [
                (report.rows_removed, "a merge removed rows"),
                (report.rewritten_files, "files were packed"),
                (report.rows_past_retention, "retention dropped rows"),
                (report.deleted_files, "cleanup deleted files"),
            ];
            done.iter().filter(|(count, _)| *count > 0).for_each(|(_, what)| debug!("{what}"));
        }
        Ok(())
    }

    async fn refresh(&self, world: &World) -> Result<()> {
        let refresher = Refresher::new(self.lake.clone(), world.definitions());
        match refresher.refresh(&view(), &Default::default()).await?.outcome {
            Outcome::Incremental => debug!("a view followed its input"),
            Outcome::Full => debug!("a view was recomputed"),
            Outcome::Unchanged => {}
        }
        Ok(())
    }
}

/// Whether a fault can have caused the error. A process that was suspended for days may find
/// that the files or the rows that it meant to read are gone.
fn is_excused(world: &World, error: &Error) -> bool {
    !world.is_calm.get()
        && match error.kind() {
            ErrorKind::Unavailable | ErrorKind::NotFound => true,
            ErrorKind::HistoryLost => {
                world.plan.has_retention || world.topic.borrow().rollbacks > 0
            }
            _ => false,
        }
}

/// Does what the error tells the operator to do, if it is right about the cause.
async fn repair(world: &World, error: &Error) -> Result<()> {
    let (generation, rollbacks) = (world.topic.borrow().generation, world.topic.borrow().rollbacks);
    if error.to_string().contains("recreated") && generation > 0 {
        debug!("a recreated topic stopped a run");
        world.reset_source()
    } else if error.to_string().contains("rolled back to offset") && rollbacks > 0 {
        debug!("a gap after a rollback stopped a run");
        rewind_trigger(world).await
    } else {
        bail!("a false alarm: {error}")
    }
}

pub async fn rewind_trigger(world: &World) -> Result<()> {
    let log = world.cloud.direct.existing_table(&world.plan.log()).await?;
    world.topic.borrow_mut().rewind(&log.position().offsets());
    Ok(())
}

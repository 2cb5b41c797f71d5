//! The product's own steps, each run by a process that may fail, stall or die.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use frazil_base::{Deadline, Error, ErrorKind};
use frazil_definitions::Definitions;
use frazil_ingest::{Ingestor, Pull};
use frazil_lake::Lake;
use frazil_lake::catalog::TableName;
use frazil_refresh::{Outcome, Refresher};
use tokio::sync::Mutex;
use tracing::debug;

use crate::cloud::Process;
use crate::consumers::Subscriber;
use crate::model::EXPORTS;
use crate::plan::{CHAIN, Intake, MAX_SKEW_MS, PIPELINE, view};
use crate::spread::{Invocations, MEMORY_FOR_A_FEW_CHANGES};
use crate::world::World;

#[derive(Clone, Debug)]
pub enum Job {
    Ingest { takes_all: bool },
    Chain,
    Replay,
    Compact { table: TableName, force: bool },
    Refresh,
    Consume(usize),
}

/// A world, and the processes that work in it.
pub struct Fleet {
    pub world: Rc<World>,
    pub subscribers: Vec<Mutex<Subscriber>>,
    /// Processes that finished a job, and keep their caches for the next.
    idle: RefCell<Vec<Worker>>,
}

impl Deref for Fleet {
    type Target = Rc<World>;

    fn deref(&self) -> &Rc<World> {
        &self.world
    }
}

impl Fleet {
    pub fn new(world: Rc<World>) -> Rc<Self> {
        let subscribers = Subscriber::all(&world.plan).into_iter().map(Mutex::new).collect();
        Rc::new(Self { world, subscribers, idle: RefCell::default() })
    }

    /// A warm process, or now and then a cold one.
    pub fn hire(&self) -> Worker {
        let (mut idle, dice) = (self.idle.borrow_mut(), self.dice());
        if !idle.is_empty() && !dice.one_in(10) {
            let index = dice.index(idle.len());
            return idle.swap_remove(index);
        }
        let skew_ms = i64::from(self.plan.has_skew) * dice.between(-MAX_SKEW_MS..=MAX_SKEW_MS);
        let (process, lake) = Process::start(&self.cloud, self.plan.catalog, skew_ms);
        Worker { process, lake, ingestor: None }
    }
}

pub struct Worker {
    process: Process,
    lake: Lake,
    ingestor: Option<Ingestor>,
}

impl Worker {
    pub fn stalling_at_its_commit(self) -> Self {
        self.process.set_stalls_at_commit(true);
        self
    }

    /// Fails on a violation, and on an error that no fault explains.
    pub async fn run(mut self, world: &Fleet, job: Job) -> Result<()> {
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

    async fn perform(&mut self, world: &Fleet, job: &Job) -> Result<()> {
        match job {
            Job::Ingest { takes_all } => self.ingest(world, *takes_all).await,
            Job::Chain => {
                let chain = Ingestor::open(&self.lake, &world.definitions(), CHAIN).await?;
                if chain.pull(&Pull::default()).await?.commits > 0 {
                    debug!("a chained pipeline committed");
                }
                Ok(())
            }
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
            None => (Ingestor::open(&self.lake, definitions, PIPELINE).await?)
                .with_broker(Arc::new(self.process.clone())),
        };
        Ok(self.ingestor.insert(ingestor))
    }

    async fn ingest(&mut self, world: &World, takes_all: bool) -> Result<()> {
        let is_outdated = world.awaits_reset();
        let ingestor = self.ingestor(&world.definitions()).await?;
        let (plan, dice) = (&world.plan, world.dice());
        let is_pushed = match plan.intake {
            Intake::Mixed => dice.one_in(2),
            intake => intake == Intake::Pushed,
        };
        // A run that fetches its own input promises all that there is, unless its time runs out.
        let delivery = world.topic.borrow().deliver(plan, dice, takes_all || !is_pushed);
        let is_hurried = !is_pushed && !takes_all && dice.one_in(2);
        let deadline =
            if is_hurried { Deadline::after(dice.millis(50..=500)) } else { Deadline::NEVER };
        let pull = Pull { deadline, ..Pull::default() };
        let (outcome, branch) = match plan.intake {
            _ if is_pushed => (ingestor.push(delivery.runs.clone()).await, "a batch was trimmed"),
            Intake::File => {
                (ingestor.load_file(&world.file, &pull).await, "a file was loaded from its middle")
            }
            Intake::Backfill => (
                ingestor.backfill(&[EXPORTS.to_owned()], &pull).await,
                "a backfill passed files that it had",
            ),
            _ => (ingestor.pull(&pull).await, "a pull committed"),
        };
        match outcome {
            Ok(summary) => {
                let is_pulled = !is_pushed && plan.intake.has_topic();
                if summary.records > 0 && (summary.already_covered > 0 || is_pulled) {
                    debug!("{branch}");
                }
                if summary.commits > 0 && summary.rows == 0 {
                    debug!("a batch with no rows moved the position");
                }
                // A recreated topic that ends just at the position shows with its next record.
                let saw_nothing = is_pulled && is_outdated && summary.records == 0;
                if deadline.has_passed() {
                    debug!("a deadline cut a run short");
                } else if !saw_nothing {
                    world.topic.borrow_mut().acknowledge(&delivery);
                }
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
        let mut options = frazil_compact::Options { force, deadline, ..Default::default() };
        if world.plan.has_spread_merges {
            let invocations =
                Invocations { cloud: world.cloud.clone(), catalog: world.plan.catalog };
            options.runner = Some(Arc::new(invocations));
            options.memory_bytes = MEMORY_FOR_A_FEW_CHANGES;
        }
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

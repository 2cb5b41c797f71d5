//! One history: transactions, DDL and crashes beside runs under faults, and then calm.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use frazil_base::{Deadline, Error, ErrorKind};
use frazil_definitions::{Definitions, Reset, Start};
use frazil_ingest::{Ingestor, Pull};
use frazil_lake::Lake;
use frazil_lake::catalog::TableName;
use tokio::task::coop;
use tokio::time::sleep;
use tracing::{debug, trace};

use super::audit::{self, Audit};
use crate::cloud::{CatalogStyle, Cloud, Ddl, Process, TABLES, Weather};
use crate::plan::{MAX_SKEW_MS, NAMESPACE, PIPELINE};
use crate::supervisor::Supervisor;

const EPISODES: usize = 5;
/// Longer than any transaction lasts, or any request is on its way.
const LULL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Job {
    Ingest { is_hurried: bool },
    Compact(usize),
}

struct Site {
    cloud: Arc<Cloud>,
    catalog: CatalogStyle,
    has_skew: bool,
    loses_slots: bool,
    definitions: Definitions,
    tasks: Rc<Supervisor>,
    /// How often the slot was lost, and that count when the operator last reset the source.
    losses: Cell<u32>,
    resets: Cell<u32>,
    is_calm: Cell<bool>,
}

/// Gives a digest of every request.
pub async fn play(seed: u64) -> Result<u64> {
    let cloud = Cloud::new(seed);
    let dice = &cloud.dice;
    let script = format!(
        "CREATE TABLE db WITH (connector = 'postgres-cdc', url = 'postgres://app@127.0.0.1:9/shop',
           tables = '*', chunk_rows = '{}');
         CREATE STREAMING PIPELINE {PIPELINE} WITH (checkpoint_interval = '{} ms')
         AS INSERT INTO {NAMESPACE}.\"{{table}}\" SELECT * FROM db;",
        dice.pick(&[1, 3, 100]),
        dice.pick(&[100, 1_000, 60_000]),
    );
    let mut definitions = Definitions::from_script(&script).map_err(|it| anyhow!("{it}"))?;
    definitions.store(&cloud.direct).await?;
    *cloud.weather.lock() = Weather::draw(dice);
    let (tasks, losses, resets, is_calm) = Default::default();
    let site = Rc::new(Site {
        cloud: cloud.clone(),
        catalog: dice.pick(&[CatalogStyle::Pointer, CatalogStyle::Rest]),
        has_skew: dice.one_in(2),
        loses_slots: dice.one_in(3),
        definitions,
        tasks,
        losses,
        resets,
        is_calm,
    });
    let script = async {
        (0..dice.between(1..=2)).for_each(|_| cloud.postgres.lock().create_table());
        (0..4).for_each(|_| site.start_transaction(Duration::ZERO, Duration::ZERO));
        for _ in 0..EPISODES {
            site.episode().await;
        }
        site.drain().await.context("after the faults had stopped")
    };
    site.tasks.run(script, audit_each_change(cloud.clone())).await?;
    Ok(cloud.fingerprint())
}

async fn audit_each_change(cloud: Arc<Cloud>) -> Result<()> {
    let mut audit = Audit::default();
    loop {
        cloud.changed.notified().await;
        coop::unconstrained(audit.check_one_commit(&cloud)).await?;
    }
}

impl Site {
    async fn episode(self: &Rc<Self>) {
        let dice = &self.cloud.dice;
        let within = dice.pick(&[1_000, 3_000, 6_000]);
        for _ in 0..dice.between(3..=10) {
            let lasts = Duration::from_millis(dice.pick(&[0, 0, 0, 300, 2_000, 12_000]));
            self.start_transaction(dice.millis(0..=within), lasts);
        }
        let ingests = (0..dice.between(2..=3)).map(|_| Job::Ingest { is_hurried: dice.one_in(3) });
        let compactions = (0..dice.index(3)).map(|_| Job::Compact(dice.index(TABLES.len())));
        for job in Vec::from_iter(ingests.chain(compactions)) {
            let (site, delay) = (self.clone(), dice.millis(0..=within));
            self.tasks.start(async move {
                sleep(delay).await;
                site.perform(job).await.map(drop)
            });
        }
        for _ in 0..3 {
            sleep(dice.millis(0..=within / 2)).await;
            self.interfere();
        }
        sleep(LULL).await;
        self.interfere();
    }

    fn start_transaction(&self, delay: Duration, lasts: Duration) {
        let cloud = self.cloud.clone();
        self.tasks.start(async move {
            sleep(delay).await;
            let xid = cloud.postgres.lock().begin(&cloud.dice);
            sleep(lasts).await;
            if !cloud.dice.one_in(8) {
                cloud.postgres.lock().commit(xid, cloud.now_ms());
                // As while it waits for a synchronous standby.
                sleep(Duration::from_millis(cloud.dice.pick(&[0, 0, 0, 500, 4_000]))).await;
            }
            cloud.postgres.lock().end(xid);
            Ok(())
        });
    }

    fn interfere(&self) {
        let (dice, mut server) = (&self.cloud.dice, self.cloud.postgres.lock());
        let ddl = dice.pick(&[Ddl::Truncate, Ddl::Add, Ddl::Rename, Ddl::Rewrite, Ddl::Drop]);
        let table = dice.index(server.table_count());
        match dice.index(10) {
            0..3 => server.alter(table, ddl, self.cloud.now_ms()),
            3 => server.crash(),
            4 if self.loses_slots => {
                self.losses.set(self.losses.get() + u32::from(server.lose_slot(dice.one_in(2))));
            }
            5 | 6 if server.table_count() < TABLES.len() => server.create_table(),
            7 | 8 => self.cloud.wake_suspended(),
            _ => {}
        }
    }

    /// In a new process. Fails on an error that no fault explains, and gives the number of commits.
    async fn perform(&self, job: Job) -> Result<u64> {
        let (dice, resets) = (&self.cloud.dice, self.resets.get());
        let skew_ms = i64::from(self.has_skew) * dice.between(-MAX_SKEW_MS..=MAX_SKEW_MS);
        let (process, lake) = Process::start(&self.cloud, self.catalog, skew_ms);
        process.set_stalls_at_commit(!self.is_calm.get() && dice.one_in(12));
        let work = async {
            match job {
                Job::Ingest { is_hurried } => self.ingest(&process, &lake, is_hurried).await,
                Job::Compact(table) => compact(&lake, table).await.map(|()| 0),
            }
        };
        let outcome = process.run(Box::pin(work)).await;
        trace!(?job, ?outcome);
        let Some(Err(error)) = outcome else {
            return Ok(outcome.and_then(Result::ok).unwrap_or(0));
        };
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::NotFound if !self.is_calm.get() => {}
            ErrorKind::NeedsRepair
                if resets < self.losses.get() && error.to_string().contains("RESET SOURCE") =>
            {
                debug!("a lost slot stopped a run");
                self.resets.set(self.losses.get());
            }
            _ => bail!("{job:?}: {error}"),
        }
        Ok(0)
    }

    async fn ingest(&self, process: &Process, lake: &Lake, is_hurried: bool) -> Result<u64, Error> {
        let mut definitions = self.definitions.clone();
        let reset = Reset { generation: self.resets.get(), start: Start::Earliest, at_ms: 0 };
        for pipeline in definitions.pipelines.values_mut().filter(|_| reset.generation > 0) {
            pipeline.reset = Some(reset);
        }
        let ingestor = Ingestor::open(lake, &definitions, PIPELINE).await?;
        let deadline = match is_hurried {
            true => Deadline::after(self.cloud.dice.millis(200..=3_000)),
            false => Deadline::NEVER,
        };
        let (ingestor, pull) = (
            ingestor.with_network(Arc::new(process.clone())),
            Pull { deadline, ..Pull::default() },
        );
        Ok(ingestor.pull(&pull).await?.commits)
    }

    async fn drain(&self) -> Result<()> {
        const WHOLE: Job = Job::Ingest { is_hurried: false };
        self.cloud.end_faults();
        self.tasks.all_done().await?;
        sleep(LULL).await;
        self.is_calm.set(true);

        let resets = self.resets.get();
        self.perform(WHOLE).await?;
        if self.resets.get() > resets {
            self.perform(WHOLE).await?;
        }
        let tables = self.cloud.postgres.lock().table_count();
        for (table, name) in TABLES.into_iter().enumerate().take(tables) {
            self.perform(Job::Compact(table)).await?;
            audit::check_drained(&self.cloud, table).await.context(name)?;
        }

        let written_by_others = self.cloud.postgres.lock().advance();
        ensure!(self.perform(WHOLE).await? == 0, "a run that found nothing committed");
        let confirmed = self.cloud.postgres.lock().slot.as_ref().map(|slot| slot.confirmed);
        ensure!(confirmed > Some(written_by_others), "the slot holds the log of a quiet database");
        Ok(())
    }
}

async fn compact(lake: &Lake, table: usize) -> Result<(), Error> {
    let name = TableName::new(NAMESPACE, TABLES[table]);
    frazil_compact::compact(lake, &name, &Default::default()).await.map(drop)
}

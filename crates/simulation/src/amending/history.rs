//! One history: episodes in which runs under faults race one amendment, each followed by a check.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use frazil_amend::{Amending, Target};
use frazil_base::ErrorKind;
use frazil_definitions::{Definitions, TableRef};
use frazil_ingest::{Ingestor, Pull, prepare_tables};
use frazil_lake::Lake;
use frazil_refresh::Refresher;
use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::task::coop;
use tokio::time::sleep;
use tracing::{debug, trace};

use super::audit::{self, Copy};
use super::model::{Model, Plan, name_of};
use crate::cloud::{CatalogStyle, Cloud, Process, Weather};
use crate::plan::{PIPELINE, sink, view};
use crate::supervisor::Supervisor;

const EPISODES: usize = 3;
/// Longer than any request can be on its way.
const LULL: Duration = Duration::from_secs(60);
/// An operator tries so often under faults, and then without.
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Job {
    Ingest,
    Replay,
    Compact,
    Refresh,
    Rewind { to_ms: i64 },
    Rebuild,
    Delete(i64),
    Erase(i64),
}

struct Site {
    cloud: Arc<Cloud>,
    catalog: CatalogStyle,
    weather: Weather,
    plan: Plan,
    model: RefCell<Model>,
    copy: Mutex<Copy>,
    tasks: Rc<Supervisor>,
}

/// Gives a digest of every request.
pub async fn play(seed: u64) -> Result<u64> {
    let cloud = Cloud::new(seed);
    let (dice, (model, copy, tasks)) = (&cloud.dice, Default::default());
    let (catalog, weather, plan) = (
        dice.pick(&[CatalogStyle::Pointer, CatalogStyle::Rest]),
        Weather::draw(dice),
        Plan::draw(dice),
    );
    trace!(?plan);
    cloud.kafka.lock().partitions = vec![Vec::new(); 1 + dice.index(3)];
    let site = Rc::new(Site { cloud: cloud.clone(), catalog, weather, plan, model, copy, tasks });
    let definitions = site.deploy(true).await?;
    prepare_tables(&cloud.direct, &definitions, &definitions, PIPELINE).await?;
    let script = async {
        site.rush().await;
        site.settle().await?;
        for _ in 0..EPISODES {
            sleep(dice.pick(&[Duration::ZERO, Duration::from_hours(3)])).await;
            site.episode().await?;
        }
        Ok(())
    };
    site.tasks.run(script, site.clone().audit_each_change()).await.map(|()| cloud.fingerprint())
}

impl Site {
    async fn audit_each_change(self: Rc<Self>) -> Result<()> {
        loop {
            self.cloud.changed.notified().await;
            let model = self.model.borrow().clone();
            coop::unconstrained(audit::check_always(&self.cloud.direct, &self.plan, &model))
                .await?;
        }
    }

    async fn deploy(&self, is_right: bool) -> Result<Definitions> {
        let version = Definitions::load(&self.cloud.direct).await?.version;
        let mut definitions = Definitions { version, ..self.plan.definitions(is_right)? };
        ensure!(definitions.store(&self.cloud.direct).await?, "only the operator deploys");
        Ok(definitions)
    }

    async fn episode(self: &Rc<Self>) -> Result<()> {
        let (dice, to_ms) = (&self.cloud.dice, self.cloud.now_ms());
        let person = self.model.borrow().pick_person(dice);
        let job = dice.pick(&[
            Job::Rewind { to_ms },
            Job::Rewind { to_ms },
            Job::Rebuild,
            Job::Delete(person),
            Job::Erase(person),
        ]);
        trace!(?job, "episode");
        if let Job::Rewind { .. } | Job::Rebuild = job {
            self.deploy(false).await?;
            self.rush().await;
            sleep(dice.millis(0..=3_000)).await;
            self.deploy(true).await?;
        } else {
            self.model.borrow_mut().retired.insert(person);
        }
        let ((), amended) = futures::join!(self.rush(), self.insist_on(job));
        amended?;
        match job {
            Job::Delete(person) => drop(self.model.borrow_mut().deleted.insert(person)),
            Job::Erase(person) => drop(self.model.borrow_mut().erased.insert(person)),
            _ => {}
        }
        self.settle().await.with_context(|| format!("after {job:?}"))?;
        self.check_outcome(job).await
    }

    async fn check_outcome(self: &Rc<Self>, job: Job) -> Result<()> {
        let (lake, all) = (&self.cloud.direct, Definitions::load(&self.cloud.direct).await?);
        let name = TableRef { catalog: None, name: sink() };
        let target = async || Target::open(lake, &all, &name).await;
        match job {
            Job::Rewind { .. } => debug!("a bad deploy was rewound"),
            Job::Rebuild => debug!("a bad deploy was rebuilt"),
            Job::Delete(person) => {
                let again = Amending { dry_run: true, ..Amending::default() };
                let left =
                    frazil_amend::delete(&target().await?, &condition(person), again).await?;
                ensure!(left[0].ends_with(" 0 rows"), "after the DELETE, it {left:?}");
                debug!("rows were deleted");
            }
            Job::Erase(person) => {
                // A run that stood still may have left a file since, which no table took.
                self.perform(Job::Erase(person)).await?;
                audit::check_no_trace(lake, person).await?;
                let left =
                    frazil_amend::check_erased(lake, &all, &target().await?, &condition(person))
                        .await?
                        .found;
                ensure!(left.is_empty(), "the check finds {left:?}");
                debug!("a person was erased");
            }
            _ => {}
        }
        Ok(())
    }

    /// Records and runs, under faults.
    async fn rush(self: &Rc<Self>) {
        let dice = &self.cloud.dice;
        *self.cloud.weather.lock() = self.weather.clone();
        for _ in 0..2 {
            for _ in 0..dice.between(3..=7) {
                sleep(dice.millis(1..=5)).await;
                self.model.borrow_mut().produce(&self.plan, &self.cloud);
            }
            let others = [Job::Compact, Job::Refresh, Job::Ingest, Job::Replay]
                .into_iter()
                .filter(|_| dice.one_in(2));
            for job in [Job::Ingest].into_iter().chain(others) {
                let (site, delay) = (self.clone(), dice.millis(0..=1_500));
                self.tasks.start(async move {
                    sleep(delay).await;
                    site.attempt(job).await.map(drop)
                });
            }
            sleep(dice.millis(200..=4_000)).await;
            let site = self.clone();
            self.tasks.start(async move {
                coop::unconstrained(site.copy.lock().await.follow(&site.cloud.direct, &site.plan))
                    .await
            });
        }
    }

    /// One operator or two, until one is told that it is done.
    async fn insist_on(self: &Rc<Self>, job: Job) -> Result<()> {
        let dice = &self.cloud.dice;
        for _ in 0..TRIES {
            sleep(dice.millis(1..=2_000)).await;
            let attempts =
                join_all((0..1 + usize::from(dice.one_in(4))).map(|_| self.attempt(job)));
            if self
                .waking_suspended(attempts)
                .await
                .into_iter()
                .collect::<Result<Vec<_>>>()?
                .contains(&true)
            {
                return Ok(());
            }
            debug!("an amendment was repeated after a fault");
        }
        self.calm_down().await?;
        self.perform(job).await
    }

    async fn waking_suspended<T>(&self, work: impl Future<Output = T>) -> T {
        let wake = async {
            loop {
                sleep(LULL).await;
                self.cloud.wake_suspended();
            }
        };
        tokio::select! { biased; outcome = work => outcome, never = wake => never }
    }

    async fn calm_down(&self) -> Result<()> {
        sleep(LULL).await;
        *self.cloud.weather.lock() = Weather::default();
        self.waking_suspended(self.tasks.all_done()).await?;
        sleep(LULL).await;
        Ok(())
    }

    async fn settle(self: &Rc<Self>) -> Result<()> {
        self.calm_down().await?;
        for job in [Job::Ingest, Job::Compact, Job::Refresh] {
            self.perform(job).await?;
        }
        let mut copy = self.copy.lock().await;
        let (lake, model) = (&self.cloud.direct, self.model.borrow().clone());
        copy.follow(lake, &self.plan).await?;
        audit::check_settled(lake, &self.plan, &model, &copy).await?;
        let letters = Ingestor::open(lake, &Definitions::load(lake).await?, PIPELINE)
            .await?
            .dead_letters(usize::MAX)
            .await?;
        audit::check_letters(
            &model,
            letters
                .iter()
                .filter(|it| it.value.is_some())
                .map(|it| (it.partition, it.offset))
                .collect(),
        )
    }

    /// Whether it ended well. An error that no fault explains is a violation.
    async fn attempt(&self, job: Job) -> Result<bool> {
        match self.in_new_process(job).await {
            None => Ok(false),
            Some(Ok(())) => Ok(true),
            // A run finds files gone after an erasure, and a rebuild its shadow after another rebuild.
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NotFound) =>
            {
                Ok(false)
            }
            Some(Err(error)) => bail!("{job:?}: {error}"),
        }
    }

    async fn perform(&self, job: Job) -> Result<()> {
        self.in_new_process(job)
            .await
            .context("it died with no fault")?
            .with_context(|| format!("{job:?} in calm"))
    }

    async fn in_new_process(&self, job: Job) -> Option<frazil_base::Result<()>> {
        let (process, lake) = Process::start(&self.cloud, self.catalog, 0);
        let outcome =
            process.run(Box::pin(run(&process, &lake, job, self.cloud.dice.one_in(2)))).await;
        trace!(?job, ?outcome);
        outcome
    }
}

fn condition(person: i64) -> String {
    format!("name = '{}'", name_of(person))
}

async fn run(process: &Process, lake: &Lake, job: Job, force: bool) -> frazil_base::Result<()> {
    let (all, options) = (Definitions::load(lake).await?, Amending::default());
    let ingestor =
        Ingestor::open(lake, &all, PIPELINE).await?.with_broker(Arc::new(process.clone()));
    let target = async || Target::open(lake, &all, &TableRef { catalog: None, name: sink() }).await;
    match job {
        Job::Ingest => ingestor.pull(&Pull::default()).await.map(drop),
        Job::Replay => ingestor.replay().await.map(drop),
        Job::Compact => frazil_compact::compact(
            lake,
            &sink(),
            &frazil_compact::Options { force, ..Default::default() },
        )
        .await
        .map(drop),
        Job::Refresh => Refresher::new(lake.clone(), all.clone().into())
            .refresh(&view(), &Default::default())
            .await
            .map(drop),
        Job::Rewind { to_ms } => {
            frazil_amend::rewind(&ingestor, to_ms, None, options).await.map(drop)
        }
        Job::Rebuild => frazil_amend::rebuild(lake, &all, &ingestor, None, options).await.map(drop),
        Job::Delete(person) => {
            frazil_amend::delete(&target().await?, &condition(person), options).await.map(drop)
        }
        Job::Erase(person) => {
            frazil_amend::erase(lake, &all, &target().await?, &condition(person), true, options)
                .await
                .map(drop)
        }
    }
}

//! One run over a database's slot, into all of its tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_definitions::{Job, RunReport};
use frazil_postgres::{Capture, Key, Ledger, QualifiedName, Scan, Settings};

use crate::driver::{Driver, Pull};
use crate::ingestor::{Ingestor, Reads};
use crate::route::Route;
use crate::sources::{DatabaseSource, DatabaseTable, SampleSource};
use crate::summary::Summary;

/// How often a run begins again because a commit was stale.
const MOST_RESTARTS: u32 = 10;
/// However near the deadline is, a run may take this long to get its slot.
const LEAST_TO_OPEN: Duration = Duration::from_secs(10);

/// The rows to read again in each table. `None` is all.
pub(crate) type Repairs = BTreeMap<String, Option<Vec<Key>>>;

impl Ingestor {
    pub(crate) async fn pull_database(&self, repairs: &Repairs, pull: &Pull) -> Result<Summary> {
        let mut notes = BTreeMap::new();
        let outcome = match self.preview_limit {
            Some(limit) => self.sample_database(limit as usize, pull).await,
            None => self.capture(repairs, pull, &mut notes).await,
        };
        let job = Job::Ingest(self.spec().pipeline.name.clone());
        if let Err(error) =
            RunReport::record(self.lake(), &job, outcome.as_ref().err(), notes).await
        {
            tracing::warn!(%error, "cannot store the run's report");
        }
        outcome
    }

    /// Reads again each table that has dead letters, since its rows may have changed since.
    pub(crate) async fn replay_database(&self) -> Result<Summary> {
        let (shown, mut repairs) = (self.waiting_letters(0).await?.shown, Repairs::new());
        for table in self.progress().await?.into_iter().filter(|table| table.dead_letters > 0) {
            repairs.insert(table.source, None);
        }
        if repairs.is_empty() {
            return Ok(Summary::default());
        }
        self.check_running()?;
        let summary = self.pull_database(&repairs, &Pull::default()).await?;
        self.discard(&shown).await.map(|_| summary)
    }

    fn warn_once(&self, warnings: &[String]) {
        if let Reads::Database(database) = &self.reads {
            let said = std::mem::replace(&mut *database.warnings.lock(), warnings.to_vec());
            warnings.iter().filter(|it| !said.contains(it)).for_each(|it| tracing::warn!("{it}"));
        }
    }

    /// The route of each table, unless two would share one of the lake's.
    fn routes_of<'a>(
        &self,
        tables: impl Iterator<Item = &'a QualifiedName>,
    ) -> Result<Vec<(QualifiedName, Arc<Route>)>> {
        let routes =
            Vec::from_iter(tables.map(|name| (name.clone(), self.route(&name.to_string()))));
        let names = Vec::from_iter(routes.iter().map(|(name, _)| name.to_string()));
        names.iter().try_for_each(|name| self.spec().refuse_near_miss(&names, name))?;
        let mut taken = BTreeMap::new();
        for ((name, route), suffix) in
            routes.iter().flat_map(|it| ["", "_changelog", "_live"].map(|suffix| (it, suffix)))
        {
            let table = route.spec.table().with_suffix(suffix);
            if let Some(other) = taken.insert(table.clone(), name) {
                return Err(Error::needs_repair(format_args!(
                    "the tables {other} and {name} would both need {table}. Name the sink \
                     \"{{schema}}_{{table}}\", or leave one out with exclude_tables."
                )));
            }
        }
        Ok(routes)
    }

    /// `None` if the run must end first. With no deadline, it waits for a run that has the slot.
    async fn open_capture(&self, settings: &Settings, pull: &Pull) -> Result<Option<Capture>> {
        let ledger: Arc<dyn Ledger> = Arc::new(self.ledger());
        let opening = async {
            loop {
                let capture = Capture::open(settings, ledger.clone()).await?;
                if capture.is_some() || pull.deadline.remaining().is_some() {
                    return Ok(capture);
                }
            }
        };
        let time = pull.deadline.remaining().map_or(Duration::MAX, |left| left.max(LEAST_TO_OPEN));
        match pull.stop.run_until_cancelled(tokio::time::timeout(time, opening)).await {
            None => Ok(None),
            Some(Ok(opened)) => opened,
            Some(Err(_)) => Err(Error::unavailable(
                "the database did not give its slot in time. A new slot waits until every open \
                 transaction has ended.",
            )),
        }
    }

    async fn capture(
        &self,
        repairs: &Repairs,
        pull: &Pull,
        notes: &mut BTreeMap<String, String>,
    ) -> Result<Summary> {
        let (settings, mut summary) = (self.database_settings().await?, Summary::default());
        for _ in 0..MOST_RESTARTS {
            let Some(mut capture) = self.open_capture(&settings, pull).await? else {
                return Ok(summary);
            };
            let left_out = Vec::from_iter(capture.left_out().iter().map(ToString::to_string));
            self.warn_once(&left_out);
            notes.insert("left out".into(), left_out.join("\n"));

            let routes = self.routes_of(capture.tables())?;
            // Only now that we hold the slot are their positions the newest.
            let mut driver =
                Driver::open(routes.iter().map(|it| it.1.clone()).collect(), None).await?;
            let (mut tables, mut committed) = (BTreeMap::new(), BTreeMap::new());
            for ((name, route), stored) in routes.iter().zip(driver.tables()) {
                let table = DatabaseTable::new(route, stored.as_ref())?;
                committed.insert(name.clone(), table.committed(stored.as_ref()));
                tables.insert(name.clone(), table);
            }
            capture.resume(committed).await?;
            for (name, keys) in repairs {
                if let Some(name) = QualifiedName::parse(name) {
                    capture.read_again(&name, keys.as_deref());
                }
            }
            let mut source = DatabaseSource::new(capture, tables, pull);
            summary += &driver.run(&mut source, pull).await?;
            let Some(capture) = source.finish()? else { continue };

            let copying = Vec::from_iter(capture.copying().map(ToString::to_string)).join(", ");
            let note = (!copying.is_empty()).then(|| {
                format!(
                    "still copying {copying}. A copy first waits for the transactions that write to it."
                )
            });
            notes.insert("copying".into(), note.unwrap_or_default());
            summary.held_bytes = capture.close().await.map(|slot| slot.held_bytes);
            for ((_, route), table) in routes.iter().zip(driver.tables()) {
                let mut partitions = table.iter().flat_map(|it| it.position().partitions());
                if partitions.any(|(.., at)| at.dead_letters > 0) {
                    // That also removes the old ones.
                    route.reported(Ok(())).await?;
                }
            }
            return Ok(summary);
        }
        Err(Error::unavailable(
            "other runs keep committing first. The next run goes on from the tables' positions.",
        ))
    }

    /// The first rows of each table. It makes no slot.
    async fn sample_database(&self, limit: usize, pull: &Pull) -> Result<Summary> {
        let settings = Settings { chunk_rows: limit, ..self.database_settings().await? };
        let (names, mut summary) =
            (self.ledger().load().await?.map(|it| it.names), Summary::default());
        let checkup = self.check_database().await?;
        for (name, route) in self.routes_of(checkup.tables.iter().map(|(name, _)| name))? {
            let mut driver = Driver::open(vec![route.clone()], None).await?;
            let stored = driver.tables().first().and_then(Option::as_ref);
            let mut table = DatabaseTable::new(&route, stored)?;
            let mark = table.committed(stored).mark;
            let mut scan = Scan::open(&settings, names.as_ref(), &name, mark.as_deref()).await?;
            let rows = scan.next().await?;
            let batch = rows.map(|rows| table.read(scan.columns(), &rows)).transpose()?;
            scan.close().await;
            summary += &driver.run(&mut SampleSource { id: route.topic_id(), batch }, pull).await?;
        }
        Ok(summary)
    }
}

//! Takes a pipeline's slot for one run, and makes it if this is the first.

use std::time::Duration;

use frazil_base::{Error, Result};

use super::record::{Ledger, SlotRecord};
use super::state::{SlotState, drop_both, identify};
use crate::checks::examine;
use crate::database::{Database, SlotNames};
use crate::lsn::Lsn;
use crate::settings::Settings;
use crate::stream::Stream;
use crate::wire::{Connection, Refusal, Session, quoted};

/// The first half of our advisory locks' keys.
const LOCK_CLASS: i32 = i32::from_be_bytes(*b"fraz");
const FAILOVER_SINCE: u32 = 17;

pub(crate) struct Held {
    pub database: Database,
    pub stream: Stream,
    /// As stored.
    pub record: SlotRecord,
    /// The slot's own position, which may be below the record's.
    pub confirmed: Lsn,
    pub timeline: u32,
    /// Where a failover since the record left the log that the lake was reading.
    pub fork: Option<Lsn>,
}

/// `None` while another run of the pipeline holds it.
pub(crate) async fn hold(settings: &Settings, ledger: &dyn Ledger) -> Result<Option<Held>> {
    let (database, replication) = tokio::join!(
        Database::connect(settings, None),
        Connection::open(&settings.address, Session::Replication)
    );
    let mut database = database?;
    let mut replication = match replication {
        Ok(replication) => replication,
        Err(error) => return check_prerequisites(&mut database).await.and(Err(error)),
    };
    // It keeps two runs from making or dropping the slot at once, and ends with the stream.
    let key = crc32fast::hash(settings.owner.as_bytes()) >> 1;
    let lock = format!("SET lock_timeout = '2s'; SELECT pg_advisory_lock({LOCK_CLASS}, {key})");
    match replication.attempt(&lock).await? {
        Err(refusal) if refusal.code == Refusal::LOCK_TIMEOUT => return Ok(None),
        locked => drop(locked?),
    }
    let (system, timeline) = identify(&mut replication).await?;
    let stored = ledger.load().await?;
    database.names = SlotNames::of(settings, stored.as_ref().map(|record| &record.names));
    let mut taker = Taker { database, replication, ledger, system, timeline };
    let record = match stored {
        Some(record) if record.generation > settings.generation => {
            return Err(Error::unavailable("the source was reset since this run began"));
        }
        Some(record)
            if (record.generation, &record.names)
                == (settings.generation, &taker.database.names) =>
        {
            record
        }
        former => taker.begin_anew(former).await?,
    };
    taker.take(record).await.map(Some)
}

async fn check_prerequisites(database: &mut Database) -> Result<()> {
    let catalog = database.catalog().await?;
    match examine(database, &catalog, &[]).await?.problems {
        problems if problems.is_empty() => Ok(()),
        problems => Err(Error::invalid(problems.join("\n"))),
    }
}

struct Taker<'a> {
    database: Database,
    replication: Connection,
    ledger: &'a dyn Ledger,
    system: String,
    timeline: u32,
}

impl Taker<'_> {
    /// On the connection that has the lock, so that a run which has lost it learns nothing.
    async fn state(&mut self) -> Result<Option<SlotState>> {
        SlotState::read(&mut self.replication, &self.database.names.slot).await
    }

    async fn begin_anew(&mut self, former: Option<SlotRecord>) -> Result<SlotRecord> {
        match &former {
            Some(former) if former.system == self.system => {
                drop_both(&mut self.replication, &former.names).await?
            }
            Some(SlotRecord { names, .. }) => tracing::warn!(
                "If the database that the pipeline read before still runs, drop its replication \
                 slot {}, or it holds that database's log for ever.",
                names.slot
            ),
            None => {}
        }
        check_prerequisites(&mut self.database).await?;
        if self.state().await?.is_some() {
            let slot = &self.database.names.slot;
            return Err(Error::needs_repair(format_args!(
                "replication slot {slot} exists, and this lake has no record of making it. If \
                 nothing reads it, run `SELECT pg_drop_replication_slot('{slot}')`. Otherwise give \
                 the source another `slot`."
            )));
        }
        let shown = former.iter().flat_map(|former| &former.shown);
        let record = SlotRecord {
            // Readers keep the rows from before the reset until every table has its new copy.
            shown: shown.map(|(table, next)| (table.clone(), next.map(|_| 0))).collect(),
            sequence: former.map_or(0, |former| former.sequence + 1),
            generation: self.database.settings.generation,
            names: self.database.names.clone(),
            system: self.system.clone(),
            timeline: self.timeline,
            excluded: self.database.settings.excluded.clone(),
            confirmed: None,
            offsets: Default::default(),
        };
        self.ledger.store(&record).await?;
        Ok(record)
    }

    /// The publication comes first, since the slot reads it as it was at each change.
    async fn create(&mut self, record: &mut SlotRecord) -> Result<()> {
        if self.state().await?.is_some() {
            drop_both(&mut self.replication, &record.names).await?;
        }
        if self.database.catalog().await?.publication.is_none() {
            self.database.create_publication().await?;
        }
        let options = match self.replication.version >= FAILOVER_SINCE {
            true => "(SNAPSHOT 'nothing', FAILOVER)",
            false => "NOEXPORT_SNAPSHOT",
        };
        // It waits for the transactions that are open, however long they take.
        self.replication.query("SET lock_timeout = 0").await?;
        let slot = quoted(&record.names.slot);
        let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput {options}");
        record.confirmed = Some(self.replication.one(&command).await?.get(1)?);
        (record.sequence, record.timeline) = (record.sequence + 1, self.timeline);
        self.ledger.store(record).await
    }

    async fn take(mut self, mut record: SlotRecord) -> Result<Held> {
        const ATTEMPTS: usize = 20;
        if record.system != self.system {
            let Settings { address, .. } = &self.database.settings;
            return Err(self.broken(format_args!("{address} is not the one that was read before")));
        }
        if record.confirmed.is_none() {
            self.create(&mut record).await?;
        }
        let fork = self.fork(&record).await?;
        let Self { mut database, mut replication, timeline, .. } = self;
        let SlotNames { slot, publication } = &record.names;
        let mut attempt = 0;
        loop {
            attempt += 1;
            let started = Stream::start(replication, slot, publication).await?;
            // Only now can nobody else move it.
            let state = SlotState::read(&mut database.connection, slot).await?;
            SlotState::check(state.as_ref(), &record, &database.settings)?;
            replication = match started {
                Ok(stream) => {
                    let confirmed = state.and_then(|state| state.confirmed).unwrap_or_default();
                    return Ok(Held { database, stream, record, confirmed, timeline, fork });
                }
                // A run that was killed lets go of its lock a moment before its slot.
                Err((again, refusal)) if refusal.code == Refusal::IN_USE && attempt < ATTEMPTS => {
                    again
                }
                Err((_, refusal)) => {
                    return check_prerequisites(&mut database).await.and(Err(refusal.into()));
                }
            };
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn fork(&mut self, record: &SlotRecord) -> Result<Option<Lsn>> {
        if record.timeline == self.timeline {
            return Ok(None);
        }
        SlotState::check(self.state().await?.as_ref(), record, &self.database.settings)?;
        let history =
            self.replication.attempt(&format!("TIMELINE_HISTORY {}", self.timeline)).await?;
        let history = history.ok().and_then(|rows| rows.first()?.get::<String>(1).ok());
        match end_of_timeline(&history.unwrap_or_default(), record.timeline) {
            Some(fork) if Some(fork) >= record.confirmed => Ok(Some(fork)),
            _ => Err(self.broken(
                "after a failover, the lake has changes that this server never received. \
                 synchronized_standby_slots on the primary prevents that",
            )),
        }
    }

    fn broken(&self, fault: impl std::fmt::Display) -> Error {
        Error::needs_repair(format_args!("{fault}. {}", self.database.settings.reset_remedy()))
    }
}

fn end_of_timeline(history: &str, timeline: u32) -> Option<Lsn> {
    let prefix = format!("{timeline}\t");
    history.lines().find_map(|line| line.strip_prefix(&prefix)?.split('\t').next()?.parse().ok())
}

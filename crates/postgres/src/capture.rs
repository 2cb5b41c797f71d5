//! One run over a slot: the stream up to the present, and the copies that are due.
//!
//! Each change counts once, by these rules.
//!
//! 1. A table's mark names the last change that it has taken, and is committed with it. What the
//!    server sends again is passed over.
//! 2. The slot is confirmed only to a place below which every table has committed, and the
//!    [`SlotRecord`] is stored first. A table that has since lost rows is copied again.
//! 3. A chunk stands in the table's sequence after all changes taken so far, so its query must see
//!    them all. It is read while the stream stands still, and once each of those transactions is
//!    visible. Later changes that it has seen as well apply again, and end at the same row.
//! 4. That fails only for a key change that leaves out a TOAST value, so its row is read again.
//! 5. Before the first chunk, the transactions that were writing to the table have ended, and the
//!    stream has passed their commits and the DDL that called for the copy.
//! 6. Readers stay where they are until a copy is whole, and the stream has passed all that its
//!    chunks saw. A table's first copy holds back only that table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::catalog::{Catalog, LeftOut};
use crate::checks::unknown_exclusions;
use crate::copy::Copier;
use crate::database::Database;
use crate::lsn::Lsn;
use crate::pgoutput::{Message, Oid, Relation, Transaction};
use crate::settings::{QualifiedName, Settings};
use crate::slot::{Held, Ledger, SlotRecord, SlotState, hold};
use crate::stream::{Event, Stream};
use crate::table::{Batch, Committed, Key, Mirror, Resumption};
use crate::wire::malformed;

/// A poll ends at the first commit past this, or inside a transaction at twice this.
const POLL_BYTES: usize = 4 << 20;
const POLL_TIME: Duration = Duration::from_millis(250);
/// A run ends when its copies have waited this long for open transactions.
const PATIENCE: Duration = Duration::from_secs(10);
/// Single rows may fall due for as long as the database is busy.
const TURNS_FOR_KEYS: u32 = 5;

/// Where a poll ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// Inside a transaction. A commit here is right, but shows a part of it.
    Middle,
    /// Between two transactions.
    Boundary,
    /// Every transaction from before the run has been given, and what could be copied.
    End,
}

/// Call `resume`, and then `poll` until the end. To commit, store all batches so far with the
/// `marks`, and then `acknowledge`. After a failure or a lost race, open another.
pub struct Capture {
    database: Database,
    stream: Stream,
    ledger: Arc<dyn Ledger>,
    catalog: Catalog,
    mirrors: BTreeMap<Oid, Mirror>,
    /// The last description of each published table, since another may take a mirror's name.
    relations: BTreeMap<Oid, Arc<Relation>>,
    copier: Copier,
    ready: Vec<Batch>,
    /// The last marks of tables that can no longer be read.
    retired: Vec<(QualifiedName, String)>,
    /// As it is stored, and as it would be at the last boundary.
    stored: SlotRecord,
    boundary: SlotRecord,
    fork: Option<Lsn>,
    /// What the slot has been told.
    confirmed: Lsn,
    /// Every transaction that commits below this has been taken.
    passed: Lsn,
    /// Past the last reading of the catalog. The stream is read this far.
    target: Lsn,
    transaction: Option<Transaction>,
    /// The table that the last message described, if it is partitioned.
    described_root: Option<Oid>,
    /// The tables whose copies have no writer to wait for below the target.
    cleared: Vec<Oid>,
    is_refresh_due: bool,
    waiting_since: Option<Instant>,
    turns_for_keys: u32,
    began_at: Lsn,
    /// The time spent on the stream.
    streamed: Duration,
    has_given_rows: bool,
}

impl Capture {
    /// Makes the slot and the publication if they are new. `None` while another run reads it.
    pub async fn open(settings: &Settings, ledger: Arc<dyn Ledger>) -> Result<Option<Self>> {
        let Some(held) = hold(settings, &*ledger).await? else { return Ok(None) };
        let Held { mut database, stream, record, confirmed, timeline, fork } = held;
        let catalog = database.published_catalog().await?;
        let unknown = unknown_exclusions(settings, &catalog, &record.excluded);
        if !unknown.is_empty() {
            return Err(Error::invalid(unknown.join("\n")));
        }
        let passed = record.confirmed.unwrap_or_default();
        Ok(Some(Self {
            database,
            stream,
            ledger,
            catalog,
            mirrors: BTreeMap::new(),
            relations: BTreeMap::new(),
            copier: Copier::default(),
            ready: Vec::new(),
            retired: Vec::new(),
            boundary: SlotRecord {
                timeline,
                excluded: settings.excluded.clone(),
                ..record.clone()
            },
            stored: record,
            fork,
            confirmed,
            passed,
            target: passed,
            transaction: None,
            described_root: None,
            cleared: Vec::new(),
            is_refresh_due: false,
            waiting_since: None,
            turns_for_keys: 0,
            began_at: passed,
            streamed: Duration::ZERO,
            has_given_rows: false,
        }))
    }

    /// Those that can be read, as of the last reading of the catalog.
    pub fn tables(&self) -> impl Iterator<Item = &QualifiedName> {
        self.catalog.tables.keys()
    }

    pub fn left_out(&self) -> &[LeftOut] {
        &self.catalog.left_out
    }

    /// Says what the lake has, as read after `open`. Only these tables are read.
    pub async fn resume(&mut self, tables: BTreeMap<QualifiedName, Committed>) -> Result<()> {
        // The slot may have passed to another run since `open`. Beside that run's marks, the
        // older catalog would look like a change, and drop the columns that were added.
        self.follow_catalog().await?;
        for (name, committed) in tables {
            let Some(table) = self.catalog.tables.get(&name).cloned() else { continue };
            let recorded = self.stored.offsets.get(&name.to_string()).copied();
            let shown = self.boundary.shown.entry(name.to_string()).or_default();
            *shown = (*shown).min(Some(committed.next_offset));
            let (confirmed, fork, now) = (self.passed, self.fork, self.target);
            let is_first_run = self.stored.offsets.is_empty();
            let at = Resumption { confirmed, recorded, is_first_run, fork, now };
            let mirror = Mirror::resume(table, &self.database.settings, committed, at)?;
            self.mirrors.insert(mirror.table.oid, mirror);
        }
        // Before any row, since a table that the record lacks is not held back.
        if self.boundary.shown != self.stored.shown {
            let (sequence, shown) = (self.stored.sequence + 1, self.boundary.shown.clone());
            self.stored = SlotRecord { sequence, shown, ..self.stored.clone() };
            self.boundary.sequence = sequence;
            self.ledger.store(&self.stored).await?;
        }
        self.clear_copies().await
    }

    /// Has these rows read from the table again. A key that it lacks is deleted. With no keys,
    /// the whole table is copied again.
    pub fn read_again(&mut self, table: &QualifiedName, keys: Option<&[Key]>) {
        let now = self.now();
        self.copier = Copier::default();
        self.extend();
        for mirror in self.mirrors.values_mut().filter(|mirror| mirror.table.name == *table) {
            mirror.repair(keys, now);
        }
    }

    /// Moves the end to the present.
    pub fn extend(&mut self) {
        (self.is_refresh_due, self.waiting_since, self.turns_for_keys) = (true, None, 0);
    }

    pub async fn poll(&mut self) -> Result<(Vec<Batch>, Reached)> {
        let mut is_at_end = false;
        if self.copier.has_turn() {
            let now = self.now();
            self.ready = self.copier.next(&mut self.database, &mut self.mirrors, now).await?;
        } else if std::mem::take(&mut self.is_refresh_due) {
            self.refresh().await?;
        } else if self.transaction.is_some() || self.passed < self.target {
            let began = Instant::now();
            self.read_stream().await?;
            self.streamed += began.elapsed();
        } else {
            is_at_end = !self.begin_turn().await?;
        }
        self.flush().await?;
        let batches = std::mem::take(&mut self.ready);
        self.has_given_rows |= batches.iter().any(|batch| !batch.changes.is_empty());
        if self.transaction.is_some() {
            return Ok((batches, Reached::Middle));
        }
        // After a run that ended between its commits, some tables have more than the others.
        if !self.mirrors.values().any(|mirror| mirror.progress.has_taken_from(self.passed)) {
            self.boundary.confirmed = Some(self.passed);
            self.boundary.offsets =
                self.offsets().map(|(name, next)| (name.to_string(), next)).collect();
            self.show_if_whole(is_at_end);
        }
        Ok((batches, if is_at_end { Reached::End } else { Reached::Boundary }))
    }

    fn show_if_whole(&mut self, is_at_end: bool) {
        // Single rows that never stop falling due must not hold readers back for ever.
        let is_busy = is_at_end && self.turns_for_keys >= TURNS_FOR_KEYS;
        let mut shown = BTreeMap::new();
        for Mirror { table, progress, next_offset, .. } in self.mirrors.values() {
            let is_settled = progress.copying.is_none() && progress.settles_at <= self.passed;
            let is_whole = is_settled || is_busy && !progress.is_sweeping();
            let name = table.name.to_string();
            if !is_whole && self.boundary.shown.get(&name).is_some_and(Option::is_some) {
                return;
            }
            shown.insert(name, is_whole.then_some(*next_offset));
        }
        self.boundary.shown = shown;
    }

    /// Each table's next offset, with every batch so far.
    pub fn offsets(&self) -> impl Iterator<Item = (&QualifiedName, i64)> {
        self.mirrors.values().map(|mirror| (&mirror.table.name, mirror.next_offset))
    }

    /// The marks that have changed since the last call. Each covers every batch of its table.
    pub async fn marks(&mut self) -> Result<Vec<(QualifiedName, String)>> {
        self.forget_ended().await?;
        let mut marks = std::mem::take(&mut self.retired);
        for mirror in self.mirrors.values_mut() {
            marks.extend(mirror.new_mark()?.map(|mark| (mirror.table.name.clone(), mark)));
        }
        Ok(marks)
    }

    /// Every batch and mark so far is committed, so the server may forget them.
    pub async fn acknowledge(&mut self) -> Result<()> {
        if self.boundary != self.stored {
            self.boundary.sequence += 1;
            self.ledger.store(&self.boundary).await?;
            self.stored = self.boundary.clone();
        }
        if let Some(lsn) = self.stored.confirmed.filter(|lsn| *lsn > self.confirmed) {
            self.stream.confirm(lsn);
            self.confirmed = lsn;
        }
        Ok(())
    }

    /// For a run that ends early. Fails if runs of its length can never get further.
    pub fn check_progress(&self) -> Result<()> {
        let has_moved = self.has_given_rows || self.boundary.confirmed > Some(self.began_at);
        let is_stuck = !has_moved && self.passed < self.target;
        match is_stuck && self.streamed > PATIENCE {
            false => Ok(()),
            true => Err(Error::needs_repair(format_args!(
                "the database needs longer than a run may take to send its next transaction. Run \
                 `frazil ingest {}` once on a machine, with no time limit. Nothing is lost meanwhile.",
                self.database.settings.pipeline
            ))),
        }
    }

    /// The tables that have yet to copy rows.
    pub fn copying(&self) -> impl Iterator<Item = &QualifiedName> {
        let copying = self.mirrors.values().filter(|mirror| mirror.progress.copying.is_some());
        copying.map(|mirror| &mirror.table.name)
    }

    /// Gives the slot as the run leaves it.
    pub async fn close(mut self) -> Option<SlotState> {
        self.stream.close().await;
        self.copier.close().await;
        let state = SlotState::read(&mut self.database.connection, &self.stored.names.slot).await;
        self.database.connection.close().await;
        state.ok().flatten()
    }

    /// Past the reading of the catalog, and past every change so far.
    fn now(&self) -> Lsn {
        let in_transaction = self.transaction.map(|it| Lsn(it.commit.0 + 1)).unwrap_or_default();
        self.target.max(self.passed).max(in_transaction)
    }

    async fn flush(&mut self) -> Result<()> {
        let now = self.now();
        for mirror in self.mirrors.values_mut() {
            self.ready.extend(mirror.flush(&mut self.database.connection, now).await?);
        }
        Ok(())
    }

    async fn read_stream(&mut self) -> Result<()> {
        let (ends, mut bytes) = (Instant::now() + POLL_TIME, 0);
        loop {
            match self.stream.buffered().map_err(|error| self.with_remedy(error))? {
                Some(Event::Data(lsn, data)) => {
                    // Each change costs memory beyond its values.
                    bytes += data.len() + 200;
                    self.take(lsn, Message::parse(&data)?).await?;
                }
                Some(Event::Passed(lsn)) if self.transaction.is_none() => {
                    self.passed = self.passed.max(lsn);
                }
                Some(Event::Passed(_)) => {}
                None => match ends.checked_duration_since(Instant::now()) {
                    Some(left) if !left.is_zero() => self.stream.wait(left).await?,
                    _ => return Ok(()),
                },
            }
            let is_done = match self.transaction {
                None => self.passed >= self.target || bytes >= POLL_BYTES,
                Some(_) => bytes >= 2 * POLL_BYTES,
            };
            if is_done {
                return Ok(());
            }
        }
    }

    /// The server would refuse the same change each time.
    fn with_remedy(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Invalid => Error::needs_repair(format_args!(
                "{error}. If that cannot be mended in the database: {}",
                self.database.settings.reset_remedy()
            )),
            _ => error,
        }
    }

    async fn take(&mut self, lsn: Lsn, message: Message<'_>) -> Result<()> {
        let now = self.now();
        // After a crash, the slot may have moved back.
        let transaction = self.transaction.filter(|it| it.commit >= self.passed);
        match (message, transaction) {
            (Message::Other, _) => return Ok(()),
            (Message::Relation(relation), _) => return self.describe(relation, transaction).await,
            (Message::Begin(transaction), _) => self.transaction = Some(transaction),
            _ if self.transaction.is_none() => return Err(malformed()),
            (Message::Commit { end }, _) => {
                (self.transaction, self.passed) = (None, self.passed.max(end))
            }
            (_, None) => {}
            (Message::Row(row), Some(transaction)) => {
                if let Some(mirror) = self.mirrors.get_mut(&row.table) {
                    mirror.change(row, &transaction, lsn, now)?;
                }
            }
            (Message::Truncate(tables), Some(transaction)) => {
                for table in tables {
                    self.mirrors
                        .get_mut(&table)
                        .into_iter()
                        .for_each(|it| it.truncate(&transaction, lsn));
                }
            }
        }
        self.described_root = None;
        Ok(())
    }

    /// A partition is described right after its root, under which its changes then come.
    async fn describe(
        &mut self,
        relation: Relation,
        transaction: Option<Transaction>,
    ) -> Result<()> {
        let root = self.described_root.take();
        if let Some(transaction) = transaction {
            // Columns are looked up in a catalog that is no older than the change.
            if self.mirrors.contains_key(&relation.oid)
                && !self.catalog.snapshot.sees(transaction.xid)
            {
                self.database.wait_until_visible(transaction.xid).await?;
                self.follow_catalog().await?;
            }
            let now = self.now();
            if let Some(mirror) = root.and_then(|root| self.mirrors.get_mut(&root)) {
                mirror.meet_partition(relation.oid, &transaction, now);
            }
        }
        let relation = Arc::new(relation);
        if let Some(mirror) = self.mirrors.get_mut(&relation.oid) {
            self.described_root = mirror.table.is_partitioned.then_some(relation.oid);
            mirror.describe(Some(relation.clone()));
        }
        self.relations.insert(relation.oid, relation);
        Ok(())
    }

    async fn follow_catalog(&mut self) -> Result<()> {
        self.flush().await?;
        self.catalog = self.database.published_catalog().await?;
        self.target = self.database.fence().await?;
        for mut mirror in std::mem::take(&mut self.mirrors).into_values() {
            match self.catalog.tables.get(&mirror.table.name) {
                Some(table) => {
                    mirror.follow(table.clone(), &self.database.settings, self.passed, self.target);
                    mirror.describe(self.relations.get(&table.oid).cloned());
                    self.mirrors.insert(table.oid, mirror);
                }
                None => self
                    .retired
                    .extend(mirror.new_mark()?.map(|mark| (mirror.table.name.clone(), mark))),
            }
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        self.follow_catalog().await?;
        self.clear_copies().await
    }

    /// Finds the copies whose writers have ended, and moves the target past those commits.
    async fn clear_copies(&mut self) -> Result<()> {
        for mirror in self.mirrors.values_mut() {
            if let Some(copying) =
                mirror.progress.copying.as_mut().filter(|it| it.writers.is_none())
            {
                copying.writers = Some(self.database.writers(&mirror.table).await?);
            }
        }
        self.forget_ended().await?;
        let cleared = self.mirrors.iter().filter(|(_, mirror)| mirror.progress.has_no_writers());
        self.cleared = cleared.map(|(oid, _)| *oid).collect();
        if !self.cleared.is_empty() {
            self.target = self.database.fence().await?;
        }
        Ok(())
    }

    async fn forget_ended(&mut self) -> Result<()> {
        if self.copying().next().is_some() {
            let snapshot = self.database.snapshot().await?;
            let copies = self.mirrors.values_mut().filter_map(|it| it.progress.copying.as_mut());
            copies.for_each(|copying| copying.forget_ended(&snapshot));
        }
        Ok(())
    }

    /// At the target, starts the copies that may start. Says whether the run goes on.
    async fn begin_turn(&mut self) -> Result<bool> {
        let sweeps = |mirror: &Mirror| mirror.progress.is_sweeping();
        let is_for_keys = !self.mirrors.values().any(sweeps);
        if self.copying().next().is_none() || is_for_keys && self.turns_for_keys >= TURNS_FOR_KEYS {
            return Ok(false);
        }
        self.forget_ended().await?;
        for mirror in self.cleared.drain(..).filter_map(|oid| self.mirrors.get(&oid)) {
            let copying = mirror.progress.copying.as_ref();
            if mirror.progress.has_no_writers() && copying.is_some_and(|it| it.unseen.is_empty()) {
                self.copier.enlist(&mut self.database, mirror).await?;
            }
        }
        self.is_refresh_due = true;
        if self.copier.has_turn() {
            self.turns_for_keys = if is_for_keys { self.turns_for_keys + 1 } else { 0 };
            self.waiting_since = None;
            return Ok(true);
        }
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        sleep((waited / 4).max(Duration::from_millis(5))).await;
        Ok(waited < PATIENCE)
    }
}

//! Reads a source from its start into a shadow, and then switches the table to those rows.
//!
//! The switch is one commit and a barrier. It replaces every file, the columns, the key and the
//! source's position, on condition that the shadow has read as far as the table. A keyed table follows
//! in its next merge.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use frazil_base::{Error, Offset, Result, Version};
use frazil_definitions::TableRef;
use frazil_keyed::{DroppedChanges, InPosition, Live, catching_up, keyed_table_of};
use frazil_lake::columns::is_bookkeeping;
use frazil_lake::settings::{FORMAT_VERSION, KEY};
use frazil_lake::{
    Batch, Cursor, NewFile, Operation, Position, Read, Rewrite, Rewriting, SourceId, Table,
    offset_of, raise_offset,
};
use futures::TryStreamExt;

use super::available::{Available, watermarks};
use super::carry::{Carry, Reach, first_versions};
use super::turn::{Amending, Turn};
use super::{old_key, shadow};
use crate::database::Repairs;
use crate::dead_letters::Queue;
use crate::driver::{Driver, Pull};
use crate::ingestor::{Ingestor, Reads};
use crate::kafka::{PartitionOffsets, TIMEOUT, Watermarks};
use crate::provenance::log_of;
use crate::route::Route;
use crate::sources::{Share, TableSource};

#[derive(Clone, Debug)]
pub struct Rebuilt {
    pub table: TableRef,
    /// How many offsets were read again, or would be. A database does not say.
    pub records: Option<u64>,
    /// Rows whose records the source no longer has. A dry run does not count them.
    pub kept: u64,
}

impl Ingestor {
    /// The pipeline may be stopped, unless it reads a database.
    pub async fn rebuild(&self, only: Option<&str>, options: Amending) -> Result<Vec<Rebuilt>> {
        let (routes, mut rebuilt) = (self.routes_named(only).await?, Vec::new());
        if self.spec().postgres().is_some() {
            if self.spec().sink.append_only {
                return Err(Error::invalid(
                    "an append_only sink holds changes, which the database does not keep.",
                ));
            } else if !options.dry_run {
                self.catch_up(&Repairs::from_iter(
                    routes.iter().map(|it| (it.topic().to_owned(), None)),
                ))
                .await?;
            }
            let copied = |route: &Arc<Route>| Rebuilt {
                table: route.spec.table().clone(),
                records: None,
                kept: 0,
            };
            return Ok(routes.iter().map(copied).collect());
        }
        // A trunk's position is that of all its tables, and must not pass records that they lack.
        if only.is_some() && routes.iter().any(|route| route.routing().is_some()) {
            return Err(Error::invalid(
                "the table of the unrouted records cannot be rebuilt. DELETE from it instead.",
            ));
        }
        for route in routes.iter().filter(|route| route.routing().is_none()) {
            let outcome = Box::pin(self.rebuild_route(route, options)).await;
            rebuilt.extend(outcome.map_err(|error| {
                error.during(format_args!("cannot rebuild {}", route.spec.table()))
            })?);
        }
        Ok(rebuilt)
    }

    async fn rebuild_route(
        &self,
        route: &Arc<Route>,
        options: Amending,
    ) -> Result<Option<Rebuilt>> {
        let trunk = if route.value().is_some() { self.only_route()?.table().await? } else { None };
        let of_trunk = trunk.map(|it| it.position().offsets()).unwrap_or_default();
        let table = route.table().await?.filter(|it| !route.is_displaced_by(it));
        let Some(mut table) = table else { return Ok(None) };
        table.check_writable()?;
        if !options.dry_run {
            table = table.write_out_fills(Default::default()).await?;
        }
        let (source, marks, starts) = match &self.reads {
            Reads::Kafka(kafka) => {
                let is_merged = keyed_table_of(&table).await?.is_some();
                let has_new_key = is_merged && old_key::has_new_key(route, &table).await?;
                if has_new_key && !options.dry_run {
                    old_key::read_rest(kafka, route, &table).await?;
                    table = table.reload().await?;
                }
                let marks = watermarks(kafka, route, table.position()).await?;
                let log = route.topic_id().to_string();
                let mut starts = starts(&table, &log, &marks, is_merged, has_new_key);
                // Where a branch has had no record, it has none before its trunk's position.
                for (partition, start) in starts.iter_mut().flatten() {
                    if table.position().partition(&log, *partition).is_none() {
                        *start = offset_of(&of_trunk, &log, *partition).max(*start);
                    }
                }
                (route.topic_id(), marks, starts)
            }
            Reads::Table(upstream)
                if upstream.existing_table().await?.position().floor.is_empty() =>
            {
                (upstream.id.clone(), Watermarks::new(), None)
            }
            _ => {
                return Err(Error::invalid(
                    "retention has removed rows from the table that it reads, and it is unknown which of its own \
                     came from those. DELETE the wrong ones and RESET SOURCE, or write to a new table.",
                ));
            }
        };
        if options.dry_run {
            let start = |partition| starts.as_ref().and_then(|it| it.get(partition)).copied();
            let counts = marks
                .iter()
                .map(|(partition, it)| (it.end - start(partition).unwrap_or(it.start)) as u64);
            let records = (!marks.is_empty()).then(|| counts.sum());
            return Ok(Some(Rebuilt { table: route.spec.table().clone(), records, kept: 0 }));
        }
        let shadow = shadow::route_for(route, &table, starts, &marks).await?;
        let mut turn = Turn::new(&table);
        let mut rebuild = Rebuild {
            ingestor: self,
            route,
            shadow,
            source,
            began_on: table,
            options,
            written: None,
        };
        let outcome = async {
            loop {
                match rebuild.attempt(&mut turn).await? {
                    Some(rebuilt) => return Ok(rebuilt),
                    None => turn.lost().await?,
                }
            }
        };
        let outcome = outcome.await;
        let rebuilt = turn.end(outcome).await?;
        shadow::drop_shadow(&route.lake, route.sink_name()).await.map(|()| Some(rebuilt))
    }
}

/// The first offset that the table ever covered of a partition.
fn first_covered(position: &Position, log: &str, partition: i32) -> Option<Offset> {
    let ids = position.source_ids().filter(|id| !id.is_replay && log_of(id) == log);
    ids.filter_map(|id| Some(position.partition(&id.to_string(), partition)?.first)).min()
}

/// Where the pipeline began, as far as the topic reaches. Rows past an append table's retention stay gone.
fn starts(
    table: &Table,
    log: &str,
    marks: &Watermarks,
    is_merged: bool,
    has_new_key: bool,
) -> Option<PartitionOffsets> {
    let position = table.position();
    let known = position.sources.get(log)?;
    let start = |(&partition, marks): (&i32, &std::ops::Range<Offset>)| {
        let lowest = match known.get(&partition) {
            Some(at) if has_new_key => at.next,
            _ if is_merged => Offset(0),
            _ => offset_of(&position.floor, log, partition),
        };
        (
            partition,
            marks
                .start
                .max(lowest)
                .max(first_covered(position, log, partition).unwrap_or_default()),
        )
    };
    Some(marks.iter().map(start).collect())
}

struct Rebuild<'a> {
    ingestor: &'a Ingestor,
    route: &'a Arc<Route>,
    shadow: Arc<Route>,
    source: SourceId,
    began_on: Table,
    options: Amending,
    written: Option<Written>,
}

/// What a later attempt need not write again.
struct Written {
    reach: Reach,
    schema_id: Option<i32>,
    copied: Vec<NewFile>,
    /// In the shadow.
    copied_until: Cursor,
    kept: Option<Kept>,
}

struct Kept {
    /// The version of the table that they were read from.
    table: Table,
    batch: Batch,
    rows: u64,
    /// In a changelog: the first version of those that were read again.
    lowest: Version,
}

impl Rebuild<'_> {
    async fn fill_shadow(&self) -> Result<Table> {
        let (mut driver, pull) =
            (Driver::open(vec![self.shadow.clone()], None).await?, &Pull::default());
        match &self.ingestor.reads {
            Reads::Kafka(kafka) => {
                let partitions = kafka.partitions(self.route.topic(), TIMEOUT).await?;
                self.ingestor
                    .read_topic(kafka, &self.shadow, &mut driver, partitions, &Share::All, pull)
                    .await?;
            }
            Reads::Table(upstream) => {
                driver.run(&mut TableSource::new(upstream, &self.shadow, None), pull).await?;
            }
            Reads::Database(_) => {}
        }
        let shadow = self
            .shadow
            .table()
            .await?
            .filter(|it| it.key().is_empty() == self.began_on.key().is_empty());
        shadow.filter(|it| it.position().sources.contains_key(&self.source.to_string()) || !it.position().inputs.is_empty())
            .ok_or_else(|| Error::invalid("its source has no records that show its columns. Declare them, or wait for some."))
    }

    async fn reach_of(&self, shadow: &Table, table: &Table) -> Result<Reach> {
        let (log, position) = (self.source.to_string(), table.position());
        let (Reads::Kafka(kafka), Some(read)) =
            (&self.ingestor.reads, shadow.position().sources.get(&log))
        else {
            return Ok(Reach {
                log,
                starts: BTreeMap::new(),
                available: Available::default(),
                is_whole: true,
            });
        };
        let marks = watermarks(kafka, self.route, shadow.position()).await?;
        // Without gaps, it has read every offset.
        let with_gaps = read.iter().filter(|(_, at)| at.gaps > 0).filter_map(|(partition, at)| {
            let end = position.partition(&log, *partition)?.next.min(at.next);
            Some((*partition, at.first.max(marks.get(partition)?.start).min(end)..end))
        });
        let available =
            Available::read(kafka, self.route, shadow.position(), with_gaps.collect()).await?;
        let is_whole = position.sources.get(&log).into_iter().flatten().all(|(&partition, at)| {
            read.get(&partition).map(|it| it.first) <= first_covered(position, &log, partition)
                // A branch's gaps count the records of the other tables too.
                && available.gaps(partition) <= if self.route.value().is_some() { 0 } else { at.gaps }
        });
        Ok(Reach {
            starts: read.iter().map(|(partition, at)| (*partition, at.first)).collect(),
            log,
            available,
            is_whole,
        })
    }

    /// `None` if another run committed first.
    async fn attempt(&mut self, turn: &mut Turn) -> Result<Option<Rebuilt>> {
        let is_first = self.written.is_none();
        turn.begin_attempt();
        // Judged after the table, since a rebuild that ends first takes the shadow away.
        let shadow = self.fill_shadow().await;
        let keyed = keyed_table_of(&self.began_on).await?;
        let table = self.began_on.reload().await?;
        if (table.uuid(), table.position().retractions.count())
            != (self.began_on.uuid(), self.began_on.position().retractions.count())
        {
            return Err(Error::unavailable(
                "it was rewound, rebuilt or deleted from meanwhile. Run the rebuild again.",
            ));
        }
        let shadow = shadow?;
        let mut written = match self.written.take() {
            Some(written) => written,
            None => {
                let (reach, (schema_id, copied, copied_until, kept)) =
                    (self.reach_of(&shadow, &table).await?, Default::default());
                Written { reach, schema_id, copied, copied_until, kept }
            }
        };
        let carries = written.reach.leaves_rows_of(&table);
        let staged =
            table.stage_rebuilt(&columns_after(&shadow, carries.then_some(&table))).await?;
        if let Some(keyed) = &keyed {
            keyed.stage_rebuilt(&catching_up(&staged).columns).await?;
        }
        if written.schema_id.replace(staged.schema().schema_id()) != written.schema_id {
            (written.copied, written.copied_until, written.kept) = Default::default();
        }
        let (new, mut writer) =
            (shadow.appended_since(&written.copied_until).await?, staged.writer());
        let mut rows = new.read(Read::default());
        while let Some(rows) = rows.try_next().await? {
            writer.write(&rows).await?;
        }
        written.copied.extend(writer.finish().await?);
        written.copied_until = new.end().clone();
        let kept = match written
            .kept
            .take()
            .filter(|it| self.others_stand(it.table.position(), table.position()))
        {
            Some(kept) => kept,
            None => {
                let carry = Carry {
                    route: self.route,
                    reach: &written.reach,
                    shadow: &shadow,
                    staged: &staged,
                };
                Box::pin(self.keep(&carry, &table, keyed.clone(), carries)).await?
            }
        };
        if is_first {
            turn.begin_attempt();
        }

        let table = table.reload().await?;
        let after =
            self.position_after(&table, &shadow, &written.reach, &kept, keyed.is_some()).await?;
        let mut properties = self.route.settings();
        properties.remove(FORMAT_VERSION);
        let learned = [KEY.to_owned(), self.route.shape_property()];
        properties
            .extend(learned.map(|name| (name.clone(), shadow.property(&name).map(str::to_owned))));
        let rewrite = Rewrite {
            added: [&written.copied[..], &kept.batch.files].concat(),
            removed: table.files().await?,
            is_barrier: true,
            properties,
            ..Rewrite::new(Operation::Overwrite)
        };
        let (before, log) = (table.position(), self.source.to_string());
        let own = |position: &Position| position.sources.get(&log).cloned().unwrap_or_default();
        let is_caught_up = self.route.spec.reads_table()
            || own(before).iter().all(|(partition, at)| {
                own(shadow.position()).get(partition).is_some_and(|it| it.next >= at.next)
            });
        let may_switch = is_caught_up && self.others_stand(kept.table.position(), before);
        let advance = |now: &mut Position| {
            let is_unmoved = (&now.sources, &now.inputs, now.epoch)
                == (&before.sources, &before.inputs, before.epoch);
            let Position { sources, inputs, state, floor, retractions, .. } = after.clone();
            (now.sources, now.inputs, now.state, now.floor) = (sources, inputs, state, floor);
            (now.retractions, now.paused_until_ms) = (retractions, 0);
            may_switch && is_unmoved
        };
        let outcome = table.staged_like(&staged)?.rewrite(&rewrite, advance).await?;
        let records =
            Some(own(shadow.position()).values().map(|at| (at.next - at.first) as u64).sum());
        let rebuilt = Rebuilt { table: self.route.spec.table().clone(), records, kept: kept.rows };
        self.written = Some(Written { kept: Some(kept), ..written });
        Ok(matches!(outcome, Rewriting::Committed(_)).then_some(rebuilt))
    }

    /// Whether only the source that is read again has added rows between two positions.
    fn others_stand(&self, before: &Position, now: &Position) -> bool {
        let log = self.source.to_string();
        let others = |position: &Position| {
            Vec::from_iter(position.sources.clone().into_iter().filter(|(name, _)| *name != log))
        };
        before.epoch == now.epoch && others(before) == others(now)
    }

    async fn keep(
        &self,
        carry: &Carry<'_>,
        table: &Table,
        keyed: Option<Table>,
        carries: bool,
    ) -> Result<Kept> {
        let mut kept = Kept {
            table: table.clone(),
            batch: Batch::default(),
            rows: 0,
            lowest: Version(i64::MAX),
        };
        if keyed.is_some() {
            let firsts =
                first_versions(carry.shadow, &carry.reach.log, &carry.reach.starts).await?;
            let last = table
                .position()
                .partitions()
                .map(|(.., at)| at.last_version)
                .max()
                .unwrap_or_default();
            kept.lowest =
                firsts.into_values().min().unwrap_or(crate::driver::Versions::above(last));
        }
        (kept.batch, kept.rows) = match keyed {
            _ if !carries => return Ok(kept),
            Some(keyed) => {
                carry
                    .changes_of(
                        &Live::open(keyed).await?,
                        kept.lowest,
                        self.options.memory_bytes / 2,
                    )
                    .await?
            }
            None => carry.rows_of(table).await?,
        };
        Ok(kept)
    }

    /// It stores the dead letters that the position names.
    async fn position_after(
        &self,
        table: &Table,
        shadow: &Table,
        reach: &Reach,
        kept: &Kept,
        is_merged: bool,
    ) -> Result<Position> {
        let (mut after, log) = (table.position().clone(), &reach.log);
        for queue in Queue::of_table(table).iter().filter(|queue| log_of(&queue.source) == *log) {
            let from = reach.starts.get(&queue.partition).copied().unwrap_or_default();
            queue.take_out(&mut after, from, |offset| reach.has(queue.partition, offset)).await?;
        }
        let old = after.sources.remove(log).unwrap_or_default();
        let mut own = shadow.position().sources.get(log).cloned().unwrap_or_default();
        if is_merged {
            after.floor.clear();
            DroppedChanges::up_to(Version(kept.lowest.0 - 1), !reach.is_whole).store(&mut after)?;
        } else if self.route.spec.reads_table() {
            after.floor.remove(log);
        }
        for (partition, at) in &mut own {
            let was = old.get(partition).cloned().unwrap_or(frazil_lake::PartitionPosition {
                first: at.first,
                ..Default::default()
            });
            if is_merged && at.first > was.first {
                raise_offset(&mut after.floor, log, *partition, at.first);
            }
            (at.first, at.last_version) =
                (at.first.min(was.first), at.last_version.max(was.last_version));
            (at.dead_letters, at.dead_letter_file) = (was.dead_letters, was.dead_letter_file);
            at.ingested_ms = at.ingested_ms.max(was.ingested_ms);
        }
        for queue in Queue::of_table(shadow) {
            if let Some(at) = own.get_mut(&queue.partition) {
                queue.copy_to(table, at).await?;
            }
        }
        after.sources.extend((!own.is_empty()).then(|| (log.clone(), own)));
        after.inputs.extend(shadow.position().inputs.clone());
        kept.batch.apply_to(&mut after);
        after.retractions.add_rebuild();
        Ok(after)
    }
}

/// The shadow's. If rows are kept, so are the columns that only they have.
fn columns_after(shadow: &Table, keeping: Option<&Table>) -> Fields {
    let new = shadow.arrow_schema().fields();
    let old = keeping.iter().flat_map(|table| table.arrow_schema().fields());
    let only_old = old.filter(|it| new.find(it.name()).is_none() && !is_bookkeeping(it.name()));
    new.iter()
        .cloned()
        .chain(only_old.map(|it| Arc::new((**it).clone().with_nullable(true))))
        .collect()
}

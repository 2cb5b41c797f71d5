//! Takes back what was ingested since some time, in one commit for each table.
//!
//! The commit removes the rows and the letters, lowers the position, and is a barrier, so no batch from
//! before it lands after it. In a changelog it also adds the changes that put each key back.

use std::fmt;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use frazil_base::{Error, ErrorKind, Result, Version};
use frazil_definitions::{TableRef, quote_identifier};
use frazil_keyed::Undoing;
use frazil_lake::batches::typed;
use frazil_lake::columns::VERSION;
use frazil_lake::{
    Amendment, Offsets, Operation, Position, Read, Rewrite, Rewriting, RowRemover, Table,
    lower_offset, raise_offset,
};
use futures::TryStreamExt;

use super::available::{Available, watermarks};
use super::points::{has_rows_since, points_at};
use super::turn::{Amending, Turn};
use crate::Ingestor;
use crate::dead_letters::Queue;
use crate::driver::{AmendmentRows, Versions};
use crate::ingestor::{Kafka, Reads};
use crate::kafka::PartitionOffsets;
use crate::provenance::Provenance;
use crate::route::Route;

#[derive(Clone, Debug)]
pub struct Rewound {
    pub table: TableRef,
    /// Of an append table, or changes.
    pub rows: u64,
    pub files: usize,
    /// How many offsets are to be read again.
    pub records: u64,
}

impl Ingestor {
    /// With several tables, none is changed unless all can be rewound.
    pub async fn rewind(
        &self,
        time_ms: i64,
        only: Option<&str>,
        options: Amending,
    ) -> Result<Vec<Rewound>> {
        let name = quote_identifier(&self.spec().pipeline.name);
        let refused = |what: &dyn fmt::Display, why: &dyn fmt::Display| {
            Error::invalid(format_args!(
                "{what} cannot be rewound: {why}. To read all that the source has, run ALTER PIPELINE {name} REBUILD."
            ))
        };
        let Reads::Kafka(kafka) = &self.reads else {
            return Err(refused(&format_args!("pipeline {name}"), &"only a topic keeps its past"));
        };
        if self.spec().routing.is_some() {
            return Err(refused(
                &format_args!("pipeline {name}"),
                &"its tables share one position",
            ));
        }
        let (routes, mut rewound) = (self.routes_named(only).await?, Vec::new());
        let rehearsal =
            (routes.len() > 1 && !options.dry_run).then_some(Amending { dry_run: true, ..options });
        for options in rehearsal.into_iter().chain([options]) {
            rewound.clear();
            for route in &routes {
                let mut rewind = Rewind { kafka, route, time_ms, options, available: None };
                rewound.push(Box::pin(rewind.run()).await.map_err(|error| match error.kind() {
                    ErrorKind::Invalid | ErrorKind::HistoryLost => {
                        refused(route.spec.table(), &error)
                    }
                    _ => error,
                })?);
            }
        }
        Ok(rewound)
    }
}

struct Rewind<'a> {
    kafka: &'a Kafka,
    route: &'a Route,
    time_ms: i64,
    options: Amending,
    /// Read once. What has been ingested since is still there.
    available: Option<Available>,
}

/// The rows that go.
#[derive(Default)]
struct Taken {
    /// The lowest offset of each source.
    from: Offsets,
    /// The highest offsets of the replayed rows that stay.
    staying: Offsets,
    lowest_version: Option<i64>,
}

impl Rewind<'_> {
    async fn run(&mut self) -> Result<Rewound> {
        let Some(table) = self.route.table().await? else { return Ok(self.nothing()) };
        let mut turn = Turn::new(&table);
        let outcome = async {
            loop {
                match self.attempt(&mut turn).await? {
                    Some(rewound) => return Ok(rewound),
                    None => turn.lost().await?,
                }
            }
        };
        let outcome = outcome.await;
        turn.end(outcome).await
    }

    fn nothing(&self) -> Rewound {
        Rewound { table: self.route.spec.table().clone(), rows: 0, files: 0, records: 0 }
    }

    /// `None` if another run committed first.
    async fn attempt(&mut self, turn: &mut Turn) -> Result<Option<Rewound>> {
        let mut tables = self.route.tables().await?.into_iter();
        let (Some(table), keyed) = (tables.next(), tables.next()) else {
            return Ok(Some(self.nothing()));
        };
        let table = table.reload().await?;
        table.check_writable()?;
        let (provenance, before) = (Provenance::load(&table).await?, table.position());
        let points =
            points_at(self.route, &table, &provenance, (self.time_ms, keyed.is_some())).await?;
        if points.is_empty() {
            // A run with the old query may be about to commit.
            let (fence, is_unmoved) = (
                Rewrite { is_barrier: true, ..Rewrite::new(Operation::Replace) },
                |now: &mut Position| now.sources == before.sources,
            );
            let is_done = self.options.dry_run
                || matches!(table.rewrite(&fence, is_unmoved).await?, Rewriting::Committed(_));
            return Ok(is_done.then(|| self.nothing()));
        }
        let available = match self.available.take() {
            Some(available) => available,
            None => self.probe(before, &points).await?,
        };
        turn.begin_attempt();
        let mut remover = RowRemover::new(&table, self.options.dry_run)?;
        let taken = self.take_rows(&table, &provenance, &points, &available, &mut remover).await?;
        let mut rewound = Rewound { rows: remover.rows, files: remover.files(), ..self.nothing() };
        let mut rewrite = Rewrite { is_barrier: true, ..remover.finish().await? };
        let (mut after, source) = (before.clone(), self.route.topic_id().to_string());
        for (&partition, &point) in &points {
            let Some(at) = after.sources.get_mut(&source).and_then(|it| it.get_mut(&partition))
            else {
                continue;
            };
            rewound.records += (at.next - point) as u64;
            // A trigger has moved on, and its next batch must not pass for the one that follows.
            raise_offset(&mut after.rolled_back_from, &source, partition, at.next);
            (at.next, at.gaps) = (point, at.gaps.saturating_sub(available.gaps(partition)));
        }
        let removed = match keyed {
            Some(keyed) => {
                self.undo(keyed, &table, &taken, &mut rewrite, &mut after).await?;
                after.version_shift +=
                    shift(&after, &source, &points, taken.lowest_version, available.oldest_ms);
                Offsets::new()
            }
            None => taken.from,
        };
        if self.options.dry_run {
            return Ok(Some(rewound));
        }
        for queue in
            Queue::of_table(&table).iter().filter(|queue| queue.source == self.route.topic_id())
        {
            if let Some(&point) = points.get(&queue.partition) {
                queue.take_out(&mut after, point, |offset| offset >= point).await?;
            }
        }
        after.retractions.add(&removed, &[(source, points)].into());
        self.available = Some(available);
        let advance = |now: &mut Position| {
            let is_unmoved = (&now.sources, &now.retractions, now.epoch)
                == (&before.sources, &before.retractions, before.epoch);
            let Position { sources, retractions, rolled_back_from, version_shift, .. } =
                after.clone();
            (now.sources, now.retractions, now.rolled_back_from) =
                (sources, retractions, rolled_back_from);
            (now.version_shift, now.paused_until_ms) = (version_shift, 0);
            is_unmoved
        };
        Ok(matches!(table.rewrite(&rewrite, advance).await?, Rewriting::Committed(_))
            .then_some(rewound))
    }

    async fn probe(&self, position: &Position, points: &PartitionOffsets) -> Result<Available> {
        let (mut ranges, source) = (
            watermarks(self.kafka, self.route, position).await?,
            self.route.topic_id().to_string(),
        );
        ranges.retain(|partition, _| points.contains_key(partition));
        for (partition, range) in &mut ranges {
            let point = points[partition];
            if range.start > point {
                return Err(Error::invalid(format_args!(
                    "partition {partition} of topic {} now starts at offset {}, and that time is at {point}",
                    self.route.topic(),
                    range.start
                )));
            }
            *range = point..position.partition(&source, *partition).map_or(point, |at| at.next);
        }
        Available::read(self.kafka, self.route, position, ranges).await
    }

    async fn take_rows(
        &self,
        table: &Table,
        provenance: &Provenance,
        points: &PartitionOffsets,
        available: &Available,
        remover: &mut RowRemover,
    ) -> Result<Taken> {
        let (log, mut taken) = (self.route.topic_id().to_string(), Taken::default());
        let version = self.route.spec.is_keyed().then_some(VERSION);
        let read = Read {
            keep_deleted: true,
            ..Read::columns(Provenance::COLUMNS.into_iter().chain(version))
        };
        let mut goes = |rows: &RecordBatch| {
            let (versions, mut goes) =
                (typed::<Int64Array>(rows, VERSION).ok(), vec![false; rows.num_rows()]);
            for (row, origin) in provenance.of(rows)?.into_iter().enumerate() {
                let Some(it) = origin.filter(|it| it.log == log) else { continue };
                let Some(point) = points.get(&it.partition) else { continue };
                let record = it.record.ok_or_else(|| {
                    Error::invalid("it is unknown which records a replay has landed since")
                })?;
                goes[row] = record >= *point;
                if !goes[row] && it.source != log {
                    raise_offset(&mut taken.staying, it.source, it.partition, it.offset);
                } else if goes[row] && available.lacks(it.partition, record) {
                    return Err(Error::invalid(format_args!(
                        "partition {} of topic {} no longer has offset {record}, as after its compaction",
                        it.partition,
                        self.route.topic()
                    )));
                } else if goes[row] {
                    lower_offset(&mut taken.from, it.source, it.partition, it.offset);
                    let version = versions.as_ref().map(|versions| versions.value(row));
                    taken.lowest_version = taken.lowest_version.into_iter().chain(version).min();
                }
            }
            Ok(BooleanArray::from(goes))
        };
        for file in table.files().await? {
            if has_rows_since(table, &file, self.time_ms) {
                remover.remove(&file, read.clone(), &mut goes).await?;
            }
        }
        Ok(taken)
    }

    async fn undo(
        &self,
        keyed: Table,
        changelog: &Table,
        taken: &Taken,
        rewrite: &mut Rewrite,
        after: &mut Position,
    ) -> Result<()> {
        let Some(lowest) = taken.lowest_version else { return Ok(()) };
        for (source, partition, last) in frazil_lake::each_offset(&taken.staying) {
            if taken
                .from
                .get(source)
                .and_then(|it| it.get(&partition))
                .is_some_and(|from| *from < last)
            {
                return Err(Error::invalid("older dead letters were replayed after newer ones"));
            }
        }
        let pipeline = self.route.spec.pipeline.position_name();
        let (mut undos, mut highest) =
            (AmendmentRows::new(changelog, pipeline, Amendment::Undo), Version(lowest));
        let mut changes = Undoing::new(keyed, changelog.clone(), &taken.from)
            .await?
            .changes(self.options.memory_bytes);
        while let Some(changes) = changes.try_next().await? {
            highest = typed::<Int64Array>(&changes, VERSION)?
                .values()
                .iter()
                .fold(highest, |max, it| max.max(Version(*it)));
            if !self.options.dry_run {
                undos.write(&changes).await?;
            }
        }
        let mut undos = undos.finish().await?;
        undos.advances.iter_mut().for_each(|it| it.to.last_version = highest);
        undos.apply_to(after);
        rewrite.added.extend(undos.files);
        for at in after.sources.entry(self.route.topic_id().to_string()).or_default().values_mut() {
            at.last_version =
                at.last_version.max(Versions::above_in_slot(highest, at.last_version));
        }
        Ok(())
    }
}

/// What lifts the records that come again above every version that their partitions have given, so that
/// their times still order them. The earliest of them may have left no row.
fn shift(
    position: &Position,
    source: &str,
    points: &PartitionOffsets,
    lowest_version: Option<i64>,
    oldest_ms: Option<i64>,
) -> i64 {
    let by_time =
        oldest_ms.map(|ms| ms.saturating_mul(1_000_000).saturating_add(position.version_shift));
    let given = points.keys().filter_map(|partition| position.partition(source, *partition));
    let highest = given.map(|at| Versions::above(Versions::above(at.last_version)).0).max();
    let lowest = lowest_version.into_iter().chain(by_time).min();
    highest.zip(lowest).map_or(0, |(highest, lowest)| highest.saturating_sub(lowest).max(0))
}

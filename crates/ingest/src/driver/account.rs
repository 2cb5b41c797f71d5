//! What became of each record of a pending commit: rows with their origins and versions, a dead
//! letter, or a count.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use frazil_base::{Context, Error, Offset, Result, Version};
use frazil_definitions::BadData;
use frazil_keyed::{DroppedChanges, InPosition};
use frazil_lake::columns::{ORIGIN, VERSION};
use frazil_lake::{Position, SourceId, offset_of};

use super::partitions::{Partition, Partitions};
use super::versions::{Versions, replayed};
use crate::chunk::{Chunk, Origin};
use crate::convert::Converted;
use crate::dead_letters::DeadLetter;
use crate::route::Route;
use crate::summary::Summary;

pub(super) struct Account {
    route: Arc<Route>,
    pub partitions: Partitions,
    pub summary: Summary,
    /// Of the letters that are not stored yet.
    pub dead_letter_bytes: usize,
}

impl Account {
    pub fn new(route: &Arc<Route>, start: Position) -> Self {
        let (route, partitions) = (route.clone(), Partitions::new(start));
        Self { route, partitions, summary: Summary::default(), dead_letter_bytes: 0 }
    }

    pub fn partition(&mut self, source: &SourceId, partition: i32) -> &mut Partition {
        self.partitions.get(source, partition, self.route.env().now_ms())
    }

    pub fn rolled_back_from(&self, origin: &Origin) -> Offset {
        let all = &self.partitions.start.rolled_back_from;
        offset_of(all, &origin.source.to_string(), origin.partition)
    }

    /// Sets a chunk's bad records aside, and gives its rows their origins and versions. Chunks of
    /// one partition must come in order.
    pub fn enter(
        &mut self,
        chunk: &Chunk,
        mut converted: Converted,
        replay: Option<(Offset, Vec<DeadLetter>)>,
    ) -> Result<Option<RecordBatch>> {
        let (origin, now_ms) = (&chunk.origin, self.route.env().now_ms());
        self.check_truncate(origin, &converted)?;
        self.route.note_ignored(&converted.ignored_fields);
        let (versions, mut dead_versions) = match &replay {
            _ if !self.route.spec.is_keyed() => Default::default(),
            Some((_, letters)) => (replayed(letters, &converted.record_of_row), BTreeMap::new()),
            None => self.give_versions(chunk, &converted, now_ms),
        };
        let mut rows = converted.rows.take();
        if let Some(rows) = &mut rows {
            let offset = |record: &u32| match &replay {
                Some((first, _)) => first.0 + i64::from(*record),
                None => chunk.records[*record as usize].offset.0,
            };
            let offsets = converted.record_of_row.iter().map(offset).collect();
            let partition = self.partition(&origin.source, origin.partition);
            let mut own =
                Vec::from_iter(ORIGIN.into_iter().zip(partition.origin_columns(offsets, now_ms)));
            if self.route.spec.is_keyed() {
                let versions = Int64Array::from_iter_values(versions.iter().map(|it| it.0));
                own.push((VERSION, Arc::new(versions)));
            }
            let mut columns = rows.columns().to_vec();
            for (name, column) in own {
                columns
                    [rows.schema_ref().index_of(name).or_internal("the table lacks a column")?] =
                    column;
            }
            *rows =
                RecordBatch::try_new(rows.schema(), columns).or_internal("cannot place rows")?;
            // A source that states its columns sends nothing twice, and nothing late.
            if self.route.spec.is_keyed() && chunk.stated.is_none() {
                let dropped = DroppedChanges::load(&self.partitions.start)?;
                dead_versions.extend(converted.reject_late(rows, &dropped)?);
            }
        }
        self.summary.rows += converted.record_of_row.len() as u64;
        if let Some((_, letters)) = replay {
            for (record, reason) in converted.rejected {
                self.keep_dead(origin, letters[record as usize].with_reason(reason));
            }
        } else {
            let records = chunk.records_at(converted.rejected.keys().copied().collect())?;
            for ((index, reason), record) in converted.rejected.into_iter().zip(records) {
                let version = dead_versions.get(&index).copied();
                self.reject(origin, DeadLetter::new(origin, &record, reason, version, now_ms))?;
            }
        }
        Ok(rows)
    }

    fn give_versions(
        &mut self,
        chunk: &Chunk,
        converted: &Converted,
        now_ms: i64,
    ) -> (Vec<Version>, BTreeMap<u32, Version>) {
        let (source, partition) = (&chunk.origin.source, chunk.origin.partition);
        let last = self.partition(source, partition).position().last_version;
        let mut versions = Versions::new(&self.partitions.start, source, partition, last);
        let given = versions.for_chunk(chunk, converted, now_ms);
        self.partition(source, partition).position().last_version = versions.last();
        given
    }

    fn reject(&mut self, origin: &Origin, letter: DeadLetter) -> Result<()> {
        match self.route.spec.pipeline.settings.bad_data {
            BadData::Fail => {
                return Err(Error::needs_repair(format_args!(
                    "offset {} of {} partition {} cannot become a row: {}. The pipeline has \
                     bad_data = 'fail': mend its definition, or set bad_data = 'dead_letter'.",
                    letter.offset, letter.source, letter.partition, letter.reason
                )));
            }
            BadData::Drop => {
                self.partition(&origin.source, origin.partition).position().dropped += 1;
                self.summary.dropped += 1;
            }
            BadData::DeadLetter => self.keep_dead(origin, letter),
        }
        Ok(())
    }

    pub fn keep_dead(&mut self, origin: &Origin, letter: DeadLetter) {
        self.dead_letter_bytes += letter.size();
        self.partition(&origin.source, origin.partition).dead_letters.push(letter);
        self.summary.dead_letters += 1;
    }

    fn check_truncate(&self, origin: &Origin, converted: &Converted) -> Result<()> {
        let has_others = || {
            let known = self.partitions.start.sources.get(&origin.source.to_string());
            origin.has_siblings || known.is_some_and(|it| it.keys().any(|p| *p != origin.partition))
        };
        if converted.has_unplaced_truncate && has_others() && !self.route.spec.sink.append_only {
            return Err(Error::needs_repair(format_args!(
                "topic {} has a TRUNCATE with no position in the source's log, and several \
                 partitions, so it is unknown which rows it removes. Write to a new table from a \
                 new snapshot of the source, or use a topic with one partition.",
                origin.topic
            )));
        }
        Ok(())
    }
}

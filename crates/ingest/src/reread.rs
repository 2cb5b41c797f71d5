//! Reads records that the position covers once more, for the rows of a data file that is lost.
//!
//! Invariant: the new rows lie between their surviving neighbours in `_version` and in
//! `_ingested_at`, as the lost ones did. Merges and readers rely on both orders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use arrow::error::Result as ArrowResult;
use frazil_base::{Context, Error, Offset, Result, Version};
use frazil_formats::Record;
use frazil_keyed::{DroppedChanges, InPosition};
use frazil_lake::columns::{INGESTED_AT, OFFSET, PARTITION, SOURCE, VERSION};
use frazil_lake::storage::is_damage;
use frazil_lake::{Input, NewFile, PartitionPosition, Position, Read, ScanFile, SourceId, Table};
use futures::TryStreamExt;

use crate::chunk::Chunk;
use crate::dead_letters::{GRACE_MS, Queue};
use crate::driver::{Pull, Versions};
use crate::erasures::Erasures;
use crate::ingestor::{Ingestor, Reads};
use crate::kafka::TIMEOUT;
use crate::route::Route;
use crate::source::{Content, Source, SourceBatch, Then};
use crate::sources::{FileSource, First, Share, TopicSource};

impl Ingestor {
    /// Writes the rows of those offsets, in sorted ranges, that the source still has. It commits
    /// nothing and makes no dead letters. Only a topic, or a file of an append table, can give any.
    /// A source that cannot be read is an error, since the fault may be this machine's.
    /// `survivors` are the data files that hold the rest of the table.
    pub async fn read_again(
        &self,
        table: &Table,
        survivors: &[ScanFile],
        source: &str,
        partition: i32,
        offsets: &[Range<Offset>],
    ) -> Result<Vec<NewFile>> {
        let at = table.position().partition(source, partition);
        let (Ok(id), Some(at), Some(first)) = (source.parse::<SourceId>(), at, offsets.first())
        else {
            return Ok(Vec::new());
        };
        let route = match &id.input {
            Input::Topic(topic) => self.route_for(topic).ok(),
            Input::File(_) if !self.spec().is_keyed() => self.only_route().ok(),
            _ => None,
        };
        // Which records a trunk has kept depends on the values that were listed at the time.
        let route = match route {
            Some(trunk) if trunk.routing().is_some() => {
                let is_it =
                    |it: &Arc<Route>| it.value().is_some() && it.sink_name() == table.name();
                self.known_routes().await?.into_iter().find(is_it)
            }
            route => route,
        };
        let Some(route) = route.filter(|route| route.source_id(id.input.clone()) == id) else {
            return Ok(Vec::new());
        };
        let lost = Lost { route: &route, table, survivors, id: &id, partition, at, offsets };
        let (mut position, pull) = (Position::default(), &Pull::default());
        if let Input::File(path) = &id.input {
            let mut file = FileSource::open(&route, Path::new(path), pull.csv).await?;
            // This seek fails if the file has changed.
            file.seek(table.position()).await?;
            return lost.write(&mut file, &position).await;
        }
        let Reads::Kafka(kafka) = &self.reads else { return Ok(Vec::new()) };
        let (broker, partitions) = (&*kafka.broker, vec![partition]);
        let has_it = kafka.partitions(route.topic(), TIMEOUT).await?.contains(&partition);
        let asked = &partitions[..usize::from(has_it)];
        let marks = broker.watermarks(route.topic(), asked, TIMEOUT).await?.remove(&partition);
        let Some(marks) = marks.filter(|marks| marks.end >= at.next) else {
            return Ok(Vec::new());
        };
        let start = PartitionPosition { next: first.start.max(marks.start), ..Default::default() };
        position.sources.insert(source.to_owned(), [(partition, start)].into());
        let (route, origin, state) = (&*route, route.topic_origin().await?, Default::default());
        let (first, share) = (First::Low, &Share::All);
        let mut topic =
            TopicSource { route, broker, origin, partitions, first, share, pull, state };
        lost.write(&mut topic, &position).await
    }
}

struct Lost<'a> {
    route: &'a Route,
    table: &'a Table,
    survivors: &'a [ScanFile],
    id: &'a SourceId,
    partition: i32,
    at: &'a PartitionPosition,
    offsets: &'a [Range<Offset>],
}

/// A surviving row's offset, version and `_ingested_at`.
type Neighbour = (Offset, Version, i64);

impl Lost<'_> {
    /// The range that holds the offset, or else the next one.
    fn range_of(&self, offset: Offset) -> usize {
        self.offsets.partition_point(|range| range.end <= offset)
    }

    async fn write(&self, source: &mut dyn Source, from: &Position) -> Result<Vec<NewFile>> {
        let (neighbours, (letters, unknown_until_ms)) =
            (self.neighbours().await?, self.letters().await?);
        let is_wanted = |record: &Record| {
            let range = self.offsets.get(self.range_of(record.offset));
            range.is_some_and(|range| range.contains(&record.offset))
                && !letters.contains_key(&record.offset)
                && unknown_until_ms.is_none_or(|until_ms| record.timestamp_ms > Some(until_ms))
        };
        let mut versions = Versions::again(self.table.position(), self.id, self.partition);
        let erasures = Erasures::load(self.table).await?;
        let (mut writer, env) = (self.table.writer(), self.table.env());
        let (mut then, mut reached) = (Then::Seek, Offset(0));
        while then != Then::End && self.range_of(reached) < self.offsets.len() {
            if then == Then::Seek {
                source.seek(from).await?;
            }
            let batches;
            (batches, then) = source.poll().await?;
            for SourceBatch { origin, content } in batches {
                let (Content::Pulled(mut records) | Content::Unnumbered(mut records)) = content
                else {
                    continue;
                };
                reached = records.last().map_or(reached, |last| last.offset.next());
                records.retain(is_wanted);
                if self.at.newest_ms.is_some()
                    && records.iter().any(|it| it.timestamp_ms > self.at.newest_ms)
                {
                    return Err(Error::needs_repair("the topic seems to have been recreated"));
                }
                let records = self.route.own_records(records).await?;
                origin.decoder.fetch_schemas(&records).await?;
                self.route.fetch_hash_key().await?;
                let plan = self.route.known_plan(&origin.decoder, Some(self.table)).await?;
                let (chunk, table, now_ms) =
                    (Chunk::new(origin, records), self.table.clone(), env.now_ms());
                let convert = move || Ok((plan.convert(&chunk, &table, now_ms)?, chunk));
                let (mut converted, chunk) = env.compute(convert).await?;
                erasures.sift(&chunk, &mut converted, &self.table.former_names())?;
                let Some(rows) = &converted.rows else { continue };
                let mut placed = Vec::new();
                for &index in &converted.record_of_row {
                    let Record { offset, timestamp_ms, .. } = chunk.records[index as usize];
                    let after = neighbours.partition_point(|it| it.0 <= offset);
                    let (next, above, ingested) = neighbours[after.min(neighbours.len() - 1)];
                    let below = after.checked_sub(1).map(|before| neighbours[before].1);
                    let dead =
                        letters.range(..offset).next_back().and_then(|(_, version)| *version);
                    let time_ms = converted.sent_ms.get(&index).copied().or(timestamp_ms);
                    let version = versions.between(below, dead, time_ms, above, next - offset);
                    if version >= above && self.route.spec.is_keyed() {
                        return Err(Error::needs_repair("the changes no longer fit their places"));
                    }
                    placed.push((offset, version, ingested));
                }
                let mut rows = self.with_origins(rows, &placed).or_internal("cannot place rows")?;
                if self.route.spec.is_keyed() {
                    converted
                        .reject_late(&mut rows, &DroppedChanges::load(self.table.position())?)?;
                }
                writer.write(&rows).await?;
            }
        }
        writer.finish().await
    }

    fn with_origins(&self, rows: &RecordBatch, placed: &[Neighbour]) -> ArrowResult<RecordBatch> {
        let longs = |of: fn(&Neighbour) -> i64| {
            Arc::new(Int64Array::from_iter_values(placed.iter().map(of)))
        };
        let column = |(field, column): (&FieldRef, &ArrayRef)| -> ArrowResult<ArrayRef> {
            Ok(match field.name().as_str() {
                SOURCE => Arc::new(StringArray::new_repeated(self.id.to_string(), placed.len())),
                PARTITION => Arc::new(Int32Array::from_value(self.partition, placed.len())),
                OFFSET => longs(|it| it.0.0),
                VERSION if self.route.spec.is_keyed() => longs(|it| it.1.0),
                INGESTED_AT => cast(&*longs(|it| it.2), field.data_type())?,
                _ => column.clone(),
            })
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(column);
        RecordBatch::try_new(rows.schema(), columns.collect::<ArrowResult<_>>()?)
    }

    /// In order: the first and the last row between each two ranges, and one for the position.
    async fn neighbours(&self) -> Result<Vec<Neighbour>> {
        const FAILED: &str = "cannot read where rows came from";
        let version = if self.route.spec.is_keyed() { VERSION } else { OFFSET };
        let columns = [OFFSET, version, INGESTED_AT, PARTITION, SOURCE];
        let mut read = Read { keep_deleted: true, ..Read::columns(columns) };
        read.columns.iter_mut().for_each(Vec::dedup);
        let (name, mut ends) = (self.id.to_string(), BTreeMap::<usize, [Neighbour; 2]>::new());
        for file in self.survivors {
            let batches = async { self.table.open(file).await?.read(&read)?.try_collect().await };
            let batches: Vec<RecordBatch> = match batches.await {
                Err(error) if is_damage(&error) => continue,
                batches => batches?,
            };
            for batch in batches {
                let sources = batch.column(batch.num_columns() - 1).as_string::<i32>();
                let is_own = sources.iter().map(|source| Some(source == Some(&name))).collect();
                let batch = filter_record_batch(&batch, &is_own).or_internal(FAILED)?;
                let longs = |name: &&str| cast(&batch[*name], &DataType::Int64).or_internal(FAILED);
                let longs = columns[..4].iter().map(longs).collect::<Result<Vec<_>>>()?;
                let long =
                    |column: usize, row| longs[column].as_primitive::<Int64Type>().value(row);
                for row in
                    (0..batch.num_rows()).filter(|row| long(3, *row) == i64::from(self.partition))
                {
                    let it = (Offset(long(0, row)), Version(long(1, row)), long(2, row));
                    let [first, last] = ends.entry(self.range_of(it.0)).or_insert([it; 2]);
                    (*first, *last) = (it.min(*first), it.max(*last));
                }
            }
        }
        let end = (self.at.next, Versions::above(self.at.last_version), self.at.ingested_ms * 1000);
        Ok(ends.into_values().flatten().chain([end]).collect())
    }

    /// The records that became dead letters, which a replay lands or has landed, with their versions.
    /// Where the files of replayed letters are gone, any record up to the given time may be one.
    async fn letters(&self) -> Result<(BTreeMap<Offset, Option<Version>>, Option<i64>)> {
        let (pipeline, position) = (&self.route.spec.pipeline, self.table.position());
        let is_own = |queue: &Queue| (&queue.source, queue.partition) == (self.id, self.partition);
        let Some(queue) = Queue::all(self.table, pipeline).into_iter().find(is_own) else {
            return Ok(Default::default());
        };
        let [own, again] = &queue.chains;
        let (mut letters, is_whole) = own.still_stored().await?;
        letters.extend(again.newest(usize::MAX).await?);
        let replayed = position.partition(&queue.replay_source().to_string(), self.partition);
        let kept_ms = pipeline.dead_letters.retention_ms.unwrap_or(u64::MAX).min(GRACE_MS as u64);
        let is_unknown = !is_whole && replayed.is_some_and(|at| at.next > Offset(0));
        let letters = letters.into_iter().map(|letter| (letter.offset, letter.version));
        Ok((letters.collect(), is_unknown.then(|| self.table.env().now_ms() - kept_ms as i64)))
    }
}

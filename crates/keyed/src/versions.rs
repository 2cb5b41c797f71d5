//! Every known version of each row of a keyed table, with the span of time in which it was valid.
//!
//! Only keys and bookkeeping are held while the fold runs. Values are fetched as rows are given.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
    StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use frazil_base::{Context, Error, Result, Version};
use frazil_lake::batches::{columns_of, row_positions, typed};
use frazil_lake::columns::{INGESTED_AT, OFFSET, OP, PARTITION, VALID_FROM, VALID_TO, VERSION};
use frazil_lake::schema::conform_batch;
use frazil_lake::{BatchStream, Offsets, Read, ScanFile, Table, offset_of};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::changes::{BYTES_PER_CHANGE, Changes, EventMaker, key_index, may_have_key_changes};
use crate::dropped::DroppedChanges;
use crate::fold::{Event, Lives, Op, Origin, Rank, RowId, Span, TruncationLog, Truncations};
use crate::pin::{following, is_counted, merged_cursor};
use crate::rows::{Input, NewRows, Projection};
use crate::shard::Shard;
use crate::state::{FoldState, InPosition};
use crate::window::{check_order, former_table};

const UTC: &str = "+00:00";
const READ_AHEAD_BYTES: usize = 100 << 20;

/// A version has the changelog's columns without its offsets, plus `_valid_from` and `_valid_to`.
/// Deletes and TRUNCATEs are among them, since later changes are judged by those.
#[derive(Clone)]
pub struct RowVersions {
    pub keyed: Table,
    /// Loaded after `keyed`, so that it is not behind it.
    pub changelog: Table,
    schema: SchemaRef,
}

impl RowVersions {
    pub fn new(keyed: &Table, changelog: Table) -> Result<Self> {
        if is_counted(keyed) {
            return Err(Error::invalid(format_args!(
                "the source of {} has no key, so its rows have no versions for a temporal join. \
                 Declare a PRIMARY KEY, or join it without FOR SYSTEM_TIME.",
                keyed.name()
            )));
        }
        let stored = changelog.arrow_schema().fields().iter();
        let stored = stored.filter(|it| ![PARTITION, OFFSET, INGESTED_AT].contains(&&**it.name()));
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
        let span = [VALID_FROM, VALID_TO].map(|name| Field::new(name, time.clone(), true));
        let fields = stored.map(|field| (**field).clone().with_nullable(true)).chain(span);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { keyed: following(keyed, &changelog)?, changelog, schema })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// All versions that the table, its changelog and `earlier` know of, in some of their `columns`.
    /// It reads the tables once for each part of the keys that fits in `memory_bytes`.
    pub fn read(
        &self,
        columns: SchemaRef,
        earlier: Option<Table>,
        memory_bytes: usize,
    ) -> BatchStream {
        let this = self.clone();
        let start = async move {
            let (mut inputs, mut rows) = (Vec::new(), 0);
            let tables = [(&this.changelog, Origin::New), (&this.keyed, Origin::Row)];
            let earlier = earlier.as_ref().map(|table| (table, Origin::Versioned));
            for (table, origin) in Vec::from_iter(tables.into_iter().chain(earlier)) {
                let files = table.files().await?;
                rows += files.iter().map(ScanFile::rows).sum::<u64>();
                inputs.push((origin, Part::Files(table.clone(), files)));
            }
            if !this.changelog.position().floor.is_empty() {
                let applied = FoldState::load(this.keyed.position())?.truncations;
                if let Some(former) = former_table(&this.keyed, &this.changelog, &applied)? {
                    let files = former.files().await?;
                    inputs.push((Origin::FormerRow, Part::Files(former, files)));
                }
            }
            let merged = Some(merged_cursor(&this.keyed));
            let merged = merged.filter(|merged| merged.table == Some(this.changelog.uuid()));
            let merged = merged.map(|merged| merged.offsets).unwrap_or_default();
            let shards = rows.div_ceil((memory_bytes / BYTES_PER_CHANGE).max(1) as u64).max(1);
            Reading::new(this, columns, inputs, merged)?.versions(shards).await
        };
        stream::once(start).try_flatten().boxed()
    }

    /// What `earlier` versions become with `changes`. Every version of each key that occurs must be
    /// there, those of the keys that it took values from, and every TRUNCATE.
    pub async fn extend(
        &self,
        earlier: &[RecordBatch],
        changes: &[RecordBatch],
    ) -> Result<BatchStream> {
        let inputs = [(Origin::New, changes), (Origin::Versioned, earlier)];
        let inputs = inputs.map(|(origin, batches)| (origin, Part::Batches(batches.to_vec())));
        Reading::new(self.clone(), self.schema.clone(), inputs.into(), Offsets::new())?
            .versions(1)
            .await
    }

    /// The highest version that the changelog has dropped. No version above it is ever obsolete.
    pub fn horizon(&self) -> Result<Version> {
        Ok(DroppedChanges::load(self.changelog.position())?.horizon())
    }

    /// Which of `versions` bear neither on any row from `time_us` on, nor on a change still to come.
    pub fn obsolete(&self, versions: &RecordBatch, time_us: i64) -> Result<BooleanArray> {
        let dropped = DroppedChanges::load(self.changelog.position())?;
        let (ops, numbers) =
            (typed::<StringArray>(versions, OP)?, typed::<Int64Array>(versions, VERSION)?);
        let from: TimestampMicrosecondArray = typed(versions, VALID_FROM)?;
        let to: TimestampMicrosecondArray = typed(versions, VALID_TO)?;
        let is_obsolete = |row: usize| match (Op::of(ops.value(row)), Version(numbers.value(row))) {
            (Some(Op::Delete), version) => from.value(row) <= time_us && dropped.bars(version),
            (_, version) => {
                to.is_valid(row) && to.value(row) <= time_us && version <= dropped.horizon()
            }
        };
        Ok(Vec::from_iter((0..versions.num_rows()).map(is_obsolete)).into())
    }
}

enum Part {
    Files(Table, Vec<ScanFile>),
    Batches(Vec<RecordBatch>),
}

/// The bookkeeping of some changes, versions or rows, and where each lies.
struct Chunk {
    origin: Origin,
    changes: Changes,
    ids: Vec<RowId>,
}

struct Reading {
    of: RowVersions,
    key: Vec<String>,
    columns: SchemaRef,
    /// `columns` without the span.
    projection: Projection,
    bookkeeping: Projection,
    /// Each with the number of its first input.
    parts: Vec<(Origin, Part, usize)>,
    inputs: Vec<Input>,
    /// How far the changes that the table's rows stand for reach.
    merged: Offsets,
    applied: Truncations,
    dropped: DroppedChanges,
    truncations: TruncationLog,
    /// The row of each TRUNCATE that counts, and its span.
    truncation_rows: Vec<(RowId, i64, Option<i64>)>,
    /// Keys between which values pass. Every shard holds their events.
    linked: Vec<Vec<ArrayRef>>,
}

impl Reading {
    fn new(
        of: RowVersions,
        columns: SchemaRef,
        given: Vec<(Origin, Part)>,
        merged: Offsets,
    ) -> Result<Self> {
        let (changelog, key) = (&of.changelog, of.keyed.key());
        let names = columns.fields().iter().map(|field| field.name().as_str());
        let projection =
            Projection::new(changelog, names.filter(|it| ![VALID_FROM, VALID_TO].contains(it)))?;
        let (mut parts, mut inputs) = (Vec::new(), Vec::new());
        for (origin, part) in given {
            let first = inputs.len();
            match &part {
                Part::Files(table, files) => inputs.extend(Input::files(table, files)),
                Part::Batches(batches) => {
                    for batch in batches {
                        inputs.push(Input::Batch(projection.hold(batch)?));
                    }
                }
            }
            parts.push((origin, part, first));
        }
        Ok(Self {
            bookkeeping: Projection::new(changelog, Changes::columns(changelog, &key))?,
            applied: FoldState::load(of.keyed.position())?.truncations,
            dropped: DroppedChanges::load(changelog.position())?,
            truncations: TruncationLog::default(),
            truncation_rows: Vec::new(),
            linked: Vec::new(),
            of,
            key,
            columns,
            projection,
            parts,
            inputs,
            merged,
        })
    }

    /// Of all batches, and of the files that `wanted` accepts.
    fn chunks(
        &self,
        wanted: impl Fn(&Table, &ScanFile) -> bool,
    ) -> BoxStream<'static, Result<Chunk>> {
        let mut streams = Vec::new();
        for &(origin, ref part, first) in &self.parts {
            let schema = self.bookkeeping.schema.clone();
            let chunk = move |input: usize, batch: &RecordBatch, rows: &[u64]| {
                let ids = rows.iter().map(|row| RowId::new(input, *row)).collect::<Result<_>>()?;
                Ok(Chunk { origin, changes: Changes::new(conform_batch(batch, &schema)?)?, ids })
            };
            streams.push(match part {
                Part::Batches(batches) => {
                    let all = |batch: &RecordBatch| Vec::from_iter(0..batch.num_rows() as u64);
                    let chunks =
                        (first..).zip(batches).map(|(input, it)| chunk(input, it, &all(it)));
                    stream::iter(Vec::from_iter(chunks)).boxed()
                }
                Part::Files(table, files) => {
                    let files = (first..).zip(files.iter().cloned());
                    let (inputs, files): (Vec<_>, _) =
                        files.filter(|it| wanted(table, &it.1)).unzip();
                    let read = Read {
                        row_positions: true,
                        ..Read::columns(self.bookkeeping.names_in(table))
                    };
                    let digest = move |file: usize, batch: RecordBatch| {
                        chunk(inputs[file], &batch, row_positions(&batch)?)
                    };
                    table.scan(files, READ_AHEAD_BYTES, move |_, _| read.clone(), digest)
                }
            });
        }
        stream::iter(streams).flatten().boxed()
    }

    async fn versions(mut self, shards: u64) -> Result<BatchStream> {
        self.survey(shards > 1).await?;
        let this = Arc::new(self);
        let of_shard = move |shard| this.clone().of_shard(shard);
        Ok(stream::iter(Shard::all(shards)).then(of_shard).try_flatten().boxed())
    }

    /// Finds what concerns every shard.
    async fn survey(&mut self, is_sharded: bool) -> Result<()> {
        let mut chunks = self.chunks(|table, file| {
            table.column(&self.key[0]).is_ok_and(|key| file.bounds(key).nulls != Some(0))
                || is_sharded && may_have_key_changes(table, file, &self.key)
        });
        let mut found = Vec::new();
        while let Some(Chunk { changes, ids, .. }) = chunks.try_next().await? {
            found.extend(changes.truncations().map(|(row, shard, it)| (shard, it, Some(ids[row]))));
            if is_sharded && changes.has_key_changes() {
                let carries = changes.carries()?;
                self.linked.push(carries.other_keys(&self.key)?);
                self.linked.push(columns_of(&carries.batch, &self.key)?);
            }
        }
        // The changelog may have dropped those that the table has applied.
        found.extend(self.applied.each().map(|(shard, it)| (shard.cloned(), it.clone(), None)));
        found.sort_by_key(|(_, truncation, _)| truncation.rank.version);
        found.dedup_by(|a, b| (&a.0, a.1.rank) == (&b.0, b.1.rank));
        let mut counting = Vec::new();
        for (shard, next, id) in found {
            let was_applied =
                self.applied.last(shard.as_deref()).is_some_and(|it| it.rank == next.rank);
            let may_repeat = was_applied || !self.dropped.may_follow(&self.of.changelog, &next);
            if self.truncations.add(shard.clone(), next.clone(), may_repeat) {
                counting.extend(id.map(|id| (id, shard, next)));
            }
        }
        for (id, shard, it) in counting {
            let until_us = self.truncations.next_time(shard.as_deref(), &it);
            self.truncation_rows.push((id, it.time_us(), until_us));
        }
        Ok(())
    }

    async fn of_shard(self: Arc<Self>, shard: Shard) -> Result<BatchStream> {
        let mut index = key_index(&self.of.changelog, &self.key)?;
        self.linked.iter().try_for_each(|keys| index.insert(keys).map(drop))?;
        let (linked, mut events, mut lacks_values) = (index.count(), Vec::new(), false);
        let emptied = self.truncations.last.since(&self.applied);
        let mut chunks = self.chunks(|_, _| true);
        while let Some(Chunk { origin, mut changes, mut ids }) = chunks.try_next().await? {
            if origin == Origin::New {
                check_order(&self.of.keyed, &self.truncations.last, &changes)?;
            } else if origin == Origin::FormerRow && !lacks_values {
                // These come last, and serve only to give values.
                break;
            }
            if shard.count > 1 {
                let keys = columns_of(&changes.batch, &self.key)?;
                let mut wanted = Vec::from_iter(shard.rows(&index, &keys)?.values());
                for (row, key) in index.find(&keys)? {
                    wanted[row] |= (key as usize) < linked;
                }
                ids = ids.into_iter().zip(&wanted).filter(|it| *it.1).map(|it| it.0).collect();
                changes = changes.filter(&wanted.into())?;
            }
            if changes.has_key_changes() {
                index.insert(&changes.other_keys(&self.key)?)?;
            }
            let keys = index.insert(&columns_of(&changes.batch, &self.key)?)?;
            let mut maker = EventMaker::new(&changes, &self.projection.names, &self.key, &index)?;
            for (row, (key, id)) in keys.into_iter().zip(ids).enumerate() {
                if let Some(event) = maker.event(row, key, origin, id) {
                    lacks_values |= !event.unchanged().is_empty();
                    self.add_event(event, (&changes, row), &emptied, &mut events);
                }
            }
        }
        let (lives, own) = (Lives::new(index.count(), events), shard.keys(&index));
        Ok(self.rows_of(lives.spans(|key| own[key as usize], self.dropped.horizon()), shard))
    }

    /// `emptied` are the TRUNCATEs that the next merge applies.
    fn add_event(
        &self,
        mut event: Event,
        (changes, row): (&Changes, usize),
        emptied: &Truncations,
        events: &mut Vec<(Event, Option<i64>)>,
    ) {
        let (source, partition, offset) = changes.origin(row);
        let emptied = emptied.over(changes.shard(row)).next();
        let mut end = self.truncations.end_of(source, changes.shard(row), event.rank());
        if !changes.has_time(row) && event.log_position.is_none() {
            event.time_us = Rank::sent_us(event.version);
        }
        match event.origin {
            Origin::New
                if emptied.is_none() && offset < offset_of(&self.merged, source, partition) =>
            {
                event.origin = Origin::Merged;
            }
            Origin::Row | Origin::FormerRow => {
                event.op = Op::Read;
                end = emptied.map(|truncation| end.unwrap_or(truncation.time_us()));
            }
            // It holds the values that were found for it, whose own changes may be gone.
            Origin::Versioned if event.op != Op::Delete && !event.unchanged().is_empty() => {
                events
                    .push((Event::row(event.key, event.version, Origin::FormerRow, event.id), end));
            }
            _ => {}
        }
        events.push((event, end));
    }

    fn rows_of(&self, mut spans: Vec<Span>, shard: Shard) -> BatchStream {
        spans.sort_unstable_by_key(|span| span.base.id);
        let mut rows = NewRows::new(self.projection.clone(), self.inputs.clone());
        let mut times = Vec::with_capacity(spans.len());
        for Span { base, patches, until_us } in spans {
            rows.push(base.id, &patches);
            times.push((base.time_us, until_us));
        }
        for &(id, from_us, until_us) in self.truncation_rows.iter().filter(|_| shard.index == 0) {
            rows.push(id, &Vec::new());
            times.push((from_us, until_us));
        }
        let (columns, mut given) = (self.columns.clone(), 0);
        let with_spans = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            given += batch.num_rows();
            with_spans(&batch, &times[given - batch.num_rows()..given], &columns)
        };
        Arc::new(rows).part(0, 1).map(with_spans).boxed()
    }
}

fn with_spans(
    rows: &RecordBatch,
    spans: &[(i64, Option<i64>)],
    columns: &SchemaRef,
) -> Result<RecordBatch> {
    let times = |of: fn(&(i64, Option<i64>)) -> Option<i64>| -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_iter(spans.iter().map(of)).with_timezone(UTC))
    };
    let column = |name: &str| match name {
        VALID_FROM => times(|span| Some(span.0)),
        VALID_TO => times(|span| span.1),
        // A row of the table stands for a change that has expired.
        OP if rows[OP].null_count() > 0 => {
            let letters = rows[OP].as_string::<i32>().iter().map(|op| op.unwrap_or("r"));
            Arc::new(StringArray::from_iter_values(letters))
        }
        _ => rows[name].clone(),
    };
    let arrays = columns.fields().iter().map(|field| column(field.name())).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(spans.len()));
    RecordBatch::try_new_with_options(columns.clone(), arrays, &options)
        .or_internal("making versions")
}

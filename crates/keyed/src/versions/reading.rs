//! One fold of changes, rows and earlier versions into versions, a shard of the keys at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use frazil_base::{Context, Error, Result, Version};
use frazil_lake::batches::{columns_of, row_positions, typed};
use frazil_lake::columns::{DELETED_AT, OP, VALID_FROM, VALID_TO};
use frazil_lake::schema::conform_batch;
use frazil_lake::{
    BatchStream, KeyId, KeyIndex, Locator, Offsets, Read, ScanFile, Table, TableKind, offset_of,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::changes::{Changes, EventMaker, key_index, may_have_key_changes};
use crate::dropped::DroppedChanges;
use crate::fold::{Event, Lives, Op, Origin, Rank, RowId, TruncationLog, Truncations};
use crate::keeping::{Keeping, UTC};
use crate::rows::{Input, NewRows, Projection};
use crate::shard::Shard;
use crate::window::check_order;

const READ_AHEAD_BYTES: usize = 100 << 20;

pub(super) enum Part {
    Files(Table, Vec<ScanFile>),
    Batches(Vec<RecordBatch>),
}

/// The only keys that a reading is for.
pub(super) struct Sought {
    pub index: Arc<KeyIndex>,
    pub locator: Locator,
    /// For each, the lowest version among its new changes.
    pub lowest: Vec<Version>,
}

/// A version, and where its values lie.
pub(super) struct Found {
    key: KeyId,
    version: Version,
    pub id: RowId,
    pub op: Op,
    patches: Vec<(usize, Option<RowId>)>,
    pub from_us: i64,
    pub until_us: Option<i64>,
    /// It takes values from earlier changes, among which one may be new.
    pub may_have_other_values: bool,
}

impl Found {
    fn plain(event: &Event, from_us: i64, until_us: Option<i64>) -> Self {
        let (Event { key, version, id, op, .. }, patches) = (event.clone(), Vec::new());
        Self { key, version, id, op, patches, from_us, until_us, may_have_other_values: false }
    }

    pub fn span(&self) -> (KeyId, Version, i64, Option<i64>) {
        (self.key, self.version, self.from_us, self.until_us)
    }
}

/// The bookkeeping of some changes, versions or rows, and where each lies.
struct Chunk {
    origin: Origin,
    is_history: bool,
    changes: Changes,
    /// With the span that a version has stored.
    rows: Vec<(RowId, Option<Validity>)>,
}

/// From when and until when, in microseconds.
type Validity = (i64, Option<i64>);

pub(super) struct Reading {
    /// With its name, for errors.
    keyed: Table,
    changelog: Table,
    key: Vec<String>,
    keeping: Keeping,
    columns: SchemaRef,
    /// `columns` without the span.
    projection: Projection,
    bookkeeping: Projection,
    /// Each with the number of its first input.
    parts: Vec<(Origin, Part, usize)>,
    inputs: Vec<Input>,
    /// How far the changes that the table's rows stand for reach.
    pub merged: Offsets,
    /// Changes from there on are left out.
    pub end: Option<Offsets>,
    pub sought: Option<Sought>,
    applied: Truncations,
    dropped: DroppedChanges,
    truncations: TruncationLog,
    /// The row of each TRUNCATE that counts, and its span.
    truncation_rows: Vec<(RowId, i64, Option<i64>)>,
    /// Keys between which values pass. Every shard holds their events.
    linked: Vec<Vec<ArrayRef>>,
}

impl Reading {
    /// `applied` are the TRUNCATEs that the keyed table's rows have come through.
    pub fn new(
        (keyed, changelog, key): (&Table, &Table, &[String]),
        applied: Truncations,
        dropped: DroppedChanges,
        columns: SchemaRef,
        given: Vec<(Origin, Part)>,
    ) -> Result<Self> {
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
            bookkeeping: Projection::new(changelog, Changes::columns(changelog, key))?,
            keeping: Keeping::of(changelog),
            keyed: keyed.clone(),
            changelog: changelog.clone(),
            key: key.to_vec(),
            merged: Offsets::new(),
            end: None,
            sought: None,
            truncations: TruncationLog::default(),
            truncation_rows: Vec::new(),
            linked: Vec::new(),
            applied,
            dropped,
            columns,
            projection,
            parts,
            inputs,
        })
    }

    pub fn file_of(&self, input: u32) -> Result<ScanFile> {
        match self.inputs.get(input as usize) {
            Some(Input::File(_, file)) => Ok(file.clone()),
            _ => Err(Error::internal("a stored version lies in no file")),
        }
    }

    /// Of all batches, and of the files that `wanted` accepts.
    fn chunks(
        &self,
        wanted: impl Fn(&Table, &ScanFile) -> bool,
    ) -> BoxStream<'static, Result<Chunk>> {
        let mut streams = Vec::new();
        for &(origin, ref part, first) in &self.parts {
            let schema = self.bookkeeping.schema.clone();
            let is_history = matches!(part, Part::Files(it, _) if it.kind() == TableKind::History);
            let chunk = move |input: usize, batch: &RecordBatch, positions: &[u64]| {
                let spans = stored_spans(batch).filter(|_| origin == Origin::Versioned);
                let row = |(row, position): (usize, &u64)| {
                    let span = spans.as_ref().map(|(from, to)| {
                        (from.value(row), to.is_valid(row).then(|| to.value(row)))
                    });
                    Ok((RowId::new(input, *position)?, span))
                };
                let rows = positions.iter().enumerate().map(row).collect::<Result<_>>()?;
                let changes = Changes::new(conform_batch(batch, &schema)?)?;
                Ok(Chunk { origin, is_history, changes, rows })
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
                    let more = match origin {
                        Origin::Versioned => &[VALID_FROM, VALID_TO][..],
                        Origin::Row if self.keeping.is_soft => &[DELETED_AT],
                        _ => &[],
                    };
                    let more = more.iter().copied().filter(|name| table.column(name).is_ok());
                    let names = self.bookkeeping.names_in(table).map(String::as_str).chain(more);
                    let read = Read { row_positions: true, ..Read::columns(names) };
                    let keeping = self.keeping.clone();
                    let digest = move |file: usize, batch: RecordBatch| {
                        let batch = without_deleted(batch, &keeping)?;
                        chunk(inputs[file], &batch, row_positions(&batch)?)
                    };
                    table.scan(files, READ_AHEAD_BYTES, move |_, _| read.clone(), digest)
                }
            });
        }
        stream::iter(streams).flatten().boxed()
    }

    fn is_past_end(&self, origin: Origin, changes: &Changes, row: usize) -> bool {
        let (source, partition, offset) = changes.origin(row);
        let end = self.end.as_ref().filter(|_| origin == Origin::New);
        end.is_some_and(|end| offset >= offset_of(end, source, partition))
    }

    pub async fn versions(mut self, shards: u64) -> Result<BatchStream> {
        self.survey(shards > 1).await?;
        let this = Arc::new(self);
        let of_shard = move |shard| this.clone().of_shard(shard);
        Ok(stream::iter(Shard::all(shards)).then(of_shard).try_flatten().boxed())
    }

    /// Finds what concerns every shard.
    pub async fn survey(&mut self, is_sharded: bool) -> Result<()> {
        let needs_links = is_sharded || self.sought.is_some();
        let mut chunks = self.chunks(|table, file| {
            table.column(&self.key[0]).is_ok_and(|key| file.bounds(key).nulls != Some(0))
                || needs_links && may_have_key_changes(table, file, &self.key)
        });
        let mut found = Vec::new();
        while let Some(Chunk { origin, changes, rows, .. }) = chunks.try_next().await? {
            let within =
                changes.truncations().filter(|it| !self.is_past_end(origin, &changes, it.0));
            found.extend(within.map(|(row, shard, it)| (shard, it, Some(rows[row].0))));
            if needs_links && changes.has_key_changes() {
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
            let may_repeat = was_applied || !self.dropped.may_follow(&self.changelog, &next);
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
        let (mut found, _) = self.fold(shard).await?;
        for &(id, from_us, until_us) in self.truncation_rows.iter().filter(|_| shard.index == 0) {
            found.push(Found::plain(
                &Event::row(0, Version(0), Origin::New, id),
                from_us,
                until_us,
            ));
        }
        Ok(self.rows_of(found))
    }

    /// The versions of the shard's keys, and the rows that the history has for them.
    pub async fn fold(&self, shard: Shard) -> Result<(Vec<Found>, Vec<Found>)> {
        let mut index = key_index(&self.changelog, &self.key)?;
        self.linked.iter().try_for_each(|keys| index.insert(keys).map(drop))?;
        let (linked, mut lacks_values, horizon) = (index.count(), false, self.dropped.horizon());
        let (mut events, mut stored, mut ends) = (Vec::new(), Vec::new(), BTreeMap::new());
        // By the number of the key. `None` for one that is not sought.
        let mut lowest = Vec::new();
        let unless_sought = self.sought.is_none().then_some(Version(i64::MIN));
        let emptied = self.truncations.last.since(&self.applied);
        let sought = self.sought.as_ref().filter(|_| linked == 0);
        let mut chunks =
            self.chunks(|table, file| sought.is_none_or(|it| it.locator.may_be_in(table, file)));
        while let Some(mut chunk) = chunks.try_next().await? {
            if chunk.origin == Origin::New {
                check_order(&self.keyed, &self.truncations.last, &chunk.changes)?;
            } else if chunk.origin == Origin::FormerRow && !lacks_values {
                // These come last, and serve only to give values.
                break;
            }
            if shard.count > 1 || self.sought.is_some() {
                chunk = self.of_own_keys(chunk, shard, &index, linked)?;
            }
            let Chunk { origin, is_history, changes, rows } = chunk;
            if changes.has_key_changes() {
                index.insert(&changes.other_keys(&self.key)?)?;
            }
            let columns = columns_of(&changes.batch, &self.key)?;
            let keys = index.insert(&columns)?;
            lowest.resize(index.count(), unless_sought);
            if let Some(sought) = &self.sought {
                for (row, key) in sought.index.find(&columns)? {
                    lowest[keys[row] as usize] = Some(sought.lowest[key as usize]);
                }
            }
            let mut maker = EventMaker::new(
                &changes,
                &self.projection.names,
                &self.key,
                &index,
                &self.keeping,
            )?;
            for (row, (key, (id, span))) in keys.into_iter().zip(rows).enumerate() {
                let event = maker.event(row, key, origin, id);
                let Some(mut event) = event.filter(|_| !self.is_past_end(origin, &changes, row))
                else {
                    continue;
                };
                match span.filter(|_| !changes.has_time(row)) {
                    // No change may be left to say when it ended.
                    Some((from_us, until_us)) => {
                        event.time_us = from_us;
                        ends.extend(until_us.map(|until_us| (id, until_us)));
                        stored.extend(is_history.then(|| Found::plain(&event, from_us, until_us)));
                    }
                    None if !changes.has_time(row) && event.log_position.is_none() => {
                        event.time_us = Rank::sent_us(event.version);
                    }
                    None => {}
                }
                if !is_history || event.version <= horizon {
                    lacks_values |= !event.unchanged().is_empty();
                    self.add_event(event, (&changes, row), &emptied, &mut events);
                }
            }
        }
        lowest.resize(index.count(), unless_sought);
        let (lives, in_shard) = (Lives::new(index.count(), events), shard.keys(&index));
        let is_own = |key: KeyId| in_shard[key as usize] && lowest[key as usize].is_some();
        let found = lives.spans(is_own, horizon).into_iter().map(|span| {
            let until_us = span.until_us.into_iter().chain(ends.get(&span.base.id).copied()).min();
            let follows_news = lowest[span.key as usize] < Some(span.base.version);
            Found {
                key: span.key,
                may_have_other_values: follows_news && !span.patches.is_empty(),
                patches: span
                    .patches
                    .iter()
                    .map(|(column, from)| (*column, from.map(|it| it.id)))
                    .collect(),
                ..Found::plain(span.base, span.base.time_us, until_us)
            }
        });
        stored.retain(|row| is_own(row.key));
        Ok((found.collect(), stored))
    }

    /// The first `linked` keys of `index` stay too.
    fn of_own_keys(
        &self,
        chunk: Chunk,
        shard: Shard,
        index: &KeyIndex,
        linked: usize,
    ) -> Result<Chunk> {
        let keys = columns_of(&chunk.changes.batch, &self.key)?;
        let in_shard = shard.rows(index, &keys)?;
        let mut wanted =
            Vec::from_iter(in_shard.values().iter().map(|it| it && self.sought.is_none()));
        if let Some(sought) = &self.sought {
            sought
                .index
                .find(&keys)?
                .into_iter()
                .for_each(|(row, _)| wanted[row] = in_shard.value(row));
        }
        for (row, key) in index.find(&keys)? {
            wanted[row] |= (key as usize) < linked;
        }
        let rows = chunk.rows.into_iter().zip(&wanted).filter(|it| *it.1).map(|it| it.0).collect();
        Ok(Chunk { rows, changes: chunk.changes.filter(&wanted.into())?, ..chunk })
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

    pub fn rows_of(&self, mut found: Vec<Found>) -> BatchStream {
        found.sort_unstable_by_key(|version| version.id);
        let mut rows = NewRows::new(self.projection.clone(), self.inputs.clone());
        let mut times = Vec::with_capacity(found.len());
        for Found { id, patches, from_us, until_us, .. } in found {
            rows.push(id, patches);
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

fn stored_spans(
    rows: &RecordBatch,
) -> Option<(TimestampMicrosecondArray, TimestampMicrosecondArray)> {
    typed(rows, VALID_FROM).ok().zip(typed(rows, VALID_TO).ok())
}

fn without_deleted(rows: RecordBatch, keeping: &Keeping) -> Result<RecordBatch> {
    if !keeping.is_soft {
        return Ok(rows);
    }
    let live = (0..rows.num_rows()).map(|row| Some(!keeping.is_deleted(&rows, row)));
    filter_record_batch(&rows, &BooleanArray::from_iter(live)).or_internal("selecting rows")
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

//! The changes that put each key back as it was before some of its changes.
//!
//! They go into the changelog in the commit that takes those changes out. So merges, histories and
//! consumers follow by their usual rules, whether or not they had seen what is taken back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder, TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::{cast, nullif};
use frazil_base::{Context, Error, Result, Version};
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::columns::{EVENT_TIME, LOG_NAME, LOG_POSITION, OP, OTHER_KEY, UNCHANGED, VERSION};
use frazil_lake::{
    Amendment, BatchStream, Cursor, KeyId, KeyIndex, Offsets, Table, each_offset, lower_offset,
    offset_of,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::changes::{BYTES_PER_CHANGE, Changes, key_index};
use crate::cut::Cut;
use crate::fold::{Event, History, Op, Origin, RowId, Truncations, is_removed_by_undo, value_of};
use crate::gather::Search;
use crate::keeping::UTC;
use crate::pin::{Pin, is_counted, merged_cursor};
use crate::rows::{Input, NewRows, Projection};
use crate::shard::Shard;
use crate::window::{Window, former_table, truncations};

/// One of them.
#[derive(Clone)]
struct Undo {
    /// The change or the row whose values it repeats, or at least whose key.
    base: RowId,
    /// The values that `base` left unchanged. Where it is unknown, the undo leaves one so too.
    patches: Vec<(usize, Option<RowId>)>,
    is_delete: bool,
    version: Version,
    /// At most that of the first change taken back, so that it hides them all in a history.
    time_us: Option<i64>,
}

pub struct Undoing {
    window: Arc<Window>,
    projection: Projection,
    /// A version of the table from before the changes, since which the changelog has every one.
    former: Option<Table>,
    /// Unless a TRUNCATE or a rebuild waits to replace its rows.
    current: Option<Table>,
}

impl Undoing {
    /// For the changes from `taken` on. `keyed` was loaded before `changelog`.
    pub async fn new(keyed: Table, changelog: Table, taken: &Offsets) -> Result<Self> {
        let pin = Pin::with(keyed, changelog, &Cut::default()).await?;
        if is_counted(&pin.changelog) {
            return Err(Error::invalid("its source has no key, so its rows are only counted"));
        }
        let mut from = Cursor { sequence: 0, ..pin.changelog.cursor() };
        for (source, partition, offset) in each_offset(taken) {
            lower_offset(&mut from.offsets, source, partition, offset);
        }
        let window = Window::new(&pin, &pin.unmerged, truncations(&pin).await?).await?;
        let part = pin.changelog.appended_since(&from).await?;
        let is_before = |table: &Table| {
            let merged = pin.changelog.followed(&merged_cursor(table)).offsets;
            each_offset(taken)
                .all(|(source, part, first)| offset_of(&merged, source, part) <= first)
        };
        let former = former_table(&pin.table, &pin.changelog, &window.state.truncations)?;
        let current = Some(pin.table.clone())
            .filter(|_| !pin.is_rebuilt && window.emptied.all().next().is_none());
        let former =
            former.into_iter().chain(current.clone()).find(|it| !pin.is_rebuilt && is_before(it));
        let window = Arc::new(Window { from, part, emptied: Truncations::default(), ..window });
        Ok(Self { window, projection: Projection::all(&pin.changelog)?, former, current })
    }

    /// In the changelog's columns, with no origin yet. Fails with `HistoryLost` where a change that
    /// stays is newer than one of its key that is taken back.
    pub fn changes(self, memory_bytes: usize) -> BatchStream {
        let rows = self.window.changelog.total("total-records").unwrap_or(0);
        let shards = rows.div_ceil((memory_bytes / 2 / BYTES_PER_CHANGE).max(1) as u64).max(1);
        let this = Arc::new(self);
        let of_shard = move |shard| this.clone().of_shard(shard);
        stream::iter(Shard::all(shards)).then(of_shard).try_flatten().boxed()
    }

    /// The keys, each with whether the first change taken back created it.
    async fn keys(&self, shard: Shard) -> Result<(KeyIndex, Vec<(Version, bool)>)> {
        let Window { changelog, key, part, .. } = &*self.window;
        let (mut index, mut firsts) = (key_index(changelog, key)?, Vec::new());
        let mut batches = part.read(Changes::read(changelog, key));
        while let Some(batch) = batches.try_next().await? {
            let changes = Changes::new(batch)?;
            if changes.truncations().next().is_some() {
                return Err(Error::invalid(
                    "a TRUNCATE has come since, whose rows cannot be put back",
                ));
            }
            let own = shard.rows(&index, &columns_of(&changes.batch, key)?)?;
            let changes = changes.filter(&own)?;
            let (keys, ops) = (
                index.insert(&columns_of(&changes.batch, key)?)?,
                typed::<StringArray>(&changes.batch, OP)?,
            );
            firsts.resize(index.count(), (Version(i64::MAX), false));
            for (row, key) in keys.into_iter().enumerate() {
                let first = &mut firsts[key as usize];
                *first = (changes.rank(row).version, ops.value(row) == "c").min(*first);
            }
        }
        Ok((index, firsts))
    }

    async fn of_shard(self: Arc<Self>, shard: Shard) -> Result<BatchStream> {
        let ((index, firsts), window) = (self.keys(shard).await?, &self.window);
        let (all, mut inputs) = (vec![true; index.count()], Vec::<Input>::new());
        let search =
            Search::new(window.clone(), Arc::new(index), self.projection.names.clone(), &all)?;
        let events = search.all_changes(&mut inputs).await?;
        let (mut rows, mut earlier) = (Vec::new(), events.clone());
        earlier.retain(|it| it.origin == Origin::Merged);
        if let Some(current) = &self.current {
            rows = rows_in(&search, current, &mut inputs).await?;
            earlier.extend(rows.iter().cloned());
        }
        if let Some(former) = &self.former {
            earlier.extend(rows_in(&search, former, &mut inputs).await?);
        }
        earlier.retain(|it| it.version < firsts[it.key as usize].0);
        let past = Past {
            window,
            all: History::new(all.len(), events),
            earlier: History::new(all.len(), earlier),
            rows: History::new(all.len(), rows),
            is_whole: self.former.is_some() || window.changelog.position().floor.is_empty(),
        };
        let mut undos = Vec::new();
        for (key, &(first_version, was_created)) in (0..).zip(&firsts) {
            undos.extend(past.undos(key, first_version, was_created)?);
        }
        undos.sort_by_key(|undo| undo.base);
        let mut rows = NewRows::new(self.projection.clone(), inputs);
        undos.iter().for_each(|undo| rows.push(undo.base, undo.patches.iter().copied()));
        let (key, mut given) = (window.key.clone(), 0);
        let finish = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            given += batch.num_rows();
            as_undos(&batch, &undos[given - batch.num_rows()..given], &key)
        };
        Ok(Arc::new(rows).part(0, 1).map(finish).boxed())
    }
}

async fn rows_in(search: &Search, table: &Table, inputs: &mut Vec<Input>) -> Result<Vec<Event>> {
    let (files, first_input) = (table.files().await?, inputs.len());
    inputs.extend(Input::files(table, &files));
    search.rows((table, &files), first_input, Origin::FormerRow, i64::MIN).await
}

/// What is known of the keys. The changes that are taken back are the new ones.
struct Past<'a> {
    window: &'a Window,
    all: History,
    /// The changes and rows from before those.
    earlier: History,
    /// As the table has them now.
    rows: History,
    /// Whether a key that `earlier` lacks had no row.
    is_whole: bool,
}

impl Past<'_> {
    fn undos(&self, key: KeyId, first_version: Version, was_created: bool) -> Result<Vec<Undo>> {
        let mut taken = self.all.all_of(key).filter(|event| event.origin == Origin::New);
        let Some(first) = taken.next() else { return Ok(Vec::new()) };
        let last = taken.next_back().unwrap_or(first);
        let is_newer = |it: &Event| {
            it.origin == Origin::Merged
                && it.version > first_version
                && it.amendment != Some(Amendment::Delete)
        };
        if self.all.all_of(key).any(is_newer) {
            return Err(Error::history_lost("another source has changed the same keys since"));
        }
        let newest = self.all.all_of(key).next_back().unwrap_or(last);
        let removal = Undo {
            base: last.id,
            patches: Vec::new(),
            is_delete: true,
            version: Version(newest.version.0 + 1),
            time_us: Some(first.time_us).filter(|it| *it != 0),
        };
        let mut before = Vec::new();
        self.earlier.of(key, &mut before);
        if !before.is_empty() {
            return Ok(self.restoring(&before, removal));
        } else if self.is_whole || was_created && first.unchanged().is_empty() {
            return Ok(vec![removal]);
        }
        // The row before is gone. This one stays until the changes are read again, since it has the
        // values that they leave out.
        let row = self.rows.all_of(key).next_back().filter(|_| self.window.keeping.is_soft);
        let is_write = |event: &&Event| event.op != Op::Delete;
        let written = self.all.all_of(key).rfind(is_write).filter(|_| row.is_none());
        let stays = if is_write(&last) { Some(last) } else { row.or(written) };
        Ok(vec![match stays.filter(|_| is_write(&last) || self.window.keeping.is_soft) {
            Some(base) => {
                let patches = base.unchanged().iter().map(|column| (*column, None)).collect();
                Undo { base: base.id, patches, is_delete: false, ..removal }
            }
            None => removal,
        }])
    }

    /// What gives a key the row that `before` left it with.
    fn restoring(&self, before: &[&Event], removal: Undo) -> Vec<Undo> {
        let is_deleted = before.last().is_some_and(|last| last.op == Op::Delete);
        let Some(at) = before.iter().rposition(|it| it.op != Op::Delete || it.is_row()) else {
            return vec![removal];
        };
        let (base, source) = (before[at], |column: &usize| {
            let found = value_of(&self.earlier, &before[..=at], *column, self.window.horizon);
            (*column, found.map(|event| event.id))
        });
        let patches = base.unchanged().iter().map(source).collect();
        let write = Undo { base: base.id, patches, is_delete: false, ..removal.clone() };
        if !is_deleted {
            return vec![write];
        } else if !self.window.keeping.is_soft || is_removed_by_undo(&before[at..]) {
            return vec![removal];
        }
        let deleted = before[at..].iter().find(|it| it.op == Op::Delete && it.time_us != 0);
        let time_us = deleted.map(|it| it.time_us).or(removal.time_us);
        let version = Version(removal.version.0 + 1);
        vec![Undo { time_us, ..write }, Undo { time_us, version, ..removal }]
    }
}

fn as_undos(bases: &RecordBatch, undos: &[Undo], key: &[String]) -> Result<RecordBatch> {
    const FAILED: &str = "cannot undo changes";
    let deletes = BooleanArray::from_iter(undos.iter().map(|undo| Some(undo.is_delete)));
    let mut columns = Vec::<ArrayRef>::new();
    for (field, values) in bases.schema_ref().fields().iter().zip(bases.columns()) {
        columns.push(match field.name().as_str() {
            OP => Arc::new(StringArray::from_iter_values(
                undos.iter().map(|undo| if undo.is_delete { "d" } else { "r" }),
            )),
            VERSION => Arc::new(Int64Array::from_iter_values(undos.iter().map(|it| it.version.0))),
            EVENT_TIME => Arc::new(
                TimestampMicrosecondArray::from_iter(undos.iter().map(|it| it.time_us))
                    .with_timezone(UTC),
            ),
            UNCHANGED => {
                let mut lists = ListBuilder::new(StringBuilder::new());
                for undo in undos {
                    let unknown = undo.patches.iter().filter(|(_, from)| from.is_none());
                    let name =
                        |(column, _): &(usize, _)| Some(bases.schema_ref().field(*column).name());
                    let names = Vec::from_iter(unknown.map(name));
                    lists.append_option((!names.is_empty()).then_some(names));
                }
                cast(&lists.finish(), field.data_type()).or_internal(FAILED)?
            }
            LOG_NAME | LOG_POSITION | OTHER_KEY => new_null_array(values.data_type(), undos.len()),
            _ if key.contains(field.name()) => values.clone(),
            _ => nullif(values, &deletes).or_internal(FAILED)?,
        });
    }
    RecordBatch::try_new(bases.schema(), columns).or_internal(FAILED)
}

//! Makes rows out of the places that their values have, a bounded number of bytes at a time.
//!
//! Values that are not in memory are fetched as the rows are made, so their size does not add up.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::SchemaRef;
use frazil_base::{Context, Error, Result};
use frazil_lake::batches::{BATCH_BYTES, bytes_held, row_bytes, runs_within};
use frazil_lake::columns::{DELETED_AT, OP};
use frazil_lake::schema::{conform_batch, to_arrow};
use frazil_lake::{BatchStream, Read, ScanFile, Table, TableKind};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{NestedField, Schema};

use crate::fold::RowId;
use crate::keeping::{DELETION, with_deleted_at};

/// What a chunk of rows should fetch. One that turns out to need three times this is cut down.
const CHUNK_BYTES: usize = 2 * BATCH_BYTES;
const FIRST_CHUNK_ROWS: usize = 8 << 10;
const MAX_CHUNK_ROWS: usize = 64 << 10;
const FETCHES_AT_ONCE: usize = 4;

/// The columns that a fold gives, all optional.
#[derive(Clone)]
pub(crate) struct Projection {
    pub schema: Arc<Schema>,
    pub arrow: SchemaRef,
    pub names: Arc<[String]>,
}

impl Projection {
    pub fn new(table: &Table, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names: Arc<[String]> = names.into_iter().map(|it| it.as_ref().to_owned()).collect();
        let field = |name: &String| {
            Ok(Arc::new(NestedField { required: false, ..(**table.column(name)?).clone() }))
        };
        let fields = names.iter().map(field).collect::<Result<Vec<_>>>()?;
        let schema = Schema::builder().with_fields(fields).build().or_internal("a projection")?;
        Ok(Self { arrow: to_arrow(&schema)?, schema: Arc::new(schema), names })
    }

    pub fn all(table: &Table) -> Result<Self> {
        Self::new(table, table.arrow_schema().fields().iter().map(|field| field.name()))
    }

    /// Those that `table` has. The others are NULL there.
    pub fn names_in<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a String> {
        self.names.iter().filter(|name| table.column(name).is_ok())
    }

    fn has_deleted_at(&self) -> bool {
        self.names.iter().any(|name| name == DELETED_AT)
    }

    pub fn hold(&self, batch: &RecordBatch) -> Result<Arc<Held>> {
        let has = |name| batch.column_by_name(name).is_some();
        let batch = match self.has_deleted_at() && has(OP) && !has(DELETED_AT) {
            true => conform_batch(&with_deleted_at(batch)?, &self.schema)?,
            false => conform_batch(batch, &self.schema)?,
        };
        Ok(Arc::new(Held { sizes: row_bytes(&batch), batch }))
    }
}

/// Rows in memory, with a projection's columns.
pub(crate) struct Held {
    pub batch: RecordBatch,
    sizes: Vec<usize>,
}

/// What a [`RowId`] points into.
#[derive(Clone)]
pub(crate) enum Input {
    Batch(Arc<Held>),
    File(Table, ScanFile),
}

impl Input {
    pub fn files(table: &Table, files: &[ScanFile]) -> Vec<Self> {
        files.iter().map(|file| Self::File(table.clone(), file.clone())).collect()
    }
}

/// One value that a row takes from elsewhere than its base.
struct Patch {
    row: u32,
    column: u32,
    /// `None` writes NULL.
    from: Option<RowId>,
}

pub(crate) struct NewRows {
    pub projection: Projection,
    pub inputs: Vec<Input>,
    bases: Vec<RowId>,
    /// In order of row.
    patches: Vec<Patch>,
}

impl NewRows {
    pub fn new(projection: Projection, inputs: Vec<Input>) -> Self {
        Self { projection, inputs, bases: Vec::new(), patches: Vec::new() }
    }

    pub fn push(&mut self, base: RowId, patches: impl IntoIterator<Item = (usize, Option<RowId>)>) {
        let row = self.bases.len() as u32;
        for (column, from) in patches {
            self.patches.push(Patch { row, column: column as u32, from });
        }
        self.bases.push(base);
    }

    pub fn count(&self) -> usize {
        self.bases.len()
    }

    /// Then each part of a file is fetched once.
    pub fn put_in_order_of_files(&mut self) {
        let mut order = Vec::from_iter(self.bases.iter().copied().zip(0..));
        order.sort_unstable();
        let mut new_rows = vec![0; order.len()];
        for (new, &(base, old)) in order.iter().enumerate() {
            (self.bases[new], new_rows[old]) = (base, new as u32);
        }
        self.patches.iter_mut().for_each(|patch| patch.row = new_rows[patch.row as usize]);
        self.patches.sort_by_key(|patch| patch.row);
    }

    /// Part `index` of `count` of the rows, in their order.
    pub fn part(self: &Arc<Self>, index: usize, count: usize) -> BatchStream {
        let part = self.count() * index / count..self.count() * (index + 1) / count;
        let next = |(this, rest, mut rows): (Arc<Self>, Range<usize>, usize)| async move {
            while !rest.is_empty() {
                let chunk = rest.start..rest.end.min(rest.start + rows);
                let Some(values) = this.fetch(chunk.clone()).await? else {
                    rows = chunk.len().div_ceil(8);
                    continue;
                };
                let fitting = CHUNK_BYTES / (values.fetched_bytes / chunk.len()).max(1);
                let rows = fitting.clamp(1, MAX_CHUNK_ROWS.min(rows * 8));
                let batches = this.clone().assemble(values, chunk.clone());
                return Ok(Some((batches, (this, chunk.end..rest.end, rows))));
            }
            Ok::<_, Error>(None)
        };
        stream::try_unfold((self.clone(), part, FIRST_CHUNK_ROWS), next).try_flatten().boxed()
    }

    fn patches_of(&self, rows: &Range<usize>) -> &[Patch] {
        let first = |row| self.patches.partition_point(|patch| (patch.row as usize) < row);
        &self.patches[first(rows.start)..first(rows.end)]
    }

    fn assemble(self: Arc<Self>, values: Values, chunk: Range<usize>) -> BatchStream {
        let bases = Vec::from_iter(self.bases[chunk.clone()].iter().map(|id| values.index(*id)));
        let size = |(batch, row): (usize, usize)| values.batches[batch].sizes[row];
        let mut sizes = Vec::from_iter(bases.iter().copied().map(size));
        for patch in self.patches_of(&chunk) {
            sizes[patch.row as usize - chunk.start] +=
                patch.from.map_or(0, |id| size(values.index(id)));
        }
        let make = move |run: Range<usize>| {
            let rows = chunk.start + run.start..chunk.start + run.end;
            self.make(&values, &bases[run], rows).or_internal("assembling rows")
        };
        stream::iter(runs_within(BATCH_BYTES, sizes)).map(make).boxed()
    }

    fn make(
        &self,
        values: &Values,
        bases: &[(usize, usize)],
        rows: Range<usize>,
    ) -> Result<RecordBatch, arrow::error::ArrowError> {
        let (patches, mut columns) = (self.patches_of(&rows), Vec::new());
        for (index, field) in self.projection.arrow.fields().iter().enumerate() {
            let null = new_null_array(field.data_type(), 1);
            let arrays = values.batches.iter().map(|held| held.batch.column(index).as_ref());
            let arrays: Vec<&dyn Array> = arrays.chain([null.as_ref()]).collect();
            let mut indexes = Cow::from(bases);
            for patch in patches.iter().filter(|patch| patch.column as usize == index) {
                let from = patch.from.map_or((arrays.len() - 1, 0), |id| values.index(id));
                indexes.to_mut()[patch.row as usize - rows.start] = from;
            }
            columns.push(interleave(&arrays, &indexes)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(bases.len()));
        RecordBatch::try_new_with_options(self.projection.arrow.clone(), columns, &options)
    }

    /// `None` if the values of these rows are too large to be held together.
    async fn fetch(&self, rows: Range<usize>) -> Result<Option<Values>> {
        let mut values = Values { slots: vec![None; self.inputs.len()], ..Values::default() };
        let mut needs: BTreeMap<usize, Need> = BTreeMap::new();
        let patched = self.patches_of(&rows).iter();
        let patched = patched.filter_map(|it| Some((it.from?, Some(it.column as usize))));
        for (id, column) in self.bases[rows.clone()].iter().map(|id| (*id, None)).chain(patched) {
            let input = id.input as usize;
            match &self.inputs[input] {
                Input::Batch(_) if values.slots[input].is_some() => {}
                Input::Batch(held) => values.add(input, held.clone(), None),
                Input::File(table, file) => {
                    needs.entry(input).or_insert_with(|| Need::new(table, file)).add(id, column);
                }
            }
        }
        let is_wide = needs.values().any(|need| need.file.has_wide_rows());
        let limit = if rows.len() > 1 { 3 * CHUNK_BYTES } else { usize::MAX };
        let (projection, bytes) = (self.projection.clone(), Arc::new(AtomicUsize::new(0)));
        let counter = bytes.clone();
        let fetch = move |(input, need): (usize, Need)| {
            let (env, counter) = (need.table.env().clone(), counter.clone());
            let fits = move |more| counter.fetch_add(more, Ordering::Relaxed) + more <= limit;
            let read = need.read(projection.clone(), fits);
            env.spawn(async move { Ok((input, read.await?)) })
        };
        let at_once = if is_wide { 2 } else { FETCHES_AT_ONCE };
        let mut fetched = stream::iter(needs).map(fetch).buffered(at_once).boxed();
        while let Some((input, found)) = fetched.try_next().await? {
            let Some((held, positions)) = found else { return Ok(None) };
            values.add(input, held, Some(positions));
        }
        Ok(Some(Values { fetched_bytes: bytes.load(Ordering::Relaxed), ..values }))
    }
}

/// What a chunk takes from one file.
struct Need {
    table: Table,
    file: ScanFile,
    positions: Vec<u64>,
    /// `None` is all.
    columns: Option<BTreeSet<usize>>,
}

impl Need {
    fn new(table: &Table, file: &ScanFile) -> Self {
        let mut file = file.clone();
        // The rows were found alive, so the delete files need not be read again.
        file.deletes.clear();
        Self { table: table.clone(), file, positions: Vec::new(), columns: Some(BTreeSet::new()) }
    }

    fn add(&mut self, id: RowId, column: Option<usize>) {
        self.positions.push(id.row.into());
        match (&mut self.columns, column) {
            (Some(columns), Some(column)) => drop(columns.insert(column)),
            _ => self.columns = None,
        }
    }

    /// The rows, and their positions in the file. It gives up once `fits` refuses more bytes.
    async fn read(
        self,
        projection: Projection,
        fits: impl Fn(usize) -> bool,
    ) -> Result<Option<(Arc<Held>, Arc<[u64]>)>> {
        let Self { table, file, mut positions, columns } = self;
        positions.sort_unstable();
        positions.dedup();
        let positions: Arc<[u64]> = positions.into();
        let names = projection.names.iter().enumerate().filter(|(index, name)| {
            columns.as_ref().is_none_or(|it| it.contains(index)) && table.column(name).is_ok()
        });
        let mut names = Vec::from_iter(names.map(|(_, name)| name.as_str()));
        if projection.has_deleted_at() && table.kind() == TableKind::Changelog {
            names.retain(|name| !DELETION.contains(name));
            names.extend(DELETION);
        }
        let read = Read::columns(names);
        let read = Read { only: Some(positions.clone()), row_positions: true, ..read };
        let (schema, mut batches) = (table.read_schema(&read)?, Vec::new());
        let mut stream = table.read(&file, read);
        while let Some(batch) = stream.try_next().await? {
            if !fits(bytes_held(&batch)) {
                return Ok(None);
            }
            batches.push(batch);
        }
        let batch = concat_batches(&schema, &batches).or_internal("fetching values")?;
        if batch.num_rows() != positions.len() {
            return Err(Error::internal(format_args!("{} lacks rows that it had", file.path())));
        }
        Ok(Some((projection.hold(&batch)?, positions)))
    }
}

/// The index of a batch and, if it has only some rows of its input, which.
type Slot = (usize, Option<Arc<[u64]>>);

/// The batches that one chunk draws on.
#[derive(Default)]
struct Values {
    batches: Vec<Arc<Held>>,
    /// One for each input.
    slots: Vec<Option<Slot>>,
    fetched_bytes: usize,
}

impl Values {
    fn add(&mut self, input: usize, held: Arc<Held>, positions: Option<Arc<[u64]>>) {
        self.slots[input] = Some((self.batches.len(), positions));
        self.batches.push(held);
    }

    /// Of a batch, and of the row in it.
    fn index(&self, id: RowId) -> (usize, usize) {
        match &self.slots[id.input as usize] {
            Some((batch, None)) => (*batch, id.row as usize),
            Some((batch, Some(rows))) => (*batch, rows.partition_point(|it| *it < id.row.into())),
            None => unreachable!("every value of a chunk is fetched"),
        }
    }
}

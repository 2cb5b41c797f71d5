//! The live view: a keyed table as a merge would leave it now.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use frazil_base::{Error, Result};
use frazil_lake::catalog::PublishedView;
use frazil_lake::columns::{LIVE_SUFFIX, LOG_NAME};
use frazil_lake::schema::conform_batch;
use frazil_lake::{BatchStream, OpenFile, Read, ScanFile, Table, each_offset, offset_of};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::changes::BYTES_PER_CHANGE;
use crate::cut::Cut;
use crate::keeping::Keeping;
use crate::load::Pass;
use crate::passes::{budget_for, changes_that_fit, fold};
use crate::pin::{Pin, following, is_counted, key_of};
use crate::restated::Deleting;
use crate::rows::Projection;
use crate::shard::Shard;
use crate::sql::{Dialect, LiveSql};
use crate::window::{Pruning, Window, truncations};

#[derive(Clone)]
pub struct Live {
    /// Its table has the columns that the next merge leaves.
    pub(crate) pin: Pin,
    stored: Table,
    columns: Projection,
}

#[derive(Clone)]
pub struct LiveScan {
    /// Indexes into [`Live::schema`], each at most once.
    pub columns: Vec<usize>,
    pub partitions: usize,
    pub memory_bytes: usize,
    /// Rows that it rules out may still be given.
    pub keep: Option<Arc<dyn Pruning>>,
}

impl Live {
    /// Pins `table`, and then its changelog.
    pub async fn open(table: Table) -> Result<Self> {
        let cut = Cut::of(&table).await?;
        Self::open_at(table, &cut).await
    }

    pub async fn open_at(table: Table, cut: &Cut) -> Result<Self> {
        let mut pin = Pin::at(table.clone(), cut).await?;
        pin.table = following(&table, &pin.changelog)?;
        pin.key = key_of(&pin.table, &pin.changelog);
        Ok(Self { columns: Projection::all(&pin.table)?, pin, stored: table })
    }

    /// For reading only.
    pub fn table(&self) -> &Table {
        &self.pin.table
    }

    pub fn changelog(&self) -> &Table {
        &self.pin.changelog
    }

    /// The table's columns as the next merge leaves them, all nullable.
    pub fn schema(&self) -> SchemaRef {
        self.columns.arrow.clone()
    }

    /// Whether the next merge gives the table other columns.
    pub fn awaits_columns(&self) -> bool {
        self.pin.is_rebuilt || self.stored.arrow_schema() != self.table().arrow_schema()
    }

    /// From metadata alone. It is exact unless a file holds both merged and unmerged changes.
    pub fn unmerged_rows(&self) -> u64 {
        self.pin.unmerged.estimated_rows()
    }

    /// The changelog's files that may hold unmerged changes.
    pub fn unmerged_files(&self) -> &[ScanFile] {
        &self.pin.unmerged.files
    }

    /// Whether the changelog's position is ahead of the table's.
    pub fn is_behind(&self) -> bool {
        let (merged, mut ends) =
            (&self.pin.merged.offsets, each_offset(&self.pin.unmerged.end().offsets));
        self.pin.is_rebuilt
            || ends.any(|(source, partition, next)| next > offset_of(merged, source, partition))
    }

    /// Makes the changes that delete some of its rows.
    pub async fn deleting(&self) -> Result<Deleting> {
        let truncated = truncations(&self.pin).await?.all().map(|it| it.rank.version).max();
        Ok(Deleting {
            key: self.pin.key.clone(),
            truncated,
            now_us: self.table().env().now_ms() * 1000,
            is_soft: Keeping::of(self.changelog()).is_soft,
        })
    }

    /// All rows, in all columns.
    pub fn rows(&self, memory_bytes: usize) -> BatchStream {
        let columns = (0..self.columns.names.len()).collect();
        stream::select_all(self.scan(LiveScan { columns, partitions: 1, memory_bytes, keep: None }))
            .boxed()
    }

    pub fn key(&self) -> &[String] {
        &self.pin.key
    }

    /// Why SQL cannot say the view.
    fn why_unsayable(&self) -> Option<&'static str> {
        match Keeping::of(self.changelog()) {
            _ if is_counted(self.changelog()) => Some("has no key"),
            keeping if keeping.is_soft => Some("deletes rows that its table keeps"),
            keeping => keeping.is_ranked().then_some("has rows that lose to earlier ones"),
        }
    }

    /// The view as a query for another engine. `catalog` qualifies the tables that it reads.
    pub fn sql(&self, dialect: Dialect, catalog: Option<&str>) -> Result<String> {
        let Pin { table, changelog, key, .. } = &self.pin;
        if let Some(why) = self.why_unsayable() {
            return Err(Error::not_found(format_args!(
                "the source of {0} {why}, so only Frazil can read its live view. In other \
                 engines, read {0}.",
                table.name()
            )));
        }
        let names = self.columns.names_in(changelog).map(String::as_str);
        let columns = names.map(|name| (name, self.stored.column(name).is_ok())).collect();
        let (former_names, names_logs) =
            (changelog.former_names(), changelog.column(LOG_NAME).is_ok());
        let table = table.name();
        Ok(LiveSql { dialect, catalog, table, key, columns, former_names, names_logs }.render())
    }

    /// The view as a catalog holds it.
    pub fn published(&self) -> Result<PublishedView> {
        let schema = Projection::new(self.table(), self.columns.names_in(self.changelog()))?.schema;
        let sql =
            Dialect::ALL.map(|dialect| Ok((dialect.name().to_owned(), self.sql(dialect, None)?)));
        Ok(PublishedView {
            schema: Arc::unwrap_or_clone(schema),
            sql: sql.into_iter().collect::<Result<_>>()?,
        })
    }

    /// Changes whenever the published view would, or has changed and changed back.
    pub fn checksum(&self) -> String {
        let view = format!(
            "{} {} {}",
            self.stored.metadata().last_column_id(),
            self.columns.schema.as_struct(),
            self.sql(Dialect::DuckDb, None).unwrap_or_default()
        );
        format!("{:08x}", crc32fast::hash(view.as_bytes()))
    }

    /// Stores the view in the catalog. Returns `false` if the catalog has no views, or SQL cannot
    /// say this one.
    pub async fn publish(&self) -> Result<bool> {
        let (name, catalog) =
            (self.table().name().with_suffix(LIVE_SUFFIX), self.table().lake().catalog());
        match self.why_unsayable() {
            None => catalog.publish_view(&name, &self.published()?).await,
            // One from before the table had its options would give other rows.
            Some(_) if !is_counted(self.changelog()) => {
                catalog.drop_view(&name).await.map(|()| false)
            }
            Some(_) => Ok(false),
        }
    }

    /// `scan.partitions` streams that together give each row once. Nothing is read until one is
    /// polled. They share their work, so any of them may give any row.
    pub fn scan(&self, scan: LiveScan) -> Vec<BatchStream> {
        let partitions = scan.partitions.max(1);
        let pieces = pieces(self.clone(), scan);
        let pieces =
            async { pieces.await.map(|pieces| Arc::new(Mutex::new(pieces))) }.boxed().shared();
        let partition = |_| {
            let taken = stream::once(pieces.clone()).map_ok(|pieces| {
                stream::iter(std::iter::from_fn(move || pieces.lock().pop_front()))
            });
            taken.map_ok(|taken| taken.flatten()).try_flatten().boxed()
        };
        (0..partitions).map(partition).collect()
    }
}

/// The view's rows, as streams that can run side by side.
async fn pieces(live: Live, scan: LiveScan) -> Result<VecDeque<BatchStream>> {
    let names = scan.columns.iter().filter_map(|column| live.columns.names.get(*column));
    let projection = Projection::new(live.table(), names)?;
    let window = Window::new(&live.pin, &live.pin.unmerged, truncations(&live.pin).await?).await?;
    let window = Arc::new(Window { pruning: scan.keep.clone(), ..window });
    let (changed, mut hidden) = match live.is_behind() {
        true => overlay(&window, &projection, &scan).await?,
        false => Default::default(),
    };
    let mut pieces = VecDeque::from(changed);
    for (index, file) in window.rows.iter().enumerate() {
        if scan.keep.as_ref().is_none_or(|keep| keep.keeps(file)) {
            let hidden = hidden.remove(&index).unwrap_or_default();
            pieces.extend(remaining_rows(&window, file, hidden, &projection));
        }
    }
    Ok(pieces)
}

/// The rows that a merge would write, and by file the positions that it would delete.
async fn overlay(
    window: &Arc<Window>,
    projection: &Projection,
    scan: &LiveScan,
) -> Result<(Vec<BatchStream>, BTreeMap<usize, Vec<u64>>)> {
    let budget = budget_for(scan.memory_bytes);
    let fit = changes_that_fit(&window.changelog, &window.changes, projection, budget).await?;
    let changes: u64 = window.changes.iter().map(ScanFile::rows).sum();
    let holds_values = changes <= fit;
    let events_that_fit = (budget / BYTES_PER_CHANGE / 5 * 4).max(1) as u64;
    let shards = if holds_values { 1 } else { changes.div_ceil(events_that_fit) };
    let passes =
        Vec::from_iter(Shard::all(shards).map(|shard| Pass { shard, holds_values, pieces: None }));
    let run = || fold(window.clone(), projection.clone(), passes.clone(), budget);

    let mut hidden = window.emptied_rows().await?;
    let (mut folds, mut whole) = (run(), None);
    while let Some(folded) = folds.try_next().await? {
        for (file, rows) in folded.removed {
            hidden.entry(file).or_default().extend(rows);
        }
        whole = folded.shard.is_whole().then(|| Arc::new(folded.rows));
    }
    let changed = match whole {
        Some(rows) => {
            let parts = scan.partitions.min(rows.count() / 8192).max(1);
            (0..parts).map(|index| rows.part(index, parts)).collect()
        }
        // The shards do not fit in memory together, so each is folded again when its turn comes.
        None => vec![run().map_ok(|folded| Arc::new(folded.rows).part(0, 1)).try_flatten().boxed()],
    };
    Ok((changed, hidden))
}

/// A stream for each row group of a file. The first to be polled opens it for all.
fn remaining_rows(
    window: &Arc<Window>,
    file: &ScanFile,
    hidden: Vec<u64>,
    projection: &Projection,
) -> impl Iterator<Item = BatchStream> {
    let parts = file.file().split_offsets().map_or(1, |offsets| offsets.len().max(1));
    let shared = Arc::new((window.clone(), file.clone(), hidden, OnceCell::new()));
    let projection = projection.clone();
    (0..parts).map(move |part| {
        let (shared, projection) = (shared.clone(), projection.clone());
        let batches = async move {
            let (window, file, hidden, opened) = &*shared;
            let (open, groups) = opened.get_or_try_init(|| open(window, file, hidden)).await?;
            let row_groups = Some(groups.iter().copied().skip(part).step_by(parts).collect());
            let table = &window.table;
            let batches =
                open.read(&Read { row_groups, ..Read::columns(projection.names_in(table)) })?;
            Result::<_>::Ok(batches.map(move |batch| conform_batch(&batch?, &projection.schema)))
        };
        stream::once(batches).try_flatten().boxed()
    })
}

/// The file without its hidden rows, and the row groups that the query needs of it.
async fn open(window: &Window, file: &ScanFile, hidden: &[u64]) -> Result<(OpenFile, Vec<usize>)> {
    let open = window.table.open(file).await?.without(hidden);
    let groups = match &window.pruning {
        Some(pruning) => pruning.row_groups(file, &open),
        None => (0..open.row_groups().len()).collect(),
    };
    Ok((open, groups))
}

//! Writes the live rows of some files anew, in this process or as a task for another.

use std::collections::{BTreeSet, HashMap};

use arrow::compute::SortOptions;
use frazil_base::Result;
use frazil_lake::catalog::TableName;
use frazil_lake::{NewFile, PortableFile, Read, ScanFile, Table};
use frazil_query::sorted;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::plan::{declared_order, first_of_key};

/// Where a batch holds fewer, keys are so small a part of a file that their order spares nothing.
const SORTED_BY_KEY_FROM_ROWS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackTask {
    pub table: TableName,
    layout: String,
    /// Each data file with its delete files.
    files: Vec<(String, BTreeSet<String>)>,
    sort_bytes: usize,
}

impl PackTask {
    pub(crate) fn new(table: &Table, files: &[ScanFile], sort_bytes: usize) -> Self {
        let files = files.iter().map(|file| (file.path().to_owned(), deletes_of(file))).collect();
        Self { table: table.name().clone(), layout: layout_of(table), files, sort_bytes }
    }

    /// `None` if `table` would give other rows, or other files, than the planner's version.
    pub(crate) async fn run(&self, table: &Table) -> Result<Option<Vec<PortableFile>>> {
        let all = table.files().await?;
        let live: HashMap<_, _> = all.iter().map(|file| (file.path(), file)).collect();
        let as_planned = |(path, deletes): &(String, BTreeSet<String>)| {
            let file = live.get(path.as_str()).filter(|file| deletes_of(file) == *deletes)?;
            Some(ScanFile::clone(file))
        };
        let files = self.files.iter().map(as_planned).collect::<Option<Vec<_>>>();
        let Some(files) = files.filter(|_| layout_of(table) == self.layout) else {
            return Ok(None);
        };
        let written = rewrite(table, files, self.sort_bytes).await?;
        written.iter().map(|file| file.to_portable(table)).collect::<Result<_>>().map(Some)
    }
}

fn deletes_of(file: &ScanFile) -> BTreeSet<String> {
    file.delete_paths().into_iter().map(String::from).collect()
}

fn layout_of(table: &Table) -> String {
    let metadata = table.metadata();
    let shape = (table.schema().schema_id(), metadata.default_partition_spec_id());
    let rules = (metadata.format_version(), metadata.default_sort_order_id());
    format!("{} {shape:?} {rules:?} {:?}", table.uuid(), table.position().last_rollback())
}

pub(super) async fn rewrite(
    table: &Table,
    mut files: Vec<ScanFile>,
    sort_bytes: usize,
) -> Result<Vec<NewFile>> {
    let table = &table.for_moving_rows()?;
    let declared = declared_order(table);
    let mut writer = if declared.is_some() { table.writer().sorted() } else { table.writer() };
    let batch_rows = table.rows_per_batch(&files, &Read::default()).await?;
    let is_worth_sorting = batch_rows.is_none_or(|rows| rows >= SORTED_BY_KEY_FROM_ROWS);
    let needs_sort = declared.is_some() || !line_up_by_key(table, &mut files) && is_worth_sorting;
    let order = if needs_sort { order_of(table) } else { Vec::new() };
    if order.is_empty()
        && let Some(spliced) = table.splice(&files).await?
    {
        return Ok(vec![spliced]);
    }
    let rows = table.scan(files, sort_bytes, |_, _| Read::default(), |_, batch| Ok(batch));
    let mut rows = sorted(rows, table.arrow_schema(), &order, sort_bytes, batch_rows)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).await?;
    }
    writer.finish().await
}

/// A merge writes in order of key, so files whose keys do not overlap only need lining up.
fn line_up_by_key(table: &Table, files: &mut [ScanFile]) -> bool {
    let Some(key) = first_of_key(table) else { return false };
    let span = |file: &ScanFile| file.bounds(key).integers().unwrap_or((i64::MIN, i64::MAX));
    files.sort_by_cached_key(span);
    files.windows(2).all(|pair| span(&pair[0]).1 < span(&pair[1]).0)
}

/// The declared order, or else a keyed table's key, by which merges find rows.
pub(super) fn order_of(table: &Table) -> Vec<(usize, SortOptions)> {
    let by_key = || {
        let key = if table.kind().is_log() { Vec::new() } else { table.key() };
        let indexes = key.iter().filter_map(|name| table.arrow_schema().index_of(name).ok());
        indexes.map(|index| (index, SortOptions::default())).collect()
    };
    declared_order(table).unwrap_or_else(by_key)
}

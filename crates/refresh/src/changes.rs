//! What happened to an input since a stage last read it.

use frazil_base::{Error, Result};
use frazil_definitions::TableRef;
use frazil_lake::columns::OFFSET;
use frazil_lake::{Cursor, Operation, Slice, Table};
use frazil_query::scan::TableRows;

/// With fewer changed rows than this, following them is never much slower than recomputing.
const ALWAYS_FOLLOW_ROWS: u64 = 200_000;

pub(crate) struct Changes {
    pub added: Option<TableRows>,
    pub removed: Option<TableRows>,
    /// The input as it was. Only joins need it.
    pub old: Option<TableRows>,
}

/// Whether `table` may have other rows than it had at `cursor`. It reads no data.
pub(crate) async fn has_changed(table: &Table, cursor: &Cursor) -> Result<bool> {
    let now = table.cursor();
    if (now.table, now.epoch) != (cursor.table, cursor.epoch) {
        return Ok(true);
    }
    if table.kind().is_log() {
        return Ok(now.offsets != cursor.offsets);
    }
    let start = past_rewrites(table, cursor);
    if start.snapshot == now.snapshot {
        return Ok(false);
    }
    match table.changed_since(&start).await {
        Err(error) if error.kind() == frazil_base::ErrorKind::HistoryLost => Ok(true),
        difference => Ok(!difference?.is_empty()),
    }
}

/// Fails with `HistoryLost` where the changes are unknown, or too many to be worth following.
pub(crate) async fn since(
    name: &TableRef,
    table: &Table,
    cursor: &Cursor,
    with_old: bool,
) -> Result<Changes> {
    let lost = |cause: &str| Err(Error::history_lost(format_args!("{name} {cause}")));
    if cursor.table != Some(table.uuid()) {
        return lost("was dropped and made again");
    }
    if cursor.epoch != table.cursor().epoch {
        return lost("was changed by retention, a rollback or another engine");
    }
    let rows = TableRows::current(name.clone(), table.clone());
    let old = if with_old { Some(old_rows(&rows, cursor).await?) } else { None };
    if table.kind().is_log() {
        let added = Some(rows.appended(table.appended_since(cursor).await?));
        return Ok(Changes { added, removed: None, old });
    }

    let mut difference = table.changed_since(&past_rewrites(table, cursor)).await?;
    let count = |slices: &[Slice]| slices.iter().map(Slice::estimated_rows).sum::<u64>();
    let changed = count(&difference.added) + count(&difference.removed);
    if changed > ALWAYS_FOLLOW_ROWS.max(stored_rows(table)) {
        return lost("was mostly rewritten");
    }
    if difference.removed.iter().any(|slice| slice.rows.is_none()) {
        difference = difference.net().await?;
    }
    let read = |slices: Vec<Slice>| (!slices.is_empty()).then(|| rows.slices(slices));
    Ok(Changes { added: read(difference.added), removed: read(difference.removed), old })
}

async fn old_rows(rows: &TableRows, cursor: &Cursor) -> Result<TableRows> {
    let Some(snapshot) = cursor.snapshot else { return Ok(rows.slices(Vec::new())) };
    if let Ok(old) = rows.table.at_snapshot(snapshot) {
        return Ok(rows.as_of(old));
    }
    // Offsets tell the old rows of a log too, unless another engine has added rows that have none.
    if rows.table.kind().is_log() {
        let all = rows.table.appended_since(&Cursor::default()).await?;
        let offset = rows.table.column(OFFSET)?;
        if all.files.iter().all(|file| file.bounds(offset).nulls == Some(0)) {
            return Ok(rows.appended(all.up_to(&cursor.offsets)));
        }
    }
    Err(Error::history_lost(format_args!("the snapshot last read of {} has expired", rows.name)))
}

fn stored_rows(table: &Table) -> u64 {
    let summary = table.snapshot().map(|snapshot| &snapshot.summary().additional_properties);
    summary.and_then(|summary| summary.get("total-records")?.parse().ok()).unwrap_or(0)
}

/// `cursor`, moved past the snapshots right after it that keep the same rows.
fn past_rewrites(table: &Table, cursor: &Cursor) -> Cursor {
    let metadata = table.metadata();
    let (mut next, mut start) = (table.snapshot(), None);
    while let Some(snapshot) = next.filter(|it| it.sequence_number() > cursor.sequence) {
        let keeps_rows = snapshot.summary().operation == Operation::Replace;
        start = keeps_rows.then(|| start.unwrap_or(snapshot.snapshot_id()));
        let parent = snapshot.parent_snapshot_id();
        if parent == cursor.snapshot {
            return Cursor { snapshot: start.or(parent), ..cursor.clone() };
        }
        next = parent.and_then(|id| metadata.snapshot_by_id(id));
    }
    cursor.clone()
}

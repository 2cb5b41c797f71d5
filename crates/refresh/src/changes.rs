//! What happened to an input since a stage last read it.

use frazil_base::{Error, Result, SnapshotId};
use frazil_definitions::TableRef;
use frazil_lake::columns::OFFSET;
use frazil_lake::{Cursor, Difference, Operation, Slice, Table, id_of, parent_of};
use frazil_query::scan::TableRows;

/// With fewer changed rows than this, following them is never much slower than recomputing.
const ALWAYS_FOLLOW_ROWS: u64 = 200_000;
/// Comparing rows in bounded memory takes time by the square of their number.
const MOST_COMPARED_ROWS: u64 = 32_000_000;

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
    match difference_since(table, cursor).await {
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
        return lost("was changed by retention, a rewind, a DELETE, a rollback or another engine");
    }
    let rows = TableRows::current(name.clone(), table.clone());
    let old = if with_old { Some(old_rows(&rows, cursor).await?) } else { None };
    if table.kind().is_log() {
        let added = Some(rows.appended(table.appended_since(cursor).await?));
        return Ok(Changes { added, removed: None, old });
    }

    let mut difference = difference_since(table, cursor).await?;
    let count = |slices: &[Slice]| slices.iter().map(Slice::estimated_rows).sum::<u64>();
    let changed = count(&difference.added) + count(&difference.removed);
    if changed > ALWAYS_FOLLOW_ROWS.max(stored_rows(table)) {
        return lost("was mostly rewritten");
    }
    if difference.removed.iter().any(|slice| slice.rows.is_none()) {
        if changed > MOST_COMPARED_ROWS {
            return lost("had too many of its files rewritten");
        }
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

/// What changed since `cursor`, less the snapshots that only moved rows to other files.
async fn difference_since(table: &Table, cursor: &Cursor) -> Result<Difference> {
    if table.snapshot().is_none() {
        return table.changed_since(cursor).await;
    }
    let mut all = table.changed_since(&table.cursor()).await?;
    for (snapshot, end) in changing_spans(table, cursor) {
        let part =
            table.at_snapshot(end)?.changed_since(&Cursor { snapshot, ..cursor.clone() }).await?;
        all.added.extend(part.added);
        all.removed.extend(part.removed);
    }
    Ok(all)
}

/// The snapshots before and at the end of each run of commits that may have changed rows. What
/// expiry has left of the earliest is one run.
fn changing_spans(table: &Table, cursor: &Cursor) -> Vec<(Option<SnapshotId>, SnapshotId)> {
    let (mut spans, mut end, mut next) = (Vec::new(), None, table.snapshot());
    while let Some(snapshot) = next.filter(|it| Some(id_of(it)) != cursor.snapshot) {
        let (id, parent) = (id_of(snapshot), parent_of(snapshot));
        let is_first = parent == cursor.snapshot;
        next = parent.and_then(|parent| table.metadata().snapshot_by_id(parent.0));
        next = next.filter(|it| !is_first && it.sequence_number() < snapshot.sequence_number());
        match snapshot.summary().operation == Operation::Replace && (is_first || next.is_some()) {
            true => spans.extend(end.take().map(|end| (Some(id), end))),
            false => end = end.or(Some(id)),
        }
    }
    spans.extend(end.map(|end| (cursor.snapshot, end)));
    spans
}

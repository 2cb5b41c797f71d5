//! `DELETE`. An append table loses the rows. A keyed table gets deletes in its changelog, which all
//! its readers follow.

use std::sync::Arc;

use arrow::array::{Int64Array, StringArray, TimestampMicrosecondArray};
use frazil_base::{Error, Result};
use frazil_compact::count;
use frazil_ingest::{Amending, AmendmentRows, Condition, Provenance, has_letters_since};
use frazil_keyed::{Live, LiveScan, is_counted};
use frazil_lake::batches::typed;
use frazil_lake::columns::{DELETED_AT, INGESTED_AT, OP, SOURCE, VERSION};
use frazil_lake::{Amendment, Appending, Offsets, Position, Read, Rewrite, Rewriting, Table};
use futures::{TryStreamExt, stream};

use crate::removal::{Removed, Selection, passing, remove_from_log};
use crate::target::{Target, done, until_committed};

/// A snapshot's rows do not stop for this long.
const SNAPSHOT_PAUSE_US: i64 = 5_000_000;

pub async fn delete(target: &Target, condition: &str, options: Amending) -> Result<Vec<String>> {
    let attempt = || async {
        // Changes that lose to their row must be merged, or they would take its place.
        let target = target.merged(options).await?;
        match &target.keyed {
            Some(keyed) => delete_keys(keyed, condition, options).await,
            None => delete_rows(&target.log, condition, options).await,
        }
    };
    let rows = until_committed(&target.log, attempt).await?;
    target.merged(options).await?;
    Ok(vec![format!(
        "{}: {} {}",
        target.name,
        done(options, "deleted", "delete"),
        count(rows, "row")
    )])
}

async fn delete_rows(table: &Table, condition: &str, options: Amending) -> Result<Option<u64>> {
    let (provenance, condition) =
        (Provenance::load(table).await?, Condition::plan(table, condition).await?);
    let Removed { rewrite, rows, from } =
        remove_from_log(table, &provenance, &Selection::of(&condition), options, |_| Ok(()))
            .await?;
    if options.dry_run || rows == 0 {
        return Ok(Some(rows));
    }
    let retract = |position: &mut Position| {
        position.retractions.add(&from, &Offsets::new());
        true
    };
    let rewrite = Rewrite { is_barrier: true, ..rewrite };
    Ok(matches!(table.rewrite(&rewrite, retract).await?, Rewriting::Committed(_)).then_some(rows))
}

async fn delete_keys(keyed: &Table, condition: &str, options: Amending) -> Result<Option<u64>> {
    if is_counted(keyed) {
        return Err(Error::invalid(format_args!(
            "the source of {} has no key, so its rows are counted, and only the source can take one back. \
             Delete them there, or use ERASE.",
            keyed.name()
        )));
    }
    let live = Live::open(keyed.clone()).await?;
    let (condition, schema) =
        (Arc::new(Condition::plan(live.table(), condition).await?), live.schema());
    let is_read = |name: &String| {
        condition.columns.contains(name)
            || live.key().contains(name)
            || [VERSION, DELETED_AT].contains(&name.as_str())
    };
    let columns =
        (0..schema.fields().len()).filter(|index| is_read(schema.field(*index).name())).collect();
    let scan = LiveScan {
        columns,
        partitions: 1,
        memory_bytes: options.memory_bytes / 2,
        keep: Some(condition.clone()),
    };
    let (deleting, mut batches) = (live.deleting().await?, stream::select_all(live.scan(scan)));
    let (mut deletes, mut rows) = (AmendmentRows::new(live.changelog(), "", Amendment::Delete), 0);
    while let Some(batch) = batches.try_next().await? {
        let changes = deleting.changes(&passing(&condition, &batch)?)?;
        rows += changes.num_rows() as u64;
        if !options.dry_run {
            deletes.write(&changes).await?;
        }
    }
    if deletes.count == 0 {
        return Ok(Some(rows));
    }
    let appending = live.changelog().append(&deletes.finish().await?).await?;
    Ok(matches!(appending, Appending::Committed(_)).then_some(rows))
}

/// Deletes the rows that have had no change since a snapshot of the source began to be ingested.
pub async fn prune(target: &Target, time_ms: i64, options: Amending) -> Result<Vec<String>> {
    let refused =
        |why: &str| Err(Error::invalid(format_args!("{} cannot be pruned: {why}", target.name)));
    if target.keyed.is_none() {
        return refused("it is no keyed table. Use DELETE.");
    }
    let (changelog, time_us) = (&target.log, time_ms.saturating_mul(1000));
    let (mut lowest, mut has_snapshot) = (i64::MAX, false);
    for file in changelog.files().await? {
        let times = file.bounds(changelog.column(INGESTED_AT)?).integers();
        if times.is_some_and(|(_, last)| last < time_us - SNAPSHOT_PAUSE_US) {
            continue;
        }
        let mut batches = changelog.read(&file, Read::columns([OP, VERSION, SOURCE, INGESTED_AT]));
        while let Some(changes) = batches.try_next().await? {
            let (ops, sources): (StringArray, StringArray) =
                (typed(&changes, OP)?, typed(&changes, SOURCE)?);
            let (versions, times): (Int64Array, TimestampMicrosecondArray) =
                (typed(&changes, VERSION)?, typed(&changes, INGESTED_AT)?);
            for row in
                (0..changes.num_rows()).filter(|row| Amendment::of(sources.value(*row)).is_none())
            {
                let is_read = ops.value(row) == "r";
                if times.value(row) >= time_us {
                    (lowest, has_snapshot) =
                        (lowest.min(versions.value(row)), has_snapshot || is_read);
                } else if is_read && times.value(row) >= time_us - SNAPSHOT_PAUSE_US {
                    return refused(
                        "a snapshot was being ingested just before that time, and its first rows would go. Give an earlier time.",
                    );
                }
            }
        }
    }
    if !has_snapshot {
        return refused(
            "no snapshot has been ingested since that time, so it is unknown which rows the source still has. Take one first.",
        );
    }
    if has_letters_since(changelog, time_ms).await? {
        return refused(
            "records since that time wait as dead letters, and their rows would go. Replay or discard them first.",
        );
    }
    delete(target, &format!("{VERSION} < {lowest}"), options).await
}

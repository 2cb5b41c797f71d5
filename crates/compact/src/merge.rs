//! Merges a changelog in rounds, each with its own commit.

use frazil_base::Result;
use frazil_keyed::{Live, Merge, merged_cursor, update_history};
use frazil_lake::settings::HISTORY;
use frazil_lake::{Position, Table, each_offset, offset_of};

use crate::Options;
use crate::report::{TableReport, count};
use crate::retention::note_merge;
use crate::tasks::{self, Abandoned};

/// How many rounds in a row may be lost to other writers before the rest is left to the next run.
const MAX_LOST_ROUNDS: u32 = 10;
/// In a keyed table's position: the checksum of its published live view, or empty if unknown.
const VIEW_KEY: &str = "view";

/// The table's history follows its rows.
pub(crate) async fn run(
    table: Table,
    options: &Options,
    report: &mut TableReport,
) -> Result<Table> {
    let table = Box::pin(merge(table, options, report)).await?;
    if !options.dry_run && table.property(HISTORY).is_some() {
        let update = update_history(&table, options.memory_bytes, options.deadline);
        report.is_cut_short |= !Box::pin(update).await?;
    }
    Ok(table)
}

/// Stops at the end that the changelog had when it began, so that ingest cannot keep it running.
async fn merge(mut table: Table, options: &Options, report: &mut TableReport) -> Result<Table> {
    let live = Live::open(table.clone()).await?;
    let unmerged = if live.is_behind() { live.unmerged_rows() } else { 0 };
    if options.dry_run {
        report.merged_changes = unmerged;
        return Ok(table);
    }
    let view = published_view(&live).await.unwrap_or_default();
    if !live.is_behind() {
        return Ok(table);
    }
    let mut workers = options.runner.as_ref().map_or(1, |runner| runner.workers());
    let mut lost_rounds = 0;
    while !has_merged(&table, live.changelog()) {
        if options.deadline.has_passed() || lost_rounds == MAX_LOST_ROUNDS {
            report.is_cut_short = true;
            break;
        }
        let done = report.merged_changes;
        options
            .tell(&table, format_args!("merged {done} of {}", count(unmerged.max(done), "change")));
        let Some(merge) =
            Merge::plan(table.clone(), options.memory_bytes, workers, options.rounds).await?
        else {
            break;
        };
        match round(&merge, &view, options, report).await? {
            Ok(merged) => (table, lost_rounds) = (merged, 0),
            Err(Abandoned::TooFewWorkers(answered)) => {
                tracing::warn!(table = %table.name(), answered, "merging on with fewer workers");
                (table, workers) = (table.reload().await?, answered);
            }
            Err(Abandoned::Superseded) => {
                lost_rounds += 1;
                table.env().back_off(lost_rounds).await;
                table = table.reload().await?;
            }
        }
    }
    if live.awaits_columns() {
        publish(&table, Live::open(table.clone()).await).await;
    }
    Ok(table)
}

pub(crate) fn has_merged(table: &Table, changelog: &Table) -> bool {
    let (stored, goal) = (merged_cursor(table), changelog.position().offsets());
    let merged = changelog.followed(&stored).offsets;
    !changelog.is_rebuilt_since(&stored)
        && each_offset(&goal).all(|(source, part, next)| offset_of(&merged, source, part) >= next)
}

async fn round(
    merge: &Merge,
    view: &str,
    options: &Options,
    report: &mut TableReport,
) -> Result<Result<Table, Abandoned>> {
    let outputs = match tasks::run_round(merge, options).await? {
        Ok(outputs) => outputs,
        Err(abandoned) => return Ok(Err(abandoned)),
    };
    let note = |position: &mut Position| {
        position.state.insert(VIEW_KEY.to_owned(), view.to_owned());
        note_merge(merge.table(), merge.end(), position)
    };
    Ok(merge.commit(outputs, note).await?.ok_or(Abandoned::Superseded).map(|merged| {
        report.merged_changes += merged.changes;
        report.rows_written += merged.rows_written;
        report.rows_removed += merged.rows_removed;
        merged.table
    }))
}

/// The view for other engines spells out the columns, so it must follow them. This gives its
/// checksum only once it is published, so what a killed run leaves undone the next one does.
async fn published_view(live: &Live) -> Option<String> {
    let (view, noted) = (live.checksum(), live.table().position().state.get(VIEW_KEY));
    if live.awaits_columns() || noted.is_none() && !live.is_behind() {
        return None;
    }
    (noted == Some(&view) || publish(live.table(), Ok(live.clone())).await).then_some(view)
}

/// A failure must not hold up merging.
async fn publish(table: &Table, live: Result<Live>) -> bool {
    let outcome = async { live?.publish().await }.await;
    if let Err(error) = &outcome {
        tracing::warn!(table = %table.name(), %error, "cannot publish the live view");
    }
    outcome.is_ok()
}

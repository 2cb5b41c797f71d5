//! Whether a table has work waiting, and since when. It reads metadata only.

use frazil_base::Result;
use frazil_keyed::{Cut, Live, changelog_of, is_history_behind, keyed_table_of, merged_cursor};
use frazil_lake::{Table, TableKind};

use crate::merge::has_merged;
use crate::pack;
use crate::report::count;
use crate::retention::{self, SLACK, ingested_ms, settings};

/// Below this, most of a merge's price is the requests that every merge makes.
const CHANGES_WORTH_MERGING: u64 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Due {
    pub since_ms: i64,
    /// Such as "12 changes to merge".
    pub work: String,
    is_small_merge: bool,
}

impl Due {
    fn new(since_ms: i64, work: impl Into<String>) -> Self {
        Self { since_ms, work: work.into(), is_small_merge: false }
    }

    /// Small merges wait for the end of a period of the clock, so that tables move together.
    pub fn can_wait(&self, period_ms: i64, now_ms: i64) -> bool {
        self.is_small_merge && period_ms > 0 && self.since_ms / period_ms == now_ms / period_ms
    }
}

/// The most pressing work on rows and files. Expiry and cleanup do not count.
pub async fn due(table: &Table) -> Result<Option<Due>> {
    let table = keyed_table_of(table).await?.unwrap_or_else(|| table.clone());
    match table.kind() {
        TableKind::Foreign => return Ok(None),
        TableKind::Keyed => {
            let live = Live::open(table.clone()).await?;
            if live.is_behind() && live.unmerged_rows() > 0 {
                let times = live.unmerged_files().iter();
                let oldest = times.filter_map(|file| ingested_ms(live.changelog(), file)).min();
                // A database's tables are read at one of its commits, which is cheap only if all
                // are merged that far.
                let must_be_prompt = table.snapshot().is_none()
                    || table.property(Cut::PROPERTY).is_some()
                    || settings(&table)?.schedule.is_some()
                    || live.changelog().is_rebuilt_since(&merged_cursor(&table))
                    || live.unmerged_rows() >= CHANGES_WORTH_MERGING
                    || on_files(&table).await?.is_some();
                return Ok(Some(Due {
                    since_ms: oldest.map_or(last_commit_ms(live.changelog()), |(first, _)| first),
                    work: format!("{} to merge", count(live.unmerged_rows(), "change")),
                    is_small_merge: !must_be_prompt,
                }));
            } else if live.is_behind() && live.changelog().is_rebuilt_since(&merged_cursor(&table))
                || is_history_behind(&table, live.changelog()).await?
            {
                let work = "a rebuild or a history to catch up";
                return Ok(Some(Due::new(last_commit_ms(live.changelog()), work)));
            }
        }
        _ => {}
    }
    on_files(&table).await
}

async fn on_files(table: &Table) -> Result<Option<Due>> {
    if table.has_pending_fills() {
        let work = "a column to fill in older files";
        return Ok(Some(Due::new(table.metadata().last_updated_ms(), work)));
    }
    if let Some(since_ms) = retention::due_since_ms(table).await? {
        return Ok(Some(Due::new(since_ms, "rows past retention")));
    }
    if table.lake().catalog().capabilities().maintains_tables {
        return Ok(None);
    }
    let jobs = pack::plan(table, None, false).await?;
    let files: usize = jobs.iter().map(|job| job.inputs().len()).sum();
    let since_ms = jobs.iter().map(|job| job.due_since_ms(table).unwrap_or(last_commit_ms(table)));
    let work = format!("{} to rewrite", count(files as u64, "file"));
    Ok(since_ms.min().map(|since_ms| Due::new(since_ms, work)))
}

/// For a table with nothing due: until when that holds, unless it or its changelog gets a commit.
pub async fn settled_until_ms(table: &Table) -> Result<i64> {
    let now_ms = table.env().now_ms();
    let awaits_cut =
        table.kind() == TableKind::Keyed && !has_merged(table, &changelog_of(table).await?);
    let may_be_packed =
        table.kind().is_log() && now_ms - last_commit_ms(table) < 2 * pack::QUIET_MS;
    Ok(match settings(table)?.retention_ms {
        _ if awaits_cut || may_be_packed => now_ms,
        Some(ms) => now_ms + (ms / SLACK.unsigned_abs()).min(pack::QUIET_MS.unsigned_abs()) as i64,
        None => i64::MAX,
    })
}

fn last_commit_ms(table: &Table) -> i64 {
    table.snapshot().map_or(table.metadata().last_updated_ms(), |snapshot| snapshot.timestamp_ms())
}

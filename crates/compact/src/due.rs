//! Whether a table has work waiting, and since when. It reads metadata only.

use frazil_base::Result;
use frazil_keyed::{Live, is_history_behind, keyed_table_of, merged_cursor};
use frazil_lake::{Table, TableKind};

use crate::pack;
use crate::report::count;
use crate::retention::{self, ingested_ms};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Due {
    pub since_ms: i64,
    /// Such as "12 changes to merge".
    pub work: String,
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
                return Ok(Some(Due {
                    since_ms: oldest.map_or(last_commit_ms(live.changelog()), |(first, _)| first),
                    work: format!("{} to merge", count(live.unmerged_rows(), "change")),
                }));
            } else if live.is_behind() && live.changelog().is_rebuilt_since(&merged_cursor(&table))
                || is_history_behind(&table, live.changelog()).await?
            {
                let work = "a rebuild or a history to catch up".to_owned();
                return Ok(Some(Due { since_ms: last_commit_ms(live.changelog()), work }));
            }
        }
        _ => {}
    }
    if table.has_pending_fills() {
        let work = "a column to fill in older files".to_owned();
        return Ok(Some(Due { since_ms: table.metadata().last_updated_ms(), work }));
    }
    if let Some(since_ms) = retention::due_since_ms(&table).await? {
        return Ok(Some(Due { since_ms, work: "rows past retention".to_owned() }));
    }
    if table.lake().catalog().capabilities().maintains_tables {
        return Ok(None);
    }
    let jobs = pack::plan(&table, None, false).await?;
    let files: usize = jobs.iter().map(|job| job.inputs().len()).sum();
    let since_ms =
        jobs.iter().map(|job| job.due_since_ms(&table).unwrap_or(last_commit_ms(&table)));
    let work = format!("{} to rewrite", count(files as u64, "file"));
    Ok(since_ms.min().map(|since_ms| Due { since_ms, work }))
}

fn last_commit_ms(table: &Table) -> i64 {
    table.snapshot().map_or(table.metadata().last_updated_ms(), |snapshot| snapshot.timestamp_ms())
}

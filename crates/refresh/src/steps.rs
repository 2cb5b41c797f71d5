//! Cuts a long read of one log into steps that each commit, so that the next run can go on.
//!
//! A step ends between two batches of ingest. After it, the stage is as it would have been then.

use std::collections::BTreeMap;

use frazil_base::{ErrorKind, Result};
use frazil_definitions::TableRef;
use frazil_lake::columns::OFFSET;
use frazil_lake::{Cursor, Table};
use frazil_query::scan::TableRows;

use crate::plan::{Stage, Work, inputs};

pub(crate) struct Step {
    pub new: TableRows,
    /// The log up to the end of the step.
    pub all: TableRows,
    pub end: Cursor,
}

impl Step {
    /// `None` if the rest is one step, or the stage cannot take its input in parts. Without
    /// `since`, it starts with the log.
    pub async fn next(
        stage: &Stage,
        known: &BTreeMap<TableRef, Table>,
        since: Option<&Cursor>,
        rows: u64,
    ) -> Result<Option<Self>> {
        let follows = matches!(stage.work, Work::Rows(_) | Work::Groups(_) | Work::Windows(_));
        let Some(plan) = stage.plan().filter(|it| follows && inputs::joined(it).is_empty()) else {
            return Ok(None);
        };
        let [name] = &inputs::scanned(plan)[..] else { return Ok(None) };
        let Some(log) = known.get(name).filter(|it| it.kind().is_log()) else { return Ok(None) };
        let (earliest, is_first) = (log.earliest_cursor(), since.is_none());
        let since = since.unwrap_or(&earliest);
        if (since.table, since.epoch) != (earliest.table, earliest.epoch) {
            return Ok(None);
        }
        let unread = match log.appended_since(since).await {
            Err(error) if error.kind() == ErrorKind::HistoryLost => return Ok(None),
            unread => unread?,
        };
        let part = unread.first(rows).await?;
        if part.is_complete() {
            return Ok(None);
        }
        // Retention can leave rows below the floor, and another engine's have no offset.
        let (all, offset) = (log.appended_since(&earliest).await?, log.column(OFFSET)?);
        if !earliest.offsets.is_empty()
            || all.files.iter().any(|file| file.bounds(offset).nulls != Some(0))
        {
            return Ok(None);
        }
        let (rows, end) = (TableRows::current(name.clone(), log.clone()), part.end().clone());
        // Not by time, since what was read earlier may come from a clock that ran ahead.
        let all = if is_first { part.clone() } else { all.up_to(&end.offsets) };
        Ok(Some(Self { all: rows.appended(all), new: rows.appended(part), end }))
    }
}

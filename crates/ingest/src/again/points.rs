//! Where each partition stood at some time, found from the rows and letters that the table has.
//!
//! A record that the query left out leaves nothing, so the place is just past the last one from before.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow::array::TimestampMicrosecondArray;
use frazil_base::{Error, Offset, Result};
use frazil_lake::batches::typed;
use frazil_lake::columns::{INGESTED_AT, OFFSET, ORIGIN, PARTITION};
use frazil_lake::{Input, Read, ScanFile, Table, offset_of};
use futures::TryStreamExt;

use crate::dead_letters::Queue;
use crate::kafka::PartitionOffsets;
use crate::provenance::Provenance;
use crate::route::Route;

/// What is known of one partition.
struct Sides {
    /// Past the last offset from before the time, and when that was ingested.
    before: (Offset, i64),
    first_since: Offset,
}

impl Sides {
    fn note(&mut self, offset: Offset, ingested_ms: i64, time_ms: i64) {
        match ingested_ms < time_ms {
            true => self.before = self.before.max((offset.next(), ingested_ms)),
            false => self.first_since = self.first_since.min(offset),
        }
    }
}

/// The bounds of a whole-number column in a file. Unknown ones are as wide as can be.
fn span(table: &Table, file: &ScanFile, column: &str) -> (i64, i64) {
    table
        .column(column)
        .ok()
        .and_then(|it| file.bounds(it).integers())
        .unwrap_or((i64::MIN, i64::MAX))
}

pub(super) fn has_rows_since(table: &Table, file: &ScanFile, time_ms: i64) -> bool {
    span(table, file, INGESTED_AT).1 / 1000 >= time_ms
}

/// Of the partitions that have moved since. `is_merged` says that the table is a keyed one's changelog.
pub(super) async fn points_at(
    route: &Route,
    table: &Table,
    provenance: &Provenance,
    (time_ms, is_merged): (i64, bool),
) -> Result<PartitionOffsets> {
    check_one_log(route, table, time_ms)?;
    let (source, position) = (route.topic_id().to_string(), table.position());
    let mut all = BTreeMap::new();
    for (partition, at) in
        position.sources.get(&source).into_iter().flatten().filter(|it| it.1.ingested_ms >= time_ms)
    {
        let lowest = at.first.max(offset_of(&position.floor, &source, *partition));
        all.insert(*partition, Sides { before: (lowest, i64::MIN), first_since: at.next });
    }
    let mut files = if all.is_empty() { Vec::new() } else { table.files().await? };
    let reaches_back = files.iter().any(|file| span(table, file, INGESTED_AT).0 / 1000 < time_ms);
    if is_merged && !all.is_empty() && position.floor.contains_key(&source) && !reaches_back {
        return Err(Error::invalid("its changelog no longer reaches back to that time"));
    }
    files.sort_by_key(|file| Reverse(span(table, file, INGESTED_AT).1));
    for file in &files {
        let [(first, last), (_, highest), (_, newest)] =
            [PARTITION, OFFSET, INGESTED_AT].map(|it| span(table, file, it));
        let may_tell = |(partition, sides): (&i32, &Sides)| {
            (first..=last).contains(&i64::from(*partition))
                && Offset(highest) >= sides.before.0
                && newest / 1000 >= sides.before.1
        };
        if !all.iter().any(may_tell) {
            continue;
        }
        let mut batches = table.read(file, Read { keep_deleted: true, ..Read::columns(ORIGIN) });
        while let Some(rows) = batches.try_next().await? {
            let times: TimestampMicrosecondArray = typed(&rows, INGESTED_AT)?;
            for (origin, micros) in provenance.of(&rows)?.into_iter().zip(times.values()) {
                if let Some(origin) = origin.filter(|it| it.source == source)
                    && let Some(sides) = all.get_mut(&origin.partition)
                {
                    sides.note(origin.offset, micros / 1000, time_ms);
                }
            }
        }
    }
    for queue in Queue::of_table(table).iter().filter(|queue| queue.source == route.topic_id()) {
        if let Some(sides) = all.get_mut(&queue.partition) {
            let failures = queue.chains[0].failures_back_to(time_ms).await?;
            failures
                .into_iter()
                .for_each(|(offset, failed_ms)| sides.note(offset, failed_ms, time_ms));
        }
    }
    // A snapshot of that time also knows of the records that have left nothing.
    let then = table
        .at_time(time_ms - 1)
        .map(|then| table.followed(&then.cursor()).offsets)
        .unwrap_or_default();
    let point = |(partition, sides): (i32, Sides)| {
        let point = offset_of(&then, &source, partition).min(sides.first_since).max(sides.before.0);
        (point < position.partition(&source, partition)?.next).then_some((partition, point))
    };
    Ok(all.into_iter().filter_map(point).collect())
}

fn check_one_log(route: &Route, table: &Table, time_ms: i64) -> Result<()> {
    let own = route.topic_id();
    for (name, _, at) in table.position().partitions().filter(|(.., at)| at.ingested_ms >= time_ms)
    {
        let Ok(id) = name.parse::<frazil_lake::SourceId>() else { continue };
        if id.pipeline != own.pipeline
            || !matches!(id.input, Input::Topic(_))
            || id.is_replay
            || at.next == at.first
        {
            continue;
        } else if (id.generation, &id.input) != (own.generation, &own.input) {
            return Err(Error::invalid("its source has been reset or replaced since"));
        } else if id.earlier > 0 {
            return Err(Error::invalid(
                "a trigger has delivered its first batches out of turn since",
            ));
        }
    }
    Ok(())
}

//! A keyed table's history: a plain table with one row for each version of a key.
//!
//! Invariant: it equals what [`RowVersions`] gives, less deletes and versions that were never
//! valid. Its own rows stand for the changes that the changelog has dropped. Each commit says how far
//! it has read the changelog, and redoes the keys that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::Fields;
use frazil_base::{Deadline, Error, ErrorKind, Result, Version};
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::catalog::NewTable;
use frazil_lake::columns::{HISTORY_SUFFIX, VALID_TO, VERSION};
use frazil_lake::settings::{self, HISTORY_RETENTION_MS};
use frazil_lake::{
    Appended, Cursor, Locator, Operation, Position, Read, Removal, Rewrite, Rewriting, RowRemover,
    Table, TableKind, schema,
};
use futures::TryStreamExt;
use iceberg::spec::{SortOrder, UnboundPartitionSpec};

use super::reading::{Found, Sought};
use super::rows::{RowVersions, following_changelog, has_history, history_of};
use crate::changes::{BYTES_PER_CHANGE, Changes, key_index};
use crate::cut::Cut;
use crate::fold::Op;
use crate::pin::{INPUT, changelog_of, merged_cursor};
use crate::shard::Shard;

const READER: &str = "history";
const MOST_LOST_RACES: u32 = 10;
/// Versions may stay this fraction of their retention longer, which spares most rewrites.
const SLACK: i64 = 8;

/// Creates the history, or gives it the keyed table's columns and settings. `None` if it keeps none.
pub async fn prepare_history(keyed: &Table, changelog: &Table) -> Result<Option<Table>> {
    if !has_history(changelog) {
        return Ok(None);
    }
    let (name, mut alteration) =
        (keyed.name().with_suffix(HISTORY_SUFFIX), following_changelog(changelog, None));
    alteration.properties = properties_for(changelog);
    let history = match keyed.lake().table(&name).await? {
        Some(history) => history,
        None => {
            let set = alteration.properties.clone().into_iter();
            let new = NewTable {
                schema: schema::from_arrow(&alteration.columns)?,
                partition_spec: UnboundPartitionSpec::builder().build(),
                sort_order: SortOrder::unsorted_order(),
                properties: set.filter_map(|(name, value)| Some((name, value?))).collect(),
            };
            keyed.lake().create_table(&name, new).await?
        }
    };
    if history.kind() != TableKind::History {
        return Err(Error::invalid(format_args!(
            "the history of {} needs the name {name}, which another table has. Drop or rename that.",
            keyed.name()
        )));
    }
    // Read second, or a run that was overtaken would drop the columns of a later one.
    let changelog = changelog.reload().await?;
    let alteration = frazil_lake::Alteration {
        properties: properties_for(&changelog),
        ..following_changelog(&changelog, Some(&history))
    };
    if history.as_altered(&alteration).is_err()
        && changelog.is_rebuilt_since(&merged_cursor(&history))
    {
        return in_other_types(history, &alteration.columns).await.map(Some);
    }
    let is_unaltered = |now: &Table| now.schema().schema_id() == history.schema().schema_id();
    let wanted =
        |now: &Table| Ok(if is_unaltered(now) { alteration.clone() } else { Default::default() });
    history.alter(wanted).await.map(Some)
}

fn properties_for(changelog: &Table) -> BTreeMap<String, Option<String>> {
    use settings::*;
    let shared =
        [GRACE_MS, HOLD_MAX_AGE_MS, SNAPSHOTS_MAX_AGE_MS, COPY_ON_WRITE, TARGET_FILE_BYTES];
    let shared = shared.map(|name| (name.to_owned(), changelog.property(name).map(str::to_owned)));
    let format = changelog.metadata().format_version() as u8;
    let format = (format == 3).then(|| (FORMAT_VERSION.to_owned(), format.to_string()));
    let own = [
        TableKind::History.property(),
        key_property(&[changelog.key(), vec![VERSION.into()]].concat()),
    ];
    own.into_iter().chain(format).map(|(name, value)| (name, Some(value))).chain(shared).collect()
}

/// After a rebuild has given a column a type that Iceberg cannot follow.
async fn in_other_types(history: Table, columns: &Fields) -> Result<Table> {
    let staged = history.stage_columns(columns).await?;
    let staged =
        staged.ok_or_else(|| Error::internal("a history cannot take its table's columns"))?;
    let (mut writer, removed) = (staged.writer(), history.files().await?);
    for file in &removed {
        let mut batches = history.read(file, Read::default());
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).await?;
        }
    }
    let rewrite =
        Rewrite { added: writer.finish().await?, removed, ..Rewrite::new(Operation::Overwrite) };
    match staged.rewrite(&rewrite, |now| now.inputs == history.position().inputs).await? {
        Rewriting::Committed(table) => Ok(table),
        Rewriting::Superseded(_) => Err(overtaken()),
    }
}

fn overtaken() -> Error {
    Error::unavailable("other runs keep changing the history. The next run tries again.")
}

/// The changes that the history lacks. `None` if it must be made from all that there is.
async fn unread(history: &Table, changelog: &Table, cut: &Cut) -> Result<Option<Appended>> {
    let cursor = merged_cursor(history);
    if cursor.table.is_none() || changelog.is_rebuilt_since(&cursor) {
        return Ok(None);
    }
    match changelog.appended_since(&cursor).await {
        Err(error) if error.kind() == ErrorKind::HistoryLost => Ok(None),
        appended => Ok(Some(cut.limit(appended?))),
    }
}

fn has_news(history: &Table, unread: &Appended) -> bool {
    unread.end().offsets != unread.table().followed(&merged_cursor(history)).offsets
}

/// Whether [`update_history`] has work. It reads metadata only.
pub async fn is_history_behind(keyed: &Table, changelog: &Table) -> Result<bool> {
    if !has_history(changelog) {
        return Ok(false);
    }
    let Some(history) = history_of(keyed).await? else { return Ok(true) };
    let unread = unread(&history, changelog, &Cut::of(keyed).await?).await?;
    Ok(unread.is_none_or(|unread| has_news(&history, &unread)))
}

/// Returns whether it has caught up with the changelog as it was at the start.
pub async fn update_history(
    keyed: &Table,
    memory_bytes: usize,
    deadline: Deadline,
) -> Result<bool> {
    let (mut keyed, mut lost_races) = (keyed.clone(), 0);
    loop {
        let Some(history) = prepare_history(&keyed, &changelog_of(&keyed).await?).await? else {
            return Ok(true);
        };
        let (cut, changelog) = (Cut::of(&keyed).await?, changelog_of(&keyed).await?);
        let all = cut.limit(changelog.appended_since(&changelog.earliest_cursor()).await?);
        let mut step = unread(&history, &changelog, &cut).await?;
        if let Some(unread) = &mut step {
            if !has_news(&history, unread) {
                return trim(&history, &changelog).await.map(|()| true);
            }
            *unread = unread.first((memory_bytes / 4 / BYTES_PER_CHANGE).max(1) as u64).await?;
        }
        let end = step.as_ref().unwrap_or(&all).end().clone();
        let versions = RowVersions::new(&keyed, changelog.clone())?;
        let rewrite = edit(&versions, &history, step.as_ref(), all.end(), memory_bytes).await?;
        let advance = |position: &mut Position| {
            let is_unmoved = position.inputs == history.position().inputs;
            position.inputs.insert(INPUT.to_owned(), end.clone());
            is_unmoved
        };
        match history.rewrite(&rewrite, advance).await? {
            Rewriting::Committed(history) => {
                changelog.hold(READER, &end).await?;
                if end.offsets == all.end().offsets {
                    return trim(&history, &changelog).await.map(|()| true);
                }
            }
            Rewriting::Superseded(_) => lost_races += 1,
        }
        if deadline.has_passed() || lost_races == MOST_LOST_RACES {
            return Ok(false);
        }
        keyed = keyed.reload().await?;
    }
}

/// The keys of some changes, each with its lowest version. `None` after a TRUNCATE, which has all.
async fn keys_in(step: &Appended, key: &[String]) -> Result<Option<Sought>> {
    let (mut index, mut lowest) = (key_index(step.table(), key)?, Vec::new());
    let mut batches = step.read(Changes::read(step.table(), key));
    while let Some(batch) = batches.try_next().await? {
        let changes = Changes::new(batch)?;
        if changes.truncations().next().is_some() {
            return Ok(None);
        }
        let keys = index.insert(&columns_of(&changes.batch, key)?)?;
        lowest.resize(index.count(), Version(i64::MAX));
        for (row, key) in keys.into_iter().enumerate() {
            lowest[key as usize] = changes.rank(row).version.min(lowest[key as usize]);
        }
    }
    let (sorted, index) = (Arc::new(index.sorted(|_| true)?), Arc::new(index));
    Ok(Some(Sought { locator: Locator::new(key, index.clone(), sorted), index, lowest }))
}

fn oldest_kept_us(changelog: &Table, slack: i64) -> i64 {
    changelog.setting::<i64>(HISTORY_RETENTION_MS).map_or(i64::MIN, |ms| {
        (changelog.env().now_ms() - ms - ms / SLACK * slack).saturating_mul(1000)
    })
}

/// Takes out the rows that no longer hold, and writes those that are new.
async fn edit(
    versions: &RowVersions,
    history: &Table,
    step: Option<&Appended>,
    end: &Cursor,
    memory_bytes: usize,
) -> Result<Rewrite> {
    let sought = match step {
        Some(step) => keys_in(step, versions.key()).await?,
        None => None,
    };
    let (columns, earlier) = (history.arrow_schema().clone(), None);
    let (mut reading, shards) =
        versions.reading(columns, earlier, Some(history.clone()), sought, memory_bytes / 2).await?;
    reading.end = Some(end.offsets.clone());
    reading.survey(shards > 1).await?;
    let oldest_us = oldest_kept_us(&versions.changelog, 0);
    let (mut writer, mut removed) =
        (history.for_moving_rows()?.writer(), BTreeMap::<_, Vec<_>>::new());
    for shard in Shard::all(shards) {
        let (mut found, stored) = reading.fold(shard).await?;
        let is_row = |it: &Found| {
            it.op != Op::Delete && it.until_us.is_none_or(|until| until > it.from_us.max(oldest_us))
        };
        found.retain(is_row);
        // With no step it may follow a rebuild, which gives the same versions other values.
        let settled = found.iter().filter(|it| step.is_some() && !it.may_have_other_values);
        let mut missing = BTreeSet::from_iter(settled.map(Found::span));
        let mut kept = BTreeSet::new();
        for row in stored {
            match missing.take(&row.span()) {
                Some(span) => drop(kept.insert(span)),
                None => removed.entry(row.id.input).or_default().push(u64::from(row.id.row)),
            }
        }
        found.retain(|it| !kept.contains(&it.span()));
        let mut rows = reading.rows_of(found);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch).await?;
        }
    }
    let of_file = |(input, positions): (u32, Vec<u64>)| {
        let file = reading.file_of(input)?;
        let removal = Removal::cheapest(&file, positions.len());
        Ok((file, positions, removal))
    };
    let removed = removed.into_iter().map(of_file).collect::<Result<_>>()?;
    let mut rewrite = history.remove_rows(removed, &mut writer).await?;
    rewrite.added.extend(writer.finish().await?);
    Ok(rewrite)
}

/// Removes the versions that ended before the retention. If it gives way, a later run trims.
async fn trim(history: &Table, changelog: &Table) -> Result<()> {
    let (oldest_us, overdue_us) = (oldest_kept_us(changelog, 0), oldest_kept_us(changelog, 1));
    if oldest_us == i64::MIN {
        return Ok(());
    }
    let (end, mut remover) = (history.column(VALID_TO)?, RowRemover::new(history, false)?);
    let is_old = |rows: &RecordBatch| {
        let ends: TimestampMicrosecondArray = typed(rows, VALID_TO)?;
        Ok(BooleanArray::from_unary(&ends, |end| end <= oldest_us))
    };
    for file in history.files().await? {
        if file.bounds(end).integers().is_some_and(|(first, _)| first <= overdue_us) {
            remover
                .remove(&file, Read { keep_deleted: true, ..Read::columns([VALID_TO]) }, is_old)
                .await?;
        }
    }
    if remover.files() > 0 {
        history.rewrite(&remover.finish().await?, |_| true).await?;
    }
    Ok(())
}

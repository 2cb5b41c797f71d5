//! The table in which a view keeps the versions of a keyed table: begun, extended and trimmed.
//!
//! A version stays while the changelog has its change, or a row that the view joins is as old. The
//! table remembers the times that it gave up, so that a row which still comes for them is an error.

use std::collections::BTreeMap;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, StringArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::{cast, min};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::scalar::ScalarValue;
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::TableRef;
use frazil_keyed::{InPosition, RowVersions};
use frazil_lake::batches::{columns_of, row_positions, typed};
use frazil_lake::columns::{OP, OTHER_KEY, SHARD, UNCHANGED, VALID_FROM, VALID_TO, VERSION};
use frazil_lake::schema::conform_batch;
use frazil_lake::{Cursor, Position, Read, ScanFile, Table};
use frazil_query::OrQueryError;
use frazil_query::scan::Versions;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::execute::Executor;
use crate::plan::{Stage, Work, build, inputs};
use crate::store::rows::{Bag, cancel};
use crate::store::{Edit, Found, Lookup};

/// After following this many key changes one at a time, it reads the whole history.
const KEY_CHANGES_FOLLOWED: usize = 4;

/// Adds all that the keyed table and its changelog hold to what the history has already.
pub(crate) async fn restart(
    table: &Table,
    versions: &Versions,
    executor: &Executor,
) -> Result<Edit> {
    let (mut cursors, changelog) = (table.position().inputs.values(), &versions.rows.changelog);
    let is_same_log = cursors.any(|cursor| {
        cursor.table == Some(changelog.uuid()) && !changelog.is_rebuilt_since(cursor)
    });
    let earlier = is_same_log.then(|| table.clone());
    Edit::replacing_all(table, versions.read(earlier, executor.held_bytes.saturating_mul(2))).await
}

pub(crate) async fn extend(
    lookup: Lookup<'_>,
    versions: &RowVersions,
    cursor: &Cursor,
) -> Result<Edit> {
    let (table, executor) = (lookup.table, lookup.executor);
    if versions.changelog.is_rebuilt_since(cursor) {
        return Err(Error::history_lost(format_args!("{} was rebuilt", versions.keyed.name())));
    }
    let appended = versions.changelog.appended_since(cursor).await?;
    let changes = executor.hold(appended.read(Read::default())).await?;
    let found = versions_touched(&lookup, &changes, versions.key()).await?;
    let (schema, new) = (table.schema().clone(), versions.extend(&found.rows, &changes).await?);
    let new = executor.hold(new.map(move |batch| conform_batch(&batch?, &schema)).boxed()).await?;
    let (added, removed) = cancel(&new, &found.rows)?;
    let removed = found.only(Bag::of_rows(&removed)?)?;
    Edit::changing(table, removed, stream::iter(added).map(Ok).boxed()).await
}

/// Those that `changes` may alter, or take values from.
async fn versions_touched(
    lookup: &Lookup<'_>,
    changes: &[RecordBatch],
    key: &[String],
) -> Result<Found> {
    let has = |name, batch: &RecordBatch| batch[name].null_count() < batch.num_rows();
    let mut truncates = false;
    for batch in changes {
        truncates |= typed::<StringArray>(batch, OP)?.iter().any(|op| op == Some("t"));
    }
    let (mut found, mut count) = (Found::default(), 0);
    for _ in (0..KEY_CHANGES_FOLLOWED).filter(|_| !truncates) {
        let keys = keys_among(changes.iter().chain(&std::mem::take(&mut found).rows), key)?;
        found = lookup.with_keys(key, &keys).await?;
        let values_may_move = found.rows.iter().any(|batch| has(OTHER_KEY, batch))
            && changes.iter().chain(&found.rows).any(|batch| has(UNCHANGED, batch));
        if !values_may_move || std::mem::replace(&mut count, found.count()) == found.count() {
            return Ok(found);
        }
    }
    drop(found);
    lookup.everything().await
}

/// The keys of changes, those at the other end of key changes, and the NULL keys of truncations.
fn keys_among<'a>(
    changes: impl Iterator<Item = &'a RecordBatch>,
    key: &[String],
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut keys = Vec::new();
    for batch in changes {
        let own = columns_of(batch, key)?;
        let moved = batch.column_by_name(OTHER_KEY).and_then(|keys| keys.as_struct_opt());
        let other = key.iter().map(|name| moved?.column_by_name(name).cloned());
        keys.extend(other.collect::<Option<Vec<_>>>());
        keys.push(own.iter().map(|column| new_null_array(column.data_type(), 1)).collect());
        if let Some((shards, rest)) = own.split_last().filter(|_| key.ends_with(&[SHARD.into()])) {
            let nulls = rest.iter().map(|column| new_null_array(column.data_type(), shards.len()));
            keys.push(nulls.chain([shards.clone()]).collect());
        }
        keys.push(own);
    }
    Ok(keys)
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Trimmed {
    /// From when and until when versions are missing, in microseconds.
    span: Option<(i64, i64)>,
}

impl Stored for Trimmed {
    const NAME: &'static str = "trimmed part of a history";
    const FORMAT: u32 = 1;
}

impl InPosition for Trimmed {
    const KEY: &'static str = "trimmed";
}

fn widened(span: Option<(i64, i64)>, (from, to): (i64, i64)) -> Option<(i64, i64)> {
    Some(span.map_or((from, to), |span| (span.0.min(from), span.1.max(to))))
}

/// The side of a temporal join that asks for versions.
struct Probe {
    history: TableRef,
    rows: LogicalPlan,
    time: Expr,
}

impl Probe {
    fn all_in(stage: &Stage) -> Vec<Self> {
        let time_in = |part: &Expr| match part {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::LtEq, right }) => {
                left.column_refs().iter().any(|it| it.name == VALID_FROM).then(|| (**right).clone())
            }
            _ => None,
        };
        let mut probes = Vec::new();
        stage.plan().and_then(|plan| {
            inputs::find::<()>(plan, |node| {
                let LogicalPlan::Join(join) = node else { return None };
                let time =
                    split_conjunction(join.filter.as_ref()?).into_iter().rev().find_map(time_in)?;
                let [history] = inputs::names(&join.right).try_into().ok()?;
                probes.push(Self { history, rows: (*join.left).clone(), time });
                None
            })
        });
        probes
    }

    /// The earliest time that it asks for, in all or `within` a span.
    async fn earliest(
        &self,
        within: Option<(i64, i64)>,
        known: &BTreeMap<TableRef, Table>,
        executor: &Executor,
    ) -> Result<Option<i64>> {
        let at =
            |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), Some("+00:00".into())));
        let time = || self.time.clone();
        let is_within = within.map(|(from, to)| time().gt_eq(at(from)).and(time().lt(at(to))));
        let rows = inputs::bind_current(&self.rows, known);
        let rows = rows.and_then(|rows| build::filtered(rows, is_within.into_iter()));
        let times = rows.and_then(|rows| build::numbered(rows, vec![time()])).or_query_error()?;
        let (mut times, mut earliest) = (executor.stream(&times).await?, None);
        while let Some(batch) = times.try_next().await? {
            let micros = cast(batch.column(0), &DataType::Timestamp(TimeUnit::Microsecond, None));
            let least = min(micros.or_query_error()?.as_primitive::<TimestampMicrosecondType>());
            earliest = earliest.into_iter().chain(least).min();
        }
        Ok(earliest)
    }

    /// The same over every row of the log that gives the time, if retention has removed rows from it.
    /// A row that a filter or a join leaves out today may come through later.
    fn over_expiring_log(&self, known: &BTreeMap<TableRef, Table>) -> Option<Self> {
        let has_time = |side: &LogicalPlan| {
            self.time.column_refs().into_iter().all(|column| side.schema().has_column(column))
        };
        let mut rows = &self.rows;
        while let LogicalPlan::Join(join) = rows {
            rows = [&*join.left, &*join.right].into_iter().find(|side| has_time(side))?;
        }
        let unfiltered = rows.clone().transform_up(|node| match node {
            LogicalPlan::Filter(filter) => Ok(Transformed::yes((*filter.input).clone())),
            other => Ok(Transformed::no(other)),
        });
        let rows = unfiltered.ok()?.data;
        let drops_rows = |node: &LogicalPlan| {
            use LogicalPlan::{Projection, SubqueryAlias, TableScan};
            (!matches!(node, Projection(_) | SubqueryAlias(_) | TableScan(_))).then_some(())
        };
        let [name]: [TableRef; 1] = inputs::scanned(&rows).try_into().ok()?;
        let table = known.get(&name)?;
        let expires = table.kind().is_log() && !table.position().floor.is_empty();
        (expires && inputs::find(&rows, drops_rows).is_none()).then(|| Self {
            history: self.history.clone(),
            rows,
            time: self.time.clone(),
        })
    }
}

/// Fails if the stage would join a row at a time whose versions were trimmed.
pub(crate) async fn check_reach(
    stage: &Stage,
    known: &BTreeMap<TableRef, Table>,
    executor: &Executor,
) -> Result<()> {
    for probe in Probe::all_in(stage) {
        let Some(history) = known.get(&probe.history) else { continue };
        let Some(span) = Trimmed::load(history.position())?.span else { continue };
        if let Some(time) = probe.earliest(Some(span), known, executor).await? {
            let [time, end] =
                [time, span.1].map(|it| timestamp_us_to_datetime(it).unwrap_or_default());
            return Err(Error::history_lost(format_args!(
                "a row is joined as of {time}, but {} has given up the versions from before {end}, \
                 when no row was that old. Leave such rows out in a subquery before the join, or \
                 drop the view and create it again, which reaches back as far as the changelog.",
                probe.history
            )));
        }
    }
    Ok(())
}

/// Removes the versions that no row of `stages` can ask for, and that the changelog has dropped.
pub(crate) async fn trim(
    stages: &[Stage],
    known: &BTreeMap<TableRef, Table>,
    executor: &Executor,
) -> Result<()> {
    for stage in stages {
        let (Work::History(versions), Some(table)) = (&stage.work, known.get(&stage.target)) else {
            continue;
        };
        let mut probes = Vec::from_iter(stages.iter().flat_map(Probe::all_in));
        probes.retain(|probe| probe.history == stage.target);
        let scans = stages.iter().filter_map(Stage::plan).flat_map(inputs::scanned);
        let probes = Vec::from_iter(probes.iter().filter_map(|it| it.over_expiring_log(known)));
        if scans.filter(|name| *name == stage.target).count() != probes.len() {
            continue;
        }
        let (horizon, version) = (versions.rows.horizon()?, table.column(VERSION)?);
        let mut files = table.files().await?;
        files.retain(|file| file.bounds(version).integers().is_none_or(|it| it.0 <= horizon.0));
        if !files.is_empty() {
            let mut time_us = i64::MAX;
            for probe in probes {
                time_us =
                    time_us.min(probe.earliest(None, known, executor).await?.unwrap_or(i64::MAX));
            }
            remove_obsolete(table, files, &versions.rows, time_us).await?;
        }
    }
    Ok(())
}

async fn remove_obsolete(
    table: &Table,
    files: Vec<ScanFile>,
    versions: &RowVersions,
    time_us: i64,
) -> Result<()> {
    let read = Read { row_positions: true, ..Read::columns([OP, VERSION, VALID_FROM, VALID_TO]) };
    let mut batches =
        table.scan(files.clone(), 0, move |_, _| read.clone(), |file, rows| Ok((file, rows)));
    let (mut places, mut lost) = (Vec::new(), None);
    while let Some((file, rows)) = batches.try_next().await? {
        let (positions, ops) = (row_positions(&rows)?, typed::<StringArray>(&rows, OP)?);
        let from: TimestampMicrosecondArray = typed(&rows, VALID_FROM)?;
        let to: TimestampMicrosecondArray = typed(&rows, VALID_TO)?;
        let obsolete = Vec::from_iter(versions.obsolete(&rows, time_us)?.values().set_indices());
        for &row in obsolete.iter().filter(|row| ops.value(**row) != "d") {
            lost = widened(lost, (from.value(row), to.value(row)));
        }
        if !obsolete.is_empty() {
            places
                .push((files[file].clone(), obsolete.iter().map(|row| positions[*row]).collect()));
        }
    }
    if places.is_empty() {
        return Ok(());
    }
    let edit = Edit::changing(table, places, stream::empty().boxed()).await?;
    let record = |position: &mut Position| {
        let span = lost.into_iter().fold(Trimmed::load(position)?.span, widened);
        Trimmed { span }.store(position)
    };
    // A newer refresh may have needed more. If this one gives way, a later one trims.
    let advance = |now: &mut Position| now.state == table.position().state && record(now).is_ok();
    table.rewrite(&edit.rewrite, advance).await.map(drop)
}

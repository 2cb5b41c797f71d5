//! Compares the lake with the model of the database.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use frazil_keyed::{Cut, Live};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LOG_POSITION, OP, is_bookkeeping};
use frazil_lake::{Read, Table};
use futures::TryStreamExt;
use tracing::debug;

use crate::cloud::{Cloud, Rows, TABLES};
use crate::plan::{NAMESPACE, PIPELINE};
use crate::rows::live_rows;

/// The lake's columns follow DDL at once, so only these can be compared with an earlier commit.
const LASTING: [&str; 3] = ["id", "serial", "large"];

#[derive(Default)]
pub struct Audit {
    /// The cut and the versions of the tables that were checked last.
    checked: (Cut, Vec<String>),
    /// No reader may be shown a state from before this one.
    reached: usize,
}

impl Audit {
    /// What readers see of all tables is the database at one commit.
    pub async fn check_one_commit(&mut self, cloud: &Cloud) -> Result<()> {
        let cut = Cut::newest::<Cut>(&cloud.direct, PIPELINE).await?.unwrap_or_default();
        let (mut shown, mut versions) = (Vec::new(), Vec::new());
        for (index, name) in TABLES.iter().enumerate() {
            let keyed = TableName::new(NAMESPACE, *name);
            let changelog = cloud.direct.table(&keyed.with_suffix(CHANGELOG_SUFFIX)).await?;
            let Some((keyed, changelog)) = cloud.direct.table(&keyed).await?.zip(changelog) else {
                continue;
            };
            versions.extend([&keyed, &changelog].map(|it| it.loaded().metadata_location.clone()));
            let is_shown = cut.offsets.iter().any(|(id, next)| id.ends_with(name) && next.0 > 0);
            shown.extend(is_shown.then_some((index, keyed)));
        }
        let now = (cut, versions);
        if std::mem::replace(&mut self.checked, now.clone()) == now || shown.is_empty() {
            return Ok(());
        }
        let mut seen = Vec::new();
        for (index, table) in shown {
            seen.push((index, values(&live_rows(&Live::open(table).await?).await?, &LASTING)?));
        }
        let is_seen = |state: &[Rows; 2]| {
            let lasting = |table: usize| state[table].values().map(|row| &row[..LASTING.len()]);
            seen.iter().all(|(table, rows)| lasting(*table).eq(rows.iter().map(Vec::as_slice)))
        };
        let found = cloud.postgres.lock().states[self.reached..].iter().position(is_seen);
        self.reached +=
            found.with_context(|| format!("no commit of the database left {seen:?}"))?;
        if seen.len() > 1 {
            debug!("a database's tables stood at one commit");
        }
        Ok(())
    }
}

/// The keyed table equals the database's, and its changelog has no change twice.
pub async fn check_drained(cloud: &Cloud, index: usize) -> Result<()> {
    let table = cloud.direct.existing_table(&TableName::new(NAMESPACE, TABLES[index])).await?;
    let live = Live::open(table).await?;
    ensure!(!live.is_behind(), "one compaction did not merge it");
    let (columns, state) = {
        let server = cloud.postgres.lock();
        (server.columns(index), server.states.last().cloned().unwrap_or_default())
    };
    let names = Vec::from_iter(columns.iter().map(|(_, name)| name.as_str()));
    let schema = live.schema();
    let own = schema.fields().iter().map(|field| field.name().as_str());
    let own = BTreeSet::from_iter(own.filter(|name| !is_bookkeeping(name)));
    ensure!(own == names.iter().copied().collect(), "it has {own:?}, and not {names:?}");
    check_no_change_is_doubled(live.changelog()).await?;

    let rows = values(&live_rows(&live).await?, &names)?;
    let kept = |row: &Vec<i64>| Vec::from_iter(columns.iter().map(|(index, _)| row[*index]));
    let expected = Vec::from_iter(state[index].values().map(kept));
    ensure!(rows == expected, "it has {rows:?}, and the database has {expected:?}");
    Ok(())
}

async fn check_no_change_is_doubled(changelog: &Table) -> Result<()> {
    let mut taken = BTreeSet::new();
    for file in changelog.files().await? {
        let mut batches = changelog.read(&file, Read::columns([LOG_POSITION, OP]));
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                let change = (text(&batch, LOG_POSITION, row)?, text(&batch, OP, row)?);
                ensure!(change.0.is_empty() || taken.insert(change.clone()), "doubled: {change:?}");
            }
        }
    }
    Ok(())
}

/// Sorted.
fn values(batches: &[RecordBatch], names: &[&str]) -> Result<Vec<Vec<i64>>> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let number = |name: &&str| -> Result<i64> {
                let id = text(batch, LASTING[0], row)?;
                text(batch, name, row)?.parse().with_context(|| format!("{name} of key {id}"))
            };
            rows.push(names.iter().map(number).collect::<Result<Vec<_>>>()?);
        }
    }
    rows.sort();
    Ok(rows)
}

/// NULL is empty.
fn text(batch: &RecordBatch, name: &str, row: usize) -> Result<String> {
    let column = batch.column_by_name(name).with_context(|| format!("it has no column {name}"))?;
    Ok(array_value_to_string(column, row)?)
}

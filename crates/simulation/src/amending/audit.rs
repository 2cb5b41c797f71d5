//! What must hold after every commit of an amending history, and what once it has settled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::util::pretty::pretty_format_batches;
use frazil_base::ErrorKind;
use frazil_keyed::{Live, history_of};
use frazil_lake::columns::VERSION;
use frazil_lake::{Lake, Read, Table, offset_of};
use frazil_streams::{Consumer, Op, Start, reset_consumer};
use futures::TryStreamExt;
use iceberg::spec::Manifest;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::model::{Kind, Model, Plan, Row, Style, name_of};
use crate::cloud::{ROOT, TOPIC};
use crate::plan::{PIPELINE, sink, view};
use crate::rows::{integer, live_rows};

async fn read(table: &Table) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for file in table.files().await? {
        ensure!(
            file.deletes.is_empty() || !table.is_copy_on_write(),
            "{} has delete files",
            table.name()
        );
        batches.extend(table.read(&file, Read::default()).try_collect::<Vec<_>>().await?);
    }
    Ok(batches)
}

fn row_at(batch: &RecordBatch, index: usize) -> Option<Row> {
    let [id, serial, tag] = ["id", "serial", "tag"].map(|name| integer(batch, name, index));
    Some(Row { id: id?, serial: serial?, tag: tag? })
}

fn rows_in(batches: &[RecordBatch]) -> Result<Vec<Row>> {
    let each =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|index| row_at(batch, index)));
    let mut rows = each.collect::<Option<Vec<_>>>().context("a row has lost its values")?;
    rows.sort();
    Ok(rows)
}

/// Nothing is doubled, no erased person is back, and an append table has what its position covers.
pub async fn check_always(lake: &Lake, plan: &Plan, model: &Model) -> Result<()> {
    let table = lake.existing_table(&sink()).await?;
    let mut all = vec![rows_in(&read(&table).await?)?];
    if plan.style != Style::Append {
        all.push(rows_in(&live_rows(&Live::open(table.clone()).await?).await?)?);
    }
    for rows in &all {
        let key = |row: &Row| if plan.style == Style::Append { row.serial } else { row.id };
        ensure!(BTreeSet::from_iter(rows.iter().map(key)).len() == rows.len(), "doubled: {rows:?}");
        ensure!(
            rows.iter().all(|row| !model.erased.contains(&row.id)),
            "erased, and back: {rows:?}"
        );
    }
    let (offsets, source) = (table.position().offsets(), format!("{PIPELINE}:{TOPIC}"));
    for (row, sent) in model.writes().filter(|_| plan.style == Style::Append) {
        let is_held = all[0].iter().any(|it| it.serial == row.serial);
        let is_covered = sent.offset < offset_of(&offsets, &source, sent.partition);
        let may_be_missing =
            row.serial % 3 == 0 || row.serial % 5 == 0 || model.retired.contains(&row.id);
        ensure!(
            is_held == is_covered || is_covered && may_be_missing,
            "{sent:?} is held: {is_held}"
        );
    }
    Ok(())
}

/// Everything is as if the query had always been right.
pub async fn check_settled(lake: &Lake, plan: &Plan, model: &Model, copy: &Copy) -> Result<()> {
    let table = lake.existing_table(&sink()).await?;
    let (rows, mut expected) = (rows_in(&read(&table).await?)?, model.rows(plan.style));
    expected.retain(|row| !model.deleted.contains(&row.id) || rows.contains(row));
    let is_explained = |row: &&Row| !model.deleted.contains(&row.id) || plan.style == Style::Append;
    ensure!(
        rows.iter().filter(is_explained).eq(expected.iter().filter(is_explained)),
        "it has {rows:?}, and not {expected:?}"
    );
    let copied = BTreeSet::from_iter(copy.rows.values().filter_map(|(_, row)| *row));
    ensure!(copied.iter().eq(&rows), "the consumer has {copied:?}, and the table {rows:?}");

    let mut totals = BTreeMap::<i64, i64>::new();
    rows.iter().for_each(|row| *totals.entry(row.id).or_default() += row.serial * row.tag);
    let stored = read(&lake.existing_table(&view().name).await?).await?;
    let mut stored = Vec::from_iter(
        stored.iter().flat_map(|it| (0..it.num_rows()).map(|row| integer(it, "total", row))),
    );
    let mut totals = Vec::from_iter(totals.into_values().map(Some));
    stored.sort();
    totals.sort();
    ensure!(stored == totals, "the view has {stored:?}, and its input gives {totals:?}");

    if plan.has_history {
        let versions =
            rows_in(&read(&history_of(&table).await?.context("it has no history")?).await?)?;
        let writes = BTreeSet::from_iter(
            model.writes().filter(|it| it.1.kind == Kind::Write).map(|it| it.0),
        );
        ensure!(versions.iter().eq(&writes), "the history has {versions:?}, and not {writes:?}");
    }
    Ok(())
}

pub fn check_letters(model: &Model, mut listed: Vec<(i32, frazil_base::Offset)>) -> Result<()> {
    let garbage =
        model.sent.iter().filter(|it| it.kind == Kind::Garbage && !model.erased.contains(&it.id));
    let mut expected = Vec::from_iter(garbage.map(|it| (it.partition, it.offset)));
    listed.sort();
    expected.sort();
    ensure!(listed == expected, "the dead letters are {listed:?}, and not {expected:?}");
    Ok(())
}

/// Decodes every table's files with other code than Frazil's.
pub async fn check_no_trace(lake: &Lake, id: i64) -> Result<()> {
    for object in lake.storage().list(&format!("{ROOT}/")).await? {
        let (uri, bytes) = (&object.uri, lake.storage().get_existing(&object.uri).await?);
        let text = if uri.ends_with(".parquet") {
            let batches =
                ParquetRecordBatchReader::try_new(bytes, 1024)?.collect::<Result<Vec<_>, _>>()?;
            pretty_format_batches(&batches)?.to_string()
        } else if uri.ends_with(".avro") && !uri.contains("/snap-") {
            format!("{:?}", Manifest::parse_avro(&bytes)?.entries())
        } else {
            String::from_utf8_lossy(&bytes).into_owned()
        };
        ensure!(!text.contains(&name_of(id)), "{uri} still has {}", name_of(id));
    }
    Ok(())
}

/// A consumer's own table, which it empties when it is told to begin again.
#[derive(Default)]
pub struct Copy {
    /// With the version of the last change.
    rows: BTreeMap<i64, (i64, Option<Row>)>,
}

impl Copy {
    pub async fn follow(&mut self, lake: &Lake, plan: &Plan) -> Result<()> {
        const NAME: &str = "copy";
        let open =
            async || Consumer::open(lake, &sink(), NAME, Start::Earliest, plan.retracts).await;
        loop {
            let mut consumer = open().await?;
            let step = match consumer.step().await {
                Err(error) if error.kind() == ErrorKind::HistoryLost => {
                    self.rows.clear();
                    reset_consumer(lake, &sink(), NAME, Start::Earliest).await?;
                    continue;
                }
                step => step?,
            };
            for batch in step.changes.try_collect::<Vec<_>>().await? {
                for (index, op) in Op::of_each(&batch)?.into_iter().enumerate() {
                    self.apply(plan, &batch, index, op)?;
                }
            }
            consumer.advance(step.end).await?;
            if step.is_last {
                return Ok(());
            }
        }
    }

    fn apply(&mut self, plan: &Plan, batch: &RecordBatch, index: usize, op: Op) -> Result<()> {
        let key = integer(batch, if plan.style == Style::Append { "serial" } else { "id" }, index)
            .context("no key")?;
        let row = row_at(batch, index).filter(|_| !matches!(op, Op::Delete | Op::UpdateBefore));
        let version = integer(batch, VERSION, index).filter(|_| !plan.retracts).unwrap_or(0);
        let known = self.rows.entry(key).or_insert((i64::MIN, None));
        ensure!(plan.style != Style::Append || known.1.is_none(), "the consumer got {row:?} twice");
        if version >= known.0 {
            *known = (version, row);
        }
        Ok(())
    }
}

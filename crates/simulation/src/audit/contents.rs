//! The rows of every snapshot, and whether a snapshot tells the truth about them.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use frazil_base::SnapshotId;
use frazil_lake::{Operation, Read, Table, TableKind, id_of, parent_of};
use futures::TryStreamExt;

use crate::entry::Row;
use crate::model::Model;
use crate::rows::{integer, rows_in};

#[derive(Default)]
pub struct Contents {
    /// Sorted. For a view's snapshot, these are the sink's rows that it was computed from.
    snapshots: BTreeMap<SnapshotId, Rc<[Row]>>,
    /// By the paths of a data file and its delete files, which never change.
    files: BTreeMap<Vec<String>, Vec<RecordBatch>>,
}

impl Contents {
    pub fn rows_at(&self, snapshot: Option<SnapshotId>) -> Result<Rc<[Row]>> {
        let Some(id) = snapshot else { return Ok(Rc::default()) };
        self.snapshots.get(&id).cloned().with_context(|| format!("snapshot {id} never existed"))
    }

    pub async fn check_new_snapshots(&mut self, model: &Model, table: &Table) -> Result<()> {
        let mut new = Vec::from_iter(table.metadata().snapshots());
        new.retain(|snapshot| !self.snapshots.contains_key(&id_of(snapshot)));
        new.sort_by_key(|snapshot| snapshot.sequence_number());
        for snapshot in new {
            let version = table.at_snapshot(id_of(snapshot))?;
            let batches = self.read(&version).await?;
            let rows = match table.kind() {
                TableKind::View | TableKind::ViewState => self.check_view(&version, &batches)?,
                _ => {
                    let mut rows = rows_in(&batches, &model.topic.borrow())?;
                    rows.sort();
                    let before = self.rows_at(parent_of(snapshot))?;
                    check_operation(&snapshot.summary().operation, &before, &rows)?;
                    rows.into()
                }
            };
            self.snapshots.insert(id_of(snapshot), rows);
        }
        Ok(())
    }

    async fn read(&mut self, table: &Table) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut records) = (Vec::new(), 0);
        for file in table.files().await? {
            let deletes = file.deletes.iter().map(|delete| delete.file().file_path());
            let paths: Vec<_> = deletes.chain([file.path()]).map(str::to_owned).collect();
            if !self.files.contains_key(&paths) {
                let read = table.read(&file, Read::default()).try_collect().await?;
                self.files.insert(paths.clone(), read);
            }
            batches.extend(self.files[&paths].iter().cloned());
            records += file.rows();
        }
        let summary = table.snapshot().map(|snapshot| &snapshot.summary().additional_properties);
        let stated = summary.and_then(|summary| summary.get("total-records"));
        ensure!(stated == Some(&records.to_string()), "{records} records, and not {stated:?}");
        Ok(batches)
    }

    /// Returns the rows that the view, or its helper table, says it was computed from.
    fn check_view(&self, view: &Table, batches: &[RecordBatch]) -> Result<Rc<[Row]>> {
        let cursor = view.position().inputs.values().next();
        let input = self.rows_at(cursor.and_then(|cursor| cursor.snapshot))?;
        if view.kind() == TableKind::ViewState {
            return Ok(input);
        }
        let mut groups = BTreeMap::<i64, (i64, i64)>::new();
        for row in input.iter() {
            let (members, total) = groups.entry(row.id % 3).or_default();
            (*members, *total) = (*members + 1, *total + row.serial as i64);
        }
        let as_row = |(bucket, (members, total))| [bucket, members, total].map(Some);
        let expected: Vec<_> = groups.into_iter().map(as_row).collect();
        let mut rows = Vec::new();
        for batch in batches {
            let row = |at| ["bucket", "members", "total"].map(|name| integer(batch, name, at));
            rows.extend((0..batch.num_rows()).map(row));
        }
        rows.sort();
        ensure!(rows == expected, "it has {rows:?}, and its input gives {expected:?}");
        Ok(input)
    }
}

fn check_operation(operation: &Operation, before: &[Row], after: &[Row]) -> Result<()> {
    let is_within =
        |all: &[Row], some: &[Row]| some.iter().all(|row| all.binary_search(row).is_ok());
    let is_true = match operation {
        Operation::Append => is_within(after, before),
        Operation::Delete => is_within(before, after),
        Operation::Replace => before == after,
        Operation::Overwrite => true,
    };
    ensure!(is_true, "a snapshot says {operation:?}, and turns {before:?} into {after:?}");
    Ok(())
}

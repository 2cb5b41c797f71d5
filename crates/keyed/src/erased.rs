//! Which changes, rows and versions go when some rows of a keyed table are erased.
//!
//! A key loses all up to the last of its versions that matches. If no later row is left of it, it is
//! gone, and loses the rest too. So does the key that it had before a key change. A row that does not
//! match stays if a later change which matches has lost to it. Changes that are not merged yet go only if they are that old.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray,
};
use arrow::compute::{cast, filter_record_batch};
use frazil_base::{Context, Result, Version};
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::columns::{DELETED_AT, OP, UNCHANGED, VERSION};
use frazil_lake::{KeyId, KeyIndex, Locator, Offsets, Read, ScanFile, Table, TableKind, offset_of};
use futures::TryStreamExt;

use crate::changes::{Changes, key_index, may_have_key_changes};
use crate::fold::{NEAR_VERSIONS, Op, PARTITION_SLOTS};
use crate::pin::{is_counted, merged_cursor};

const FAILED: &str = "cannot find the keys to erase";

pub struct ErasedKeys {
    keyed: Table,
    changelog: Table,
    key: Vec<String>,
    index: KeyIndex,
    /// In order of number.
    keys: Vec<RecordBatch>,
    last_match: Vec<Version>,
    /// The last match that is, was or may yet become the row.
    last_row_match: Vec<Version>,
    /// The version of a row that stays though it is older than `last_match`.
    spared: Vec<Option<Version>>,
    is_gone: Vec<bool>,
    locator: Option<Locator>,
    merged: Offsets,
    /// Above every change that the changelog had.
    newest: Version,
    /// How many rows that are not deleted the table loses.
    pub live_rows: u64,
}

impl ErasedKeys {
    /// `keyed` was loaded first.
    pub fn new(keyed: &Table, changelog: &Table) -> Result<Self> {
        let newest = changelog.position().partitions().map(|(.., at)| at.last_version).max();
        Ok(Self {
            index: key_index(changelog, &changelog.key())?,
            key: changelog.key(),
            merged: changelog.followed(&merged_cursor(keyed)).offsets,
            newest: Version(newest.unwrap_or_default().0 + PARTITION_SLOTS),
            keyed: keyed.clone(),
            changelog: changelog.clone(),
            keys: Vec::new(),
            last_match: Vec::new(),
            last_row_match: Vec::new(),
            spared: Vec::new(),
            is_gone: Vec::new(),
            locator: None,
            live_rows: 0,
        })
    }

    pub fn count(&self) -> usize {
        self.index.count()
    }

    /// What its methods need to see of the keyed table, the changelog or a history.
    pub fn columns(&self, table: &Table) -> Vec<String> {
        if table.kind() == TableKind::Changelog {
            return Changes::columns(table, &self.key).into_iter().map(str::to_owned).collect();
        }
        let own = [VERSION, OP, UNCHANGED].into_iter().filter(|name| table.column(name).is_ok());
        self.key.iter().cloned().chain(own.map(str::to_owned)).collect()
    }

    /// In the changelog's types, which a history takes a moment later.
    fn keys_of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let typed = |(name, values): (&String, ArrayRef)| {
            let field = self.changelog.arrow_schema().field_with_name(name).or_internal(FAILED)?;
            cast(&values, field.data_type()).or_internal(FAILED)
        };
        self.key.iter().zip(columns_of(rows, &self.key)?).map(typed).collect()
    }

    /// Those of `rows` that have values in all of `columns`: a change has NULL for what it omits.
    pub fn stating(&self, rows: &RecordBatch, columns: &[String]) -> Result<RecordBatch> {
        let (Ok(ops), Ok(omitted)) =
            (typed::<StringArray>(rows, OP), typed::<ListArray>(rows, UNCHANGED))
        else {
            return Ok(rows.clone());
        };
        let deletes_state =
            is_counted(&self.changelog) || columns.iter().all(|it| self.key.contains(it));
        let omits = |row: usize| {
            let names = omitted.is_valid(row).then(|| omitted.value(row));
            let names = names.as_ref().and_then(|names| names.as_string_opt::<i32>());
            names.into_iter().flatten().flatten().any(|name| columns.iter().any(|it| it == name))
        };
        let states = |row: usize| match ops.value(row) {
            "t" => false,
            "d" => deletes_state,
            _ => !omits(row),
        };
        let wanted = BooleanArray::from_iter((0..rows.num_rows()).map(|row| Some(states(row))));
        filter_record_batch(rows, &wanted).or_internal(FAILED)
    }

    /// Rows of `table`, in its [`Self::columns`].
    pub fn add(&mut self, table: &Table, matching: &RecordBatch) -> Result<()> {
        let (keys, mut is_first) = (self.keys_of(matching)?, Vec::new());
        let (changes, versions) = (changes_in(table, matching)?, versions_of(matching)?);
        for (row, key) in self.index.insert(&keys)?.into_iter().enumerate() {
            let key = key as usize;
            is_first.push(key == self.last_match.len());
            if key == self.last_match.len() {
                self.last_match.push(Version(i64::MIN));
                self.last_row_match.push(Version(i64::MIN));
            }
            self.last_match[key] = self.last_match[key].max(versions[row]);
            if changes.as_ref().is_none_or(|changes| !self.is_merged(changes, row)) {
                self.last_row_match[key] = self.last_row_match[key].max(versions[row]);
            }
        }
        let keys = RecordBatch::try_from_iter(self.key.iter().zip(keys)).or_internal(FAILED)?;
        self.keys.push(filter_record_batch(&keys, &is_first.into()).or_internal(FAILED)?);
        Ok(())
    }

    fn is_merged(&self, changes: &Changes, row: usize) -> bool {
        let (source, partition, offset) = changes.origin(row);
        offset < offset_of(&self.merged, source, partition)
    }

    /// After the last [`Self::add`]: finds the keys that are gone, and those that they had before.
    pub async fn settle(&mut self) -> Result<()> {
        loop {
            self.find_gone().await?;
            let known = self.last_match.clone();
            self.add_former_keys().await?;
            if self.last_match == known {
                return Ok(());
            }
        }
    }

    async fn add_former_keys(&mut self) -> Result<()> {
        let (changelog, mut departures) = (self.changelog.clone(), Vec::new());
        for file in changelog.files().await? {
            if self.count() == 0 || !may_have_key_changes(&changelog, &file, &self.key) {
                continue;
            }
            let mut batches = changelog.read(&file, Changes::read(&changelog, &self.key));
            while let Some(batch) = batches.try_next().await? {
                let changes = Changes::new(batch)?;
                let mut wanted = vec![false; changes.len()];
                for (row, key) in self.index.find(&changes.other_keys(&self.key)?)? {
                    let last = self.last_match[key as usize].0.saturating_add(NEAR_VERSIONS);
                    wanted[row] = changes.is_key_change(row)
                        && changes.op(row) == Some(Op::Delete)
                        && (self.is_gone[key as usize] || changes.rank(row).version.0 <= last);
                }
                departures.push(changes.filter(&wanted.into())?.batch);
            }
        }
        departures.iter().try_for_each(|rows| self.add(&changelog, rows))
    }

    async fn find_gone(&mut self) -> Result<()> {
        let mut index = key_index(&self.changelog, &self.key)?;
        self.keys.iter().try_for_each(|keys| index.insert(keys.columns()).map(drop))?;
        let sorted = Arc::new(index.sorted(|_| true)?);
        self.locator = Some(Locator::new(&self.key, Arc::new(index), sorted));
        (self.is_gone, self.spared) = (vec![true; self.count()], vec![None; self.count()]);
        self.live_rows = 0;
        let (table, mut columns) = (self.keyed.clone(), self.columns(&self.keyed));
        columns.extend(table.column(DELETED_AT).ok().map(|column| column.name.clone()));
        for file in table.files().await? {
            if !self.may_be_in(&table, &file) {
                continue;
            }
            let mut batches = table.read(&file, Read::columns(&columns));
            while let Some(rows) = batches.try_next().await? {
                let (versions, deleted) = (versions_of(&rows)?, rows.column_by_name(DELETED_AT));
                for (row, key) in self.index.find(&self.keys_of(&rows)?)? {
                    let is_deleted = deleted.is_some_and(|it| it.is_valid(row));
                    // A deleted row has the version of its tombstone, which follows the delete closely.
                    let last = match is_deleted {
                        true => {
                            Version(self.last_match[key as usize].0.saturating_add(NEAR_VERSIONS))
                        }
                        false => self.last_row_match[key as usize],
                    };
                    let stays = versions[row] > last;
                    self.spared[key as usize] = stays.then_some(versions[row]);
                    self.is_gone[key as usize] &= !stays;
                    self.live_rows += u64::from(!stays && !is_deleted);
                }
            }
        }
        Ok(())
    }

    /// In the key's columns.
    pub fn gone(&self) -> Result<Vec<RecordBatch>> {
        let mut flags = self.is_gone.iter().map(|is_gone| Some(*is_gone));
        let only_gone = |keys: &RecordBatch| {
            let wanted = Vec::from_iter(flags.by_ref().take(keys.num_rows()));
            filter_record_batch(keys, &wanted.into()).or_internal(FAILED)
        };
        self.keys.iter().map(only_gone).collect()
    }

    pub fn may_be_in(&self, table: &Table, file: &ScanFile) -> bool {
        self.count() > 0
            && (self.locator.as_ref().is_none_or(|it| it.may_be_in(table, file))
                || may_have_key_changes(table, file, &self.key))
    }

    /// Whether each row has a key that is gone.
    pub fn are_gone(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        let mut gone = vec![false; rows.num_rows()];
        for (row, key) in self.index.find(&self.keys_of(rows)?)? {
            gone[row] = self.is_gone[key as usize];
        }
        Ok(gone)
    }

    /// For rows of `table`, in its [`Self::columns`].
    pub fn goes(&self, table: &Table, rows: &RecordBatch) -> Result<BooleanArray> {
        let (versions, mut goes) = (versions_of(rows)?, vec![false; rows.num_rows()]);
        let changes = changes_in(table, rows)?;
        let goes_with = |row: usize, key: KeyId| {
            self.is_gone[key as usize]
                && changes
                    .as_ref()
                    .map_or(versions[row] <= self.newest, |changes| self.is_merged(changes, row))
        };
        for (row, key) in self.index.find(&self.keys_of(rows)?)? {
            let is_spared = self.spared[key as usize] == Some(versions[row]);
            goes[row] =
                versions[row] <= self.last_match[key as usize] && !is_spared || goes_with(row, key);
        }
        // The other half of a key change names the key too.
        if let Some(changes) = changes.as_ref().filter(|it| it.has_key_changes()) {
            for (row, key) in self.index.find(&changes.other_keys(&self.key)?)? {
                goes[row] |= changes.is_key_change(row) && goes_with(row, key);
            }
        }
        Ok(goes.into())
    }
}

fn changes_in(table: &Table, rows: &RecordBatch) -> Result<Option<Changes>> {
    (table.kind() == TableKind::Changelog).then(|| Changes::new(rows.clone())).transpose()
}

/// A row that another engine wrote is older than every change.
fn versions_of(rows: &RecordBatch) -> Result<Vec<Version>> {
    let versions = typed::<Int64Array>(rows, VERSION)?;
    Ok(versions.iter().map(|version| Version(version.unwrap_or(i64::MIN))).collect())
}

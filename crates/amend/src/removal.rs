//! Takes the rows that pass a condition out of a table's files.

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use frazil_base::{Context, Result};
use frazil_ingest::{Amending, Condition, Provenance};
use frazil_keyed::Pruning;
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::columns::OFFSET;
use frazil_lake::schema::arrow_type;
use frazil_lake::{KeyIndex, Offsets, Read, Rewrite, RowRemover, Table, lower_offset};
use futures::TryStreamExt;

/// Rows that delete files hide are read too, since their bytes are there.
pub(crate) fn reading(columns: impl IntoIterator<Item = impl Into<String>>) -> Read {
    let mut names = Vec::from_iter(columns.into_iter().map(Into::<String>::into));
    names.sort();
    names.dedup();
    Read { keep_deleted: true, ..Read::columns(names) }
}

pub(crate) fn passing(condition: &Condition, rows: &RecordBatch) -> Result<RecordBatch> {
    filter_record_batch(rows, &condition.test(rows)?).or_internal("cannot select rows")
}

/// The rows that pass a condition. In a copy of a changelog, also the earlier changes of their keys.
pub(crate) struct Selection<'a> {
    condition: &'a Condition,
    key: &'a [String],
    /// With the offset of the last match of each.
    keys: Option<(KeyIndex, Vec<i64>)>,
}

impl<'a> Selection<'a> {
    pub fn of(condition: &'a Condition) -> Self {
        Self { condition, key: &[], keys: None }
    }

    pub async fn with_earlier(self, table: &Table, key: &'a [String]) -> Result<Self> {
        if key.is_empty() {
            return Ok(self);
        }
        let type_of = |name: &String| arrow_type(&table.column(name)?.field_type);
        let mut index = KeyIndex::new(key.iter().map(type_of).collect::<Result<_>>()?)?;
        let (this, mut last) = (Self { key, ..self }, Vec::new());
        for file in table.files().await?.iter().filter(|file| this.condition.keeps(file)) {
            let mut batches = table.read(file, this.read());
            while let Some(rows) = batches.try_next().await? {
                let rows = passing(this.condition, &rows)?;
                let keys = index.insert(&columns_of(&rows, key)?)?;
                last.resize(index.count(), i64::MIN);
                for (key, offset) in
                    keys.into_iter().zip(typed::<Int64Array>(&rows, OFFSET)?.values())
                {
                    last[key as usize] = last[key as usize].max(*offset);
                }
            }
        }
        Ok(Self { keys: (!last.is_empty()).then_some((index, last)), ..this })
    }

    fn read(&self) -> Read {
        let own = self.condition.columns.iter().chain(self.key);
        reading(own.map(String::as_str).chain(Provenance::COLUMNS))
    }

    fn test(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let Some((index, last)) = &self.keys else { return self.condition.test(rows) };
        let (offsets, mut goes) =
            (typed::<Int64Array>(rows, OFFSET)?, vec![false; rows.num_rows()]);
        for (row, key) in index.find(&columns_of(rows, self.key)?)? {
            goes[row] = offsets.value(row) <= last[key as usize];
        }
        Ok(goes.into())
    }
}

pub(crate) struct Removed {
    pub rewrite: Rewrite,
    pub rows: u64,
    /// The lowest offset of each partition.
    pub from: Offsets,
}

/// From an append table. `sees` gets those rows, in the condition's columns and with their origins.
pub(crate) async fn remove_from_log(
    table: &Table,
    provenance: &Provenance,
    selection: &Selection<'_>,
    options: Amending,
    mut sees: impl FnMut(&RecordBatch) -> Result<()> + Send,
) -> Result<Removed> {
    let (mut remover, mut from) = (RowRemover::new(table, options.dry_run)?, Offsets::new());

    let mut goes = |rows: &RecordBatch| {
        let goes = selection.test(rows)?;
        let going = filter_record_batch(rows, &goes).or_internal("cannot select rows")?;
        for it in provenance.of(&going)?.into_iter().flatten() {
            lower_offset(&mut from, it.source, it.partition, it.offset);
        }
        sees(&going).map(|()| goes)
    };
    let may_have_any = |file: &&_| selection.keys.is_some() || selection.condition.keeps(file);
    for file in table.files().await?.iter().filter(may_have_any) {
        remover.remove(file, selection.read(), &mut goes).await?;
    }
    Ok(Removed { rows: remover.rows, rewrite: remover.finish().await?, from })
}

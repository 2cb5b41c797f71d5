//! The simplest lake: a map for each table, which takes changes in their order.

use std::collections::BTreeMap;
use std::sync::Mutex;

use arrow::array::Array;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use frazil_base::Result;
use frazil_formats::Op;

use crate::table::keys_of;
use crate::{Batch, Columns, Committed, Key, Ledger, SlotRecord};

pub type Values = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub committed: Committed,
    pub rows: BTreeMap<Key, Values>,
    /// The letter of every change so far.
    pub ops: String,
}

impl Table {
    fn alter(&mut self, columns: &Columns) {
        let Some(older) = self.committed.columns.replace(columns.clone()) else { return };
        let (renamed, defaults) = (columns.renamed_since(&older), columns.defaults());
        for row in self.rows.values_mut().filter(|_| older != *columns) {
            for (old, new) in &renamed {
                let value = row.remove(old).flatten();
                row.insert(new.clone(), value);
            }
            columns.dropped_since(&older).iter().for_each(|name| drop(row.remove(name)));
            for name in columns.schema().fields().iter().map(|field| field.name()) {
                row.entry(name.clone()).or_insert_with(|| defaults.get(name).cloned());
            }
        }
    }

    pub fn take(&mut self, batch: &Batch) {
        self.alter(&batch.columns);
        let keys = keys_of(&batch.rows, batch.columns.key());
        let mut deleted = None;
        for (row, (change, key)) in batch.changes.iter().zip(keys).enumerate() {
            self.ops.push(format!("{:?}", change.op).remove(0));
            match change.op {
                Op::Truncate => self.rows.clear(),
                Op::Delete => deleted = self.rows.remove(&key),
                _ => {
                    let old =
                        change.other_key_row.map_or(self.rows.get(&key), |_| deleted.as_ref());
                    let mut values = values_of(&batch.rows, row);
                    for column in &change.unchanged {
                        let name = batch.rows.schema_ref().field(*column as usize).name();
                        values.insert(name.clone(), old.and_then(|old| old[name].clone()));
                    }
                    self.rows.insert(key, values);
                }
            }
        }
        self.committed.next_offset += batch.changes.len() as i64;
        self.committed.has_rows |= !batch.changes.is_empty();
    }
}

pub fn values_of(rows: &arrow::array::RecordBatch, row: usize) -> Values {
    let text = |column: &dyn Array| {
        column.is_valid(row).then(|| array_value_to_string(column, row).unwrap())
    };
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    columns.map(|(field, column)| (field.name().clone(), text(column))).collect()
}

#[derive(Default)]
pub struct Records(pub Mutex<Option<SlotRecord>>);

#[async_trait]
impl Ledger for Records {
    async fn load(&self) -> Result<Option<SlotRecord>> {
        Ok(self.0.lock().unwrap().clone())
    }

    async fn store(&self, record: &SlotRecord) -> Result<()> {
        let former = self.0.lock().unwrap().replace(record.clone());
        assert_eq!(record.sequence, former.map_or(0, |former| former.sequence + 1));
        Ok(())
    }
}

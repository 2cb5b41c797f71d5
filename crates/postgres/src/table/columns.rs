//! The columns that a table's batches have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use frazil_base::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::rows::{Cell, TextRows};
use crate::values::{Kind, key_text, parse_column};

/// The values of a key's columns, as PostgreSQL reads them.
pub type Key = Vec<String>;

/// The lake stores it in the commit that gives a table these columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    pub(super) list: Vec<Column>,
    pub(super) key: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub number: i16,
    pub name: String,
    pub kind: Kind,
    /// What it holds in the rows that are older than it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Its place among the table's attributes.
    pub index: usize,
}

/// The attribute that has a value which its kind cannot hold.
pub(crate) struct Misfit(pub usize);

impl Columns {
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(Vec::from_iter(self.list.iter().map(|it| it.kind.field(&it.name)))))
    }

    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// As text that Arrow reads.
    pub fn defaults(&self) -> BTreeMap<String, String> {
        self.list.iter().filter_map(|it| Some((it.name.clone(), it.default.clone()?))).collect()
    }

    /// The new name for each old one. Where a name passed from one column to another, the table is
    /// copied again, and so nothing need be renamed.
    pub fn renamed_since(&self, older: &Self) -> BTreeMap<String, String> {
        let renamed = |old: &Column| {
            let new = self.list.iter().find(|new| new.number == old.number)?;
            (!self.has(&old.name) && !older.has(&new.name))
                .then(|| (old.name.clone(), new.name.clone()))
        };
        older.list.iter().filter_map(renamed).collect()
    }

    pub fn dropped_since(&self, older: &Self) -> BTreeSet<String> {
        let renamed = self.renamed_since(older);
        let names = older.list.iter().map(|old| &old.name);
        names.filter(|name| !self.has(name) && !renamed.contains_key(*name)).cloned().collect()
    }

    /// Those that `older` lacks, or has in another type.
    pub fn retyped_since(&self, older: Option<&Self>) -> impl Iterator<Item = &String> {
        let is_kept = move |new: &Column| {
            older.is_some_and(|it| {
                it.list.iter().any(|old| old.name == new.name && old.kind == new.kind)
            })
        };
        self.list.iter().filter(move |new| !is_kept(new)).map(|new| &new.name)
    }

    fn has(&self, name: &str) -> bool {
        self.list.iter().any(|column| column.name == name)
    }

    pub(crate) fn has_attribute(&self, index: usize) -> bool {
        self.list.iter().any(|column| column.index == index)
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Column, &Column)| {
            (a.number, &a.name, &a.kind) == (b.number, &b.name, &b.kind)
        };
        self.list.len() == other.list.len() && self.list.iter().zip(&other.list).all(is_same)
    }

    /// `rows` have a cell for each of the table's attributes.
    pub(crate) fn typed(&self, rows: &TextRows) -> Result<Result<RecordBatch, Misfit>> {
        let column = |it: &Column| parse_column(&it.kind, rows, it.index).ok_or(Misfit(it.index));
        Ok(match self.list.iter().map(column).collect() {
            Ok(columns) => {
                Ok(RecordBatch::try_new(self.schema(), columns).or_internal("typing rows")?)
            }
            Err(misfit) => Err(misfit),
        })
    }
}

/// The key of each row, from the columns with these names.
pub(crate) fn keys_of(rows: &RecordBatch, key: &[String]) -> Vec<Key> {
    let columns: Vec<_> = key.iter().filter_map(|name| rows.column_by_name(name)).collect();
    let key = |row| columns.iter().filter_map(|column| key_text(column, row)).collect();
    (0..rows.num_rows()).map(key).collect()
}

/// A value as text that the lake can fill older rows with, if there is such text.
pub(super) fn default_text(kind: &Kind, value: &str) -> Option<String> {
    let mut rows = TextRows::new(1);
    rows.push(Cell::of(Some(value)));
    let typed = parse_column(kind, &rows, 0)?;
    match kind {
        Kind::Uuid => key_text(&typed, 0),
        Kind::Bytea | Kind::RawText | Kind::List(..) => None,
        _ => {
            let text = array_value_to_string(&typed, 0).ok()?;
            let read = cast(&StringArray::from(vec![&*text]), typed.data_type()).ok()?;
            (*read == *typed).then_some(text)
        }
    }
}

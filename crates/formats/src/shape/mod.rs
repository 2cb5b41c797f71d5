//! The columns and key of a source, as far as they are known.

mod doubts;
mod renames;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use frazil_base::Result;
use frazil_base::stored::Stored;
use serde::{Deserialize, Serialize};

use crate::json::{is_default, same_name};
use crate::profile::{Beginning, Profile};
use crate::types::{Column, Origin, Type, arrow_fields};
use crate::values::Classes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub(crate) columns: Vec<Column>,
    pub(crate) key: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) profile: Profile,
}

/// A part of a table's key that is none of the source's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddedKey {
    Shard,
    /// The source has no key, so a row is known by its values. Equal rows are counted.
    RowHash,
}

/// What a shape must know of the changelog that it fills.
pub struct Destination<'a> {
    /// Counts the resets of the source, after each of which it may be another database.
    pub generation: u64,
    pub has_rows: bool,
    /// Whether nothing is to tell rows without a key apart.
    pub keeps_changes_alone: bool,
    /// The present name for each name that a column had.
    pub renamed: &'a BTreeMap<String, String>,
}

impl Stored for Shape {
    const NAME: &'static str = "shape of a source";
    const FORMAT: u32 = 2;

    /// Format 1 gave an inferred field one more column for each new type of value.
    fn migrated(mut self, _: u32) -> Self {
        join_columns_of_a_field(&mut self.columns);
        self
    }
}

impl Shape {
    /// For a source that knows its columns, and what each holds in the rows from before it.
    pub fn stated(
        fields: &[Field],
        key: Vec<String>,
        defaults: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let column = |field: &Field| {
            let default = defaults.get(field.name()).cloned();
            Ok(Column { origin: Origin::Schema, default, ..Column::declared(field)? })
        };
        Ok(Self {
            columns: fields.iter().map(column).collect::<Result<_>>()?,
            key,
            ..Self::default()
        })
    }

    /// Every field is nullable, since a delete holds only its key.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(arrow_fields(&self.columns)))
    }

    /// Column names. Empty where no key is known.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// What columns hold in the rows from before the source had them, as text.
    pub fn defaults(&self) -> BTreeMap<&str, &str> {
        self.columns.iter().filter_map(|it| Some((&*it.name, it.default.as_deref()?))).collect()
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.column(name).is_some_and(|column| column.origin == Origin::Declared)
    }

    /// The columns whose types the records chose, and so may choose wider.
    pub fn following_records(&self) -> BTreeSet<&str> {
        fn follows(column: &Column) -> bool {
            column.origin != Origin::Declared || column.kind.columns().iter().any(follows)
        }
        self.columns.iter().filter(|it| follows(it)).map(|it| &*it.name).collect()
    }

    pub fn fit_to(&mut self, destination: &Destination<'_>) {
        let profile = &mut self.profile;
        if std::mem::replace(&mut profile.generation, destination.generation) != profile.generation
        {
            profile.tables.clear();
        }
        profile.beginning.is_unknown |= destination.has_rows && is_default(&profile.beginning);
        if destination.keeps_changes_alone {
            profile.has_old_rows = Some(false);
        }
        self.follow_renames(destination.renamed);
    }

    pub fn added_key(&self) -> Option<AddedKey> {
        match self.key.is_empty() {
            true => (self.profile.has_old_rows == Some(true)).then_some(AddedKey::RowHash),
            false => self.profile.is_sharded.then_some(AddedKey::Shard),
        }
    }

    /// Whether no change has shown yet what tells the source's rows apart.
    pub fn awaits_key(&self) -> bool {
        self.key.is_empty() && self.profile.has_old_rows.is_none()
    }

    pub fn beginning(&self) -> Beginning {
        self.profile.beginning
    }

    /// Whether both have the same fields and key, as a table has after it was renamed.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let fields =
            |shape: &Self| BTreeSet::from_iter(shape.columns.iter().map(|c| c.field.clone()));
        self.key == other.key && fields(self) == fields(other)
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub(crate) fn column_of(&self, field: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.field == field);
        exact.or_else(|| self.columns.iter().find(|column| same_name(&column.field, field)))
    }

    pub(crate) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|name| self.columns.iter().find(|column| column.name == *name))
    }
}

/// Makes one column of those that take the same field.
fn join_columns_of_a_field(columns: &mut Vec<Column>) {
    fn join(kind: &mut Type, other: &Type) {
        match (kind, other) {
            (Type::List(item), Type::List(other)) => join(item, other),
            (kind, _) => {
                let mut both = Classes::within(kind, false);
                both.add(Classes::within(other, false));
                *kind = both.best_type();
            }
        }
    }
    for mut column in std::mem::take(columns) {
        if let Some(nested) = column.kind.columns_mut() {
            join_columns_of_a_field(nested);
        }
        match columns.iter_mut().find(|first| first.field == column.field) {
            Some(first) => join(&mut first.kind, &column.kind),
            None => columns.push(column),
        }
    }
}

//! Works out a table's next schema. Where Iceberg cannot change a column's type, a new column takes
//! its name and its place, and the old one stays under another name until no file needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use frazil_base::{Context, Error, Result};
use iceberg::spec::{
    NestedField, NestedFieldRef, Schema, SortOrder, StructType, Type, UnboundPartitionSpec,
};

use super::convert::{can_convert, is_sibling, stops_being_numeric};
use super::evolve::Growth;
use crate::columns::OTHER_KEY;
use crate::fills::Fills;

const REPLACED_PREFIX: &str = "_replaced_";

/// Its parts apply in this order. Applying it again changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Alteration {
    /// The new name for each old one. A table that has the new name already is left alone.
    pub renamed: BTreeMap<String, String>,
    /// What the table must hold.
    pub columns: Fields,
    /// Those of `columns` that may take a type to which Iceberg cannot widen them.
    pub replaceable: BTreeSet<String>,
    /// Whether a replaced column `v` takes in `v_double` and the like, if `columns` lack them.
    /// Format 1 of a source's shape kept each type of a field in its own column.
    pub joins_siblings: bool,
    /// For those of `columns` that are new: their value in the rows that the table has.
    pub defaults: BTreeMap<String, String>,
    pub dropped: BTreeSet<String>,
    /// Whether `columns` give the order too. Otherwise new ones come last.
    pub reorders: bool,
    /// Each that has a value is set, and each that has none is removed.
    pub properties: BTreeMap<String, Option<String>>,
    /// Whether it must void the alterations that others have worked out from earlier versions.
    pub fences: bool,
    /// These two name columns that the table has already.
    pub partitioning: Option<UnboundPartitionSpec>,
    pub sort_order: Option<SortOrder>,
}

pub(crate) fn is_replaced(field: &NestedField) -> bool {
    let rest = field.name.strip_prefix(REPLACED_PREFIX);
    rest.is_some_and(|rest| rest.starts_with(&format!("{}_", field.id)))
}

/// `None` if it has no replaced column.
pub(crate) fn without_replaced(schema: &Schema) -> Result<Option<Schema>> {
    let fields = schema.as_struct().fields();
    if !fields.iter().any(|field| is_replaced(field)) {
        return Ok(None);
    }
    Schema::builder()
        .with_schema_id(schema.schema_id())
        .with_identifier_field_ids(schema.identifier_field_ids())
        .with_fields(fields.iter().filter(|field| !is_replaced(field)).cloned())
        .build()
        .or_internal("cannot hide a replaced column")
        .map(Some)
}

/// A table's columns while an alteration is applied to them.
pub(crate) struct Altering {
    pub fields: Vec<NestedFieldRef>,
    pub fills: Fills,
    pub last_id: i32,
    /// The fields that partitions, the sort order or Iceberg's identifier use.
    pub pinned: BTreeSet<i32>,
}

impl Altering {
    pub fn apply(&mut self, alteration: &Alteration) -> Result<()> {
        self.fields = renamed(&self.fields, &alteration.renamed);
        let known =
            BTreeMap::from_iter(self.fields.iter().map(|it| (it.name.to_lowercase(), it.clone())));
        for column in
            alteration.columns.iter().filter(|it| alteration.replaceable.contains(it.name()))
        {
            if let Some(old) = known.get(&column.name().to_lowercase()) {
                self.replace(old, column, alteration)?;
            }
        }
        let known = self.fields.len();
        let mut growth = Growth { last_id: self.last_id };
        self.fields = growth.merge_fields(&self.fields, &alteration.columns)?;
        for field in &self.fields[known..] {
            if let Some(value) = alteration.defaults.get(&field.name) {
                self.fills.add_default(field, value)?;
            }
        }
        let is_dropped = |field: &NestedFieldRef| alteration.dropped.contains(&field.name);
        self.fields.iter().filter(|it| is_dropped(it)).try_for_each(|it| self.check_free(it))?;
        self.fields.retain(|field| !is_dropped(field));
        if alteration.reorders {
            let places =
                BTreeMap::from_iter(alteration.columns.iter().map(|it| it.name()).zip(0..));
            self.fields
                .sort_by_cached_key(|it| places.get(&it.name).copied().unwrap_or(usize::MAX));
        }
        Ok(())
    }

    /// Does nothing where Iceberg can follow, or where the old values have no form in the new type.
    fn replace(
        &mut self,
        old: &NestedFieldRef,
        column: &Field,
        alteration: &Alteration,
    ) -> Result<()> {
        let last_id = self.last_id;
        let mut growth = Growth { last_id };
        let new = growth.create(&old.name, column, false)?;
        let is_sibling = |field: &&NestedFieldRef| {
            alteration.joins_siblings
                && is_sibling(&field.name, &old.name)
                && alteration.columns.find(&field.name).is_none()
        };
        let widens = Growth { last_id }.merge(old, column).is_ok();
        if widens && !stops_being_numeric(old, &new) {
            return Ok(());
        }
        let siblings = self.fields.iter().filter(is_sibling);
        let gone: Vec<_> = [old].into_iter().chain(siblings).cloned().collect();
        if old.required || !gone.iter().all(|it| can_convert(it, &new, alteration.joins_siblings)) {
            return Ok(());
        }
        gone.iter().try_for_each(|field| self.check_free(field))?;
        self.fills.add_replacement(&new, &gone);
        self.last_id = growth.last_id;
        self.fields.iter_mut().filter(|it| it.id == old.id).for_each(|it| *it = new.clone());
        self.fields.retain(|field| !gone.contains(field));
        self.fields.extend(gone.iter().map(|field| {
            let name = format!("{REPLACED_PREFIX}{}_{}", field.id, field.name);
            Arc::new(NestedField { name, ..(**field).clone() })
        }));
        Ok(())
    }

    fn check_free(&self, field: &NestedFieldRef) -> Result<()> {
        let alone =
            Schema::builder().with_fields([field.clone()]).build().or_internal("a column")?;
        match self.pinned.iter().any(|id| alone.field_by_id(*id).is_some()) {
            false => Ok(()),
            true => Err(Error::needs_repair(format_args!(
                "it is partitioned or sorted by {}, so that column can neither go nor take another \
                 type. Declare the column with its present type, or write to a new table.",
                field.name
            ))),
        }
    }
}

/// A changelog repeats the key's names in [`OTHER_KEY`].
fn renamed(fields: &[NestedFieldRef], names: &BTreeMap<String, String>) -> Vec<NestedFieldRef> {
    let is_free = |name: &&String| fields.iter().all(|field| field.name != **name);
    let rename = |field: &NestedFieldRef| match (names.get(&field.name), &*field.field_type) {
        (Some(name), _) if is_free(&name) => {
            Arc::new(NestedField { name: name.clone(), ..(**field).clone() })
        }
        (_, Type::Struct(key)) if field.name == OTHER_KEY => {
            let field_type = Type::Struct(StructType::new(renamed(key.fields(), names))).into();
            Arc::new(NestedField { field_type, ..(**field).clone() })
        }
        _ => field.clone(),
    };
    fields.iter().map(rename).collect()
}

//! Commits that change a table's schema or properties, and no rows.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Fields;
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema};
use iceberg::{TableRequirement, TableUpdate};

use super::{Attempts, Sent};
use crate::catalog::metadata::{LAST_ADDED, next_version};
use crate::schema::{self, Altering};
use crate::{Alteration, Table, TableKind, fills, settings};

/// How long a schema change keeps its place in line before writers pass it.
const PATIENCE_MS: u64 = 1_000;

impl Table {
    /// Adds and widens columns until the table holds `columns`. It commits nothing if it does.
    pub async fn evolve(&self, columns: &Fields) -> Result<Table> {
        self.alter(|_| Ok(Alteration { columns: columns.clone(), ..Alteration::default() })).await
    }

    /// Sets each property that has a value, and removes each that has none.
    pub async fn set_properties(
        &self,
        properties: BTreeMap<String, Option<String>>,
    ) -> Result<Table> {
        self.alter(|_| Ok(Alteration { properties: properties.clone(), ..Alteration::default() }))
            .await
    }

    /// In one commit. `wanted` is asked again for each newer version of the table.
    pub async fn alter(&self, wanted: impl Fn(&Table) -> Result<Alteration>) -> Result<Table> {
        let (mut table, mut attempts, mut turn) =
            (self.migrated().await?, Attempts::default(), None);
        let altered = loop {
            let updates = table.updates_for(&wanted(&table)?)?;
            if updates.is_empty() {
                break table;
            }
            attempts.allow_another(&table)?;
            let metadata = table.metadata();
            let requirements = vec![
                TableRequirement::UuidMatch { uuid: metadata.uuid() },
                TableRequirement::CurrentSchemaIdMatch {
                    current_schema_id: metadata.current_schema_id(),
                },
                TableRequirement::LastAssignedFieldIdMatch {
                    last_assigned_field_id: metadata.last_column_id(),
                },
                TableRequirement::DefaultSpecIdMatch {
                    default_spec_id: metadata.default_partition_spec_id(),
                },
            ];
            match table.send(requirements, updates).await? {
                Sent::Landed(table) => break table,
                Sent::Unsure(doubt) => table = attempts.reload_after(doubt, &table).await?,
            }
            table = table.wait_for_turn(&mut turn, PATIENCE_MS).await?;
        };
        altered.give_up_turn(turn).await;
        Ok(altered)
    }

    /// This version as it would read after the alteration. Nothing is committed.
    pub fn as_altered(&self, alteration: &Alteration) -> Result<Table> {
        let updates = self.updates_for(alteration)?;
        if !matches!(updates.first(), Some(TableUpdate::AddSchema { .. })) {
            return Ok(self.clone());
        }
        self.with_metadata(next_version(self.loaded(), updates, self.env().now_ms())?)
    }

    /// What a table that holds copies of this one's rows in `columns` needs to keep up with it.
    pub fn alteration_for_copy(&self, columns: Fields) -> Alteration {
        Alteration {
            renamed: self.former_names(),
            replaceable: columns.iter().map(|column| column.name().clone()).collect(),
            joins_siblings: true,
            defaults: self.defaults(),
            columns,
            ..Alteration::default()
        }
    }

    /// For each column that came with a default: its value in the rows from before it.
    pub fn defaults(&self) -> BTreeMap<String, String> {
        self.fills().defaults(self.schema().as_struct().fields())
    }

    pub(super) fn replaced_columns(&self) -> impl Iterator<Item = &NestedFieldRef> {
        let stored = self.metadata().schema_by_id(self.schema().schema_id()).into_iter();
        stored.flat_map(|it| it.as_struct().fields()).filter(|field| schema::is_replaced(field))
    }

    pub(crate) fn updates_for(&self, alteration: &Alteration) -> Result<Vec<TableUpdate>> {
        let about = |error: Error| error.during(format_args!("table {}", self.name()));
        let (mut updates, mut properties) = (Vec::new(), alteration.properties.clone());
        if let Some((schema, fills)) = self.altered_schema(alteration).map_err(about)? {
            let present = |name: &String| {
                let is_gone = schema.as_struct().field_by_name(name).is_none();
                alteration.renamed.get(name).filter(|_| is_gone).unwrap_or(name).clone()
            };
            let key = Vec::from_iter(self.key().iter().map(present));
            if key != self.key() {
                let (name, value) = settings::key_property(&key);
                properties.entry(name).or_insert(Some(value));
            }
            if fills != *self.fills() {
                properties.insert(fills::PROPERTY.to_owned(), Some(fills.to_json()?));
            }
            updates.extend(self.updates_for_schema(schema)?);
        } else if alteration.fences {
            updates.push(TableUpdate::AddSchema { schema: self.unused_schema()? });
        }
        if let Some(partitioning) = &alteration.partitioning {
            updates.extend(self.updates_for_partitioning(partitioning).map_err(about)?);
        }
        updates.extend(alteration.sort_order.iter().flat_map(|it| self.updates_for_order(it)));
        if let Some(Some(version)) = properties.remove(settings::FORMAT_VERSION) {
            updates.extend(self.update_for_format(&version).map_err(about)?);
        }
        let changed =
            properties.into_iter().filter(|(name, value)| self.property(name) != value.as_deref());
        updates.extend(changed.map(property_update));
        Ok(updates)
    }

    /// An earlier schema comes back under its old id, so only a field id tells that it was away.
    fn updates_for_schema(&self, schema: Schema) -> Result<[TableUpdate; 2]> {
        let identifiers = |it: &Schema| BTreeSet::from_iter(it.identifier_field_ids());
        let earlier = self.metadata().schemas_iter().find(|it| {
            it.as_struct() == schema.as_struct() && identifiers(it) == identifiers(&schema)
        });
        let (schema, schema_id) = match earlier {
            Some(earlier) => (self.unused_schema()?, earlier.schema_id()),
            None => (schema, LAST_ADDED),
        };
        Ok([TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id }])
    }

    /// A REST catalog can assert no property, but it can the last field id, which this takes up.
    fn unused_schema(&self) -> Result<Schema> {
        let id = self.metadata().last_column_id() + 1;
        let unused = NestedField::optional(id, format!("_unused_{id}"), PrimitiveType::Int.into());
        let fields = self.schema().as_struct().fields().iter().cloned().chain([unused.into()]);
        let schema = Schema::builder().with_schema_id(self.next_schema_id()).with_fields(fields);
        schema.build().or_invalid("the columns make no Iceberg schema")
    }

    fn altered_schema(&self, alteration: &Alteration) -> Result<Option<(Schema, fills::Fills)>> {
        let (metadata, shown) = (self.metadata(), self.schema().as_struct().fields());
        let known = Vec::from_iter(shown.iter().chain(self.replaced_columns()).cloned());
        let parts = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let order = metadata.default_sort_order().fields.iter().map(|field| field.source_id);
        let pinned = parts.map(|field| field.source_id).chain(order);
        let mut altering = Altering {
            fields: known.clone(),
            fills: self.fills().clone(),
            last_id: metadata.last_column_id(),
            pinned: pinned.chain(self.schema().identifier_field_ids()).collect(),
        };
        altering.apply(alteration)?;
        if altering.fields == known {
            return Ok(None);
        }
        let schema = Schema::builder()
            .with_schema_id(self.next_schema_id())
            .with_identifier_field_ids(self.schema().identifier_field_ids())
            .with_fields(altering.fields)
            .build()
            .or_invalid("the columns make no Iceberg schema")?;
        // A keyed table must take whatever its changelog has.
        if !matches!(self.kind(), TableKind::Keyed | TableKind::History) {
            schema::check_names(&schema, Some(self.schema()))?;
        }
        Ok(Some((schema, altering.fills)))
    }
}

pub(super) fn property_update((name, value): (String, Option<String>)) -> TableUpdate {
    match value {
        Some(value) => TableUpdate::SetProperties { updates: [(name, value)].into() },
        None => TableUpdate::RemoveProperties { removals: vec![name] },
    }
}

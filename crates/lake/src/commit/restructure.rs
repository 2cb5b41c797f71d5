//! Replaces a table's columns and all its rows, so that readers see the old table or the new one.
//!
//! The new schema is committed first, beside the current one, which reserves its field ids. The
//! snapshot that replaces the rows then makes it the current one.

use arrow::datatypes::{FieldRef, Fields};
use frazil_base::{Context, Error, Result};
use iceberg::spec::{NestedFieldRef, Schema, SchemaRef};
use iceberg::{TableRequirement, TableUpdate};

use super::{Attempts, Sent};
use crate::{Table, schema};

impl Table {
    /// A version that writes exactly `columns`, which must be of types as reads give
    /// them. Its [`Table::rewrite`] must remove every file, and switches the table to them.
    /// `None` if the table's partitioning or sort order cannot do without the present columns.
    pub async fn stage_columns(&self, columns: &Fields) -> Result<Option<Table>> {
        let (mut table, mut attempts) = (self.migrated().await?, Attempts::default());
        loop {
            if let Some(known) = table.schema_with(columns) {
                return table.in_schema(known).map(Some);
            }
            let schema = table.replacement(columns)?;
            schema::check_names(&schema, Some(table.schema()))?;
            let is_exact = schema::to_arrow(&schema)?.fields() == columns;
            if !is_exact || !table.layout_fits(&schema) {
                return Ok(None);
            }
            attempts.allow_another(&table)?;
            let last_assigned_field_id = table.metadata().last_column_id();
            let requirements = vec![
                TableRequirement::UuidMatch { uuid: table.uuid() },
                TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id },
            ];
            table = match table.send(requirements, vec![TableUpdate::AddSchema { schema }]).await? {
                Sent::Landed(table) => {
                    return table.schema_with(columns).map(|it| table.in_schema(it)).transpose();
                }
                Sent::Unsure(doubt) => attempts.reload_after(doubt, &table).await?,
            };
        }
    }

    /// [`Self::stage_columns`] for a table that cannot be made anew instead.
    pub async fn stage_rebuilt(&self, columns: &Fields) -> Result<Table> {
        self.stage_columns(columns).await?.ok_or_else(|| {
            Error::invalid(format_args!(
                "table {} is or was partitioned or sorted by a column that the rebuild would drop or \
                 retype. Keep that column as it is, and select the new type under another name.",
                self.name()
            ))
        })
    }

    /// This version, with the columns that were staged in another.
    pub fn staged_like(&self, staged: &Table) -> Result<Table> {
        self.in_schema(staged.schema())
    }

    /// The current schema if it will do, or else the newest that will.
    fn schema_with(&self, columns: &Fields) -> Option<&SchemaRef> {
        let metadata = self.metadata();
        let has_right_id = |(field, column): (&NestedFieldRef, &FieldRef)| {
            let known = metadata.current_schema().as_struct().field_by_name(column.name());
            known.is_none_or(|known| (known.id == field.id) == self.can_become(known, column))
        };
        let fitting = metadata.schemas_iter().filter(|schema| {
            self.layout_fits(schema)
                && schema.as_struct().fields().iter().zip(columns).all(has_right_id)
                && schema::to_arrow(schema).is_ok_and(|it| it.fields() == columns)
        });
        fitting.max_by_key(|it| (it.schema_id() == metadata.current_schema_id(), it.schema_id()))
    }

    /// A column keeps its id if it keeps its name, and its type stays or is widened as Iceberg allows.
    fn replacement(&self, columns: &Fields) -> Result<Schema> {
        const FAILED: &str = "the columns make no Iceberg schema";
        let metadata = self.metadata();
        let kept = columns.iter().filter_map(|column| {
            let known = metadata.current_schema().as_struct().field_by_name(column.name());
            known.filter(|known| self.can_become(known, column)).cloned()
        });
        let kept = Schema::builder().with_fields(kept).build().or_internal(FAILED)?;
        let all = schema::evolved(&kept, metadata.last_column_id(), columns)?.unwrap_or(kept);
        let id = self.next_schema_id();
        let fields =
            columns.iter().filter_map(|it| all.as_struct().field_by_name(it.name()).cloned());
        Schema::builder().with_schema_id(id).with_fields(fields).build().or_invalid(FAILED)
    }

    fn can_become(&self, known: &NestedFieldRef, column: &FieldRef) -> bool {
        let Ok(alone) = Schema::builder().with_fields([known.clone()]).build() else {
            return false;
        };
        let wanted = Fields::from([column.clone()]);
        schema::evolved(&alone, self.metadata().last_column_id(), &wanted)
            .and_then(|widened| schema::to_arrow(&widened.unwrap_or(alone)))
            .is_ok_and(|widened| *widened.fields() == wanted)
    }

    fn layout_fits(&self, schema: &Schema) -> bool {
        let metadata = self.metadata();
        let parts =
            metadata.partition_specs_iter().flat_map(|it| it.fields()).map(|it| it.source_id);
        let order = metadata.default_sort_order().fields.iter().map(|it| it.source_id);
        parts.chain(order).all(|id| schema.field_by_id(id).is_some())
    }
}

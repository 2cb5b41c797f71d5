//! Finds, creates and evolves the tables of a lane.

use std::collections::BTreeMap;

use arrow::datatypes::{Field, Fields};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::columns::{CHANGELOG_SUFFIX, INGESTED_AT, VERSION};
use frazil_lake::settings::{self, key_property};
use frazil_lake::{Table, TableKind, schema};
use iceberg::spec::{SortOrder, Transform as PartitionTransform, UnboundPartitionSpec};

use crate::convert::Plan;
use crate::lane::Lane;
use crate::stamps::origin_fields;
use crate::transform::Transform;

type Properties = BTreeMap<String, Option<String>>;

impl Lane {
    fn sink_name(&self) -> &TableName {
        &self.spec.table().name
    }

    /// The table that rows are appended to, and that holds the position.
    pub(crate) async fn table(&self) -> Result<Option<Table>> {
        if !self.spec.is_keyed() {
            return self.lake.table(self.sink_name()).await;
        }
        match self.lake.table(&self.sink_name().with_suffix(CHANGELOG_SUFFIX)).await? {
            None if self.is_one_of_many => {
                let keyless = self.lake.table(self.sink_name()).await?;
                Ok(keyless.filter(|table| table.kind() == TableKind::Changelog))
            }
            changelog => Ok(changelog),
        }
    }

    fn kind(&self) -> TableKind {
        if self.spec.is_keyed() { TableKind::Changelog } else { TableKind::Append }
    }

    /// The sink's declared columns in their order, or else the query's.
    fn user_columns(&self, plan: &Plan) -> Vec<Field> {
        match (self.spec.sink_fields(), &plan.transform) {
            (declared, Some(transform)) if declared.is_empty() => {
                transform.columns.iter().map(|f| (**f).clone()).collect()
            }
            (declared, _) => declared,
        }
    }

    fn log_columns(&self, plan: &Plan) -> Fields {
        let mut columns = self.user_columns(plan);
        if plan.is_keyed {
            columns.iter_mut().for_each(|column| column.set_nullable(true));
            let key: Vec<_> = columns
                .iter()
                .filter(|column| key_of(plan).contains(column.name()))
                .cloned()
                .collect();
            columns.extend(Transform::change_fields(&key));
        }
        columns.into_iter().chain(origin_fields()).collect()
    }

    fn properties(&self, kind: TableKind, plan: &Plan) -> Properties {
        let layout = &self.spec.sink.layout;
        let key = Some(key_of(plan)).filter(|key| !key.is_empty()).map(key_property);
        let set = layout.properties().into_iter().chain([kind.property()]).chain(key);
        set.map(|(name, value)| (name, Some(value))).collect()
    }

    /// Refuses what no record could mend. It writes nothing.
    pub(crate) async fn check(&self, table: Option<&Table>, plan: &Plan) -> Result<()> {
        let is_keyless = plan.is_keyed && plan.transform.is_some() && key_of(plan).is_empty();
        if is_keyless && !self.spec.sink.append_only && !self.is_one_of_many {
            return Err(Error::invalid(format_args!(
                "pipeline {} reads changes that have no key. Declare a PRIMARY KEY on the source, \
                 or set append_only = 'true' on the sink to keep the changes alone.",
                self.name()
            )));
        }
        match table {
            Some(table) => {
                check_kind(table, self.kind(), plan)?;
                let evolved = schema::evolved(
                    table.schema(),
                    table.metadata().last_column_id(),
                    &self.log_columns(plan),
                );
                evolved.map_err(|error| error.during(format_args!("table {}", table.name())))?;
            }
            None => drop(self.new_log(plan)?),
        }
        if self.has_keyed_table(plan) && table.is_none_or(|table| table.key().is_empty()) {
            match self.lake.table(self.sink_name()).await? {
                Some(keyed) => check_kind(&keyed, TableKind::Keyed, plan)?,
                None => drop(self.new_keyed(plan)?),
            }
        }
        Ok(())
    }

    fn has_keyed_table(&self, plan: &Plan) -> bool {
        plan.is_keyed && !self.spec.sink.append_only && !key_of(plan).is_empty()
    }

    /// Creates or evolves the table until it holds the plan's rows. With `remember_shape`, it also
    /// stores the source's shape, unless another writer stored one since `table` was loaded.
    pub(crate) async fn fit_table(
        &self,
        table: Option<Table>,
        plan: &Plan,
        remember_shape: bool,
    ) -> Result<Table> {
        self.check(table.as_ref(), plan).await?;
        let shape_property = self.shape_property();
        let shape_before =
            table.as_ref().and_then(|table| table.property(&shape_property)).map(str::to_owned);
        // The keyed table comes first: a changelog that names its key shows that both exist.
        if self.has_keyed_table(plan) && table.as_ref().is_none_or(|table| table.key().is_empty()) {
            self.lake.create_table(self.sink_name(), self.new_keyed(plan)?).await?;
        }
        let table = match table {
            Some(table) => table,
            None => self.lake.create_table(&self.log_name(plan), self.new_log(plan)?).await?,
        };
        let (columns, shape) = (self.log_columns(plan), plan.shape.to_json()?);
        let wanted = |table: &Table| {
            check_kind(table, self.kind(), plan)?;
            if table.property(&shape_property) != shape_before.as_deref() {
                return Ok((Fields::empty(), Properties::new()));
            }
            let mut properties = self.properties(self.kind(), plan);
            properties.retain(|name, _| [settings::KIND, settings::KEY].contains(&name.as_str()));
            properties
                .extend(remember_shape.then(|| (shape_property.clone(), Some(shape.clone()))));
            Ok((columns.clone(), properties))
        };
        table.alter(wanted).await
    }

    /// Brings the tables in line with the definition, settings included. Returns those that changed.
    pub(crate) async fn apply_definition(
        &self,
        table: Option<Table>,
        plan: &Plan,
    ) -> Result<Vec<TableName>> {
        let version = |table: &Table| table.loaded().metadata_location.clone();
        let mut keyed_before = None;
        if self.has_keyed_table(plan) {
            keyed_before = self.lake.table(self.sink_name()).await?;
        }
        let before: Vec<_> = table.iter().chain(&keyed_before).map(version).collect();
        let mut tables = vec![self.fit_table(table, plan, false).await?];
        if self.has_keyed_table(plan) {
            let keyed = self.lake.create_table(self.sink_name(), self.new_keyed(plan)?).await?;
            check_kind(&keyed, TableKind::Keyed, plan)?;
            tables.push(keyed);
        }
        let mut changed = Vec::new();
        for table in tables {
            let mut properties = self.properties(table.kind(), plan);
            properties.extend(
                self.spec.sink.layout.unset_properties().into_iter().map(|name| (name, None)),
            );
            let table = table.set_properties(properties).await?;
            changed.extend((!before.contains(&version(&table))).then(|| table.name().clone()));
        }
        Ok(changed)
    }

    fn log_name(&self, plan: &Plan) -> TableName {
        let is_keyless = self.is_one_of_many && plan.transform.is_some() && key_of(plan).is_empty();
        match plan.is_keyed && !is_keyless {
            true => self.sink_name().with_suffix(CHANGELOG_SUFFIX),
            false => self.sink_name().clone(),
        }
    }

    fn new_log(&self, plan: &Plan) -> Result<NewTable> {
        if !plan.is_keyed {
            return self.as_declared(&self.log_columns(plan), TableKind::Append, plan);
        }
        let schema = schema::from_arrow(&self.log_columns(plan))?;
        let ingested_at = schema.field_id_by_name(INGESTED_AT).unwrap_or_default();
        let by_day = UnboundPartitionSpec::builder().add_partition_field(
            ingested_at,
            "_ingested_day",
            PartitionTransform::Day,
        );
        let partition_spec = by_day.or_internal("the changelog's partitioning")?.build();
        let properties = set_only(self.properties(TableKind::Changelog, plan));
        Ok(NewTable { schema, partition_spec, sort_order: SortOrder::unsorted_order(), properties })
    }

    fn new_keyed(&self, plan: &Plan) -> Result<NewTable> {
        let columns = self.user_columns(plan).into_iter().map(|column| column.with_nullable(true));
        let version = Field::new(VERSION, arrow::datatypes::DataType::Int64, true);
        self.as_declared(&columns.chain([version]).collect(), TableKind::Keyed, plan)
    }

    fn as_declared(&self, columns: &Fields, kind: TableKind, plan: &Plan) -> Result<NewTable> {
        let (schema, layout) = (schema::from_arrow(columns)?, &self.spec.sink.layout);
        Ok(NewTable {
            partition_spec: layout.partition_spec(&schema)?,
            sort_order: layout.iceberg_sort_order(&schema)?,
            properties: set_only(self.properties(kind, plan)),
            schema,
        })
    }
}

fn key_of(plan: &Plan) -> &[String] {
    plan.transform.as_ref().map_or(&[], |transform| &transform.key)
}

fn set_only(properties: Properties) -> std::collections::HashMap<String, String> {
    properties.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn check_kind(table: &Table, wanted: TableKind, plan: &Plan) -> Result<()> {
    table.check_writable()?;
    let (name, kind) = (table.name(), table.kind());
    if kind != wanted && (kind, wanted) != (TableKind::Foreign, TableKind::Append) {
        return Err(Error::invalid(format_args!(
            "table {name} exists with kind '{}', and this pipeline writes kind '{}'. Give the sink \
             another table.",
            kind.as_str(),
            wanted.as_str()
        )));
    }
    let (have, arriving) = (table.key(), key_of(plan));
    let sorted = |key: &[String]| {
        key.iter().map(|name| name.to_lowercase()).collect::<std::collections::BTreeSet<_>>()
    };
    if !have.is_empty() && plan.transform.is_some() && sorted(&have) != sorted(arriving) {
        return Err(Error::needs_repair(format_args!(
            "table {name} is keyed by ({}), and the changes now are by ({}). Give the sink a new \
             table, and snapshot the source again.",
            have.join(", "),
            arriving.join(", ")
        )));
    }
    Ok(())
}

//! Finds, creates and evolves the tables of a route.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_keyed::{following, keyed_table_of};
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::columns::{
    CHANGELOG_SUFFIX, INGESTED_AT, LIVE_SUFFIX, ORIGIN, OTHER_KEY, ROW_HASH, SHARD, VERSION,
};
use frazil_lake::settings::{self, key_property};
use frazil_lake::{Alteration, Table, TableKind, schema};
use iceberg::spec::{SortOrder, Transform as PartitionTransform, UnboundPartitionSpec};

use super::Route;
use crate::convert::Plan;
use crate::transform::{Transform, UTC};

pub(super) type Properties = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy)]
pub(super) struct Fitting<'a> {
    /// Stores the source's shape too, unless another writer has stored one meanwhile.
    pub remembers_shape: bool,
    /// Columns that an edit of the query adds. Earlier rows may have had any value in them.
    pub chosen_anew: &'a [String],
}

impl Route {
    pub(crate) fn sink_name(&self) -> &TableName {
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
        let mut columns = self.spec.sink_fields();
        let Some(transform) = &plan.transform else { return columns };
        let declared = BTreeSet::from_iter(columns.iter().map(|column| column.name().clone()));
        for column in &mut columns {
            if let Some(name) = plan.renamed.get(column.name()).filter(|it| !declared.contains(*it))
            {
                column.set_name(name);
            }
        }
        if columns.is_empty() {
            let known = transform.columns.iter().filter(|it| !transform.awaits_answer(it.name()));
            columns.extend(known.map(|column| (**column).clone()));
        }
        columns.extend(transform.added_key.map(|name| Field::new(name, DataType::Utf8, true)));
        columns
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
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
        let origin =
            ORIGIN.into_iter().zip([DataType::Utf8, DataType::Int32, DataType::Int64, time]);
        columns.into_iter().chain(origin.map(|(name, kind)| Field::new(name, kind, true))).collect()
    }

    fn properties(&self, kind: TableKind, plan: &Plan) -> Properties {
        let layout = &self.spec.sink.layout;
        let key = Some(key_of(plan)).filter(|key| !key.is_empty()).map(key_property);
        let set = layout.properties().into_iter().chain([kind.property()]).chain(key);
        set.map(|(name, value)| (name, Some(value))).collect()
    }

    /// What makes the table hold the plan's rows.
    fn alteration(&self, table: &Table, plan: &Plan) -> Alteration {
        let mut alteration =
            Alteration { columns: self.log_columns(plan), ..Alteration::default() };
        let Some(transform) = &plan.transform else { return alteration };
        if plan.is_keyed {
            alteration.defaults = transform.defaults(&plan.shape);
        }
        // Declaring a wider type of number is the remedy for a value that the column cannot hold.
        let is_wide = |it: &&FieldRef| {
            matches!(it.data_type(), DataType::Int64 | DataType::Decimal128(..))
                || schema::is_numeric(it)
        };
        alteration
            .replaceable
            .extend(alteration.columns.iter().filter(is_wide).map(|it| it.name().clone()));
        alteration.replaceable.insert(OTHER_KEY.to_owned());
        if !self.spec.sink.columns.is_empty() {
            return alteration;
        }
        let follows_table = self.spec.reads_table() && self.spec.source.columns.is_empty();
        let following = plan.shape.following_records();
        let follows = |field: &str| follows_table || following.contains(field);
        alteration.replaceable.extend(transform.columns_reading(follows));
        let shape = table.property(&self.shape_property());
        alteration.joins_siblings =
            follows_table || shape.is_some_and(|it| it.starts_with(r#"{"format":1,"#));
        let is_given = |name: &String| transform.columns.find(name).is_some();
        alteration.renamed = self.shaping.lock().renamed_upstream.clone();
        alteration.renamed.retain(|old, new| !is_given(old) && is_given(new));
        alteration
    }

    /// Refuses what no record could mend. It writes nothing.
    pub(crate) async fn check(&self, table: Option<&Table>, plan: &Plan) -> Result<()> {
        self.check_has_key(plan)?;
        self.check_keeping(plan)?;
        match table {
            Some(table) => {
                check_kind(table, self.kind(), plan)?;
                let altered = table.as_altered(&self.alteration(table, plan))?;
                if altered.arrow_schema() != table.arrow_schema()
                    && let Some(keyed) = keyed_table_of(table).await?
                {
                    following(&keyed, &altered)?;
                }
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

    fn check_has_key(&self, plan: &Plan) -> Result<()> {
        let (sink, key) = (&self.spec.sink, key_of(plan));
        let is_keyless =
            key.is_empty() && !sink.append_only && !self.is_one_of_many && !plan.awaits_key;
        let is_counted = key == [ROW_HASH] && !sink.primary_key.is_empty();
        if plan.is_keyed && plan.transform.is_some() && (is_keyless || is_counted) {
            return Err(Error::invalid(format_args!(
                "pipeline {} reads changes that have no key. Declare a PRIMARY KEY on the source, \
                 or set append_only = 'true' on the sink to keep the changes alone.",
                self.name()
            )));
        }
        Ok(())
    }

    fn has_keyed_table(&self, plan: &Plan) -> bool {
        plan.is_keyed && !self.spec.sink.append_only && !key_of(plan).is_empty()
    }

    /// A table that it creates also gets `properties`.
    pub(super) async fn find_or_create(
        &self,
        table: Option<Table>,
        plan: &Plan,
        properties: Properties,
    ) -> Result<Table> {
        self.check(table.as_ref(), plan).await?;
        // The keyed table comes first: a changelog that names its key shows that both are ready.
        let known_key = table.as_ref().map(Table::key).unwrap_or_default();
        if plan.transform.is_some() && !is_same_key(&known_key, key_of(plan)) {
            self.fit_keyed_table(plan).await?;
        }
        if let Some(table) = table {
            return Ok(table);
        }
        let mut log = self.new_log(plan)?;
        log.properties.extend(set_only(properties));
        self.lake.create_table(&self.log_name(plan), log).await
    }

    /// Creates or evolves the table until it holds the plan's rows.
    pub(super) async fn fit_table(
        &self,
        table: Option<Table>,
        plan: &Plan,
        fitting: Fitting<'_>,
    ) -> Result<Table> {
        let shape_property = self.shape_property();
        let known_columns = |table: &Table| {
            [&shape_property, &self.stated_property()]
                .map(|it| table.property(it).map(str::to_owned))
        };
        let known_before = table.as_ref().map(known_columns).unwrap_or_default();
        let table = self.find_or_create(table, plan, Properties::new()).await?;
        let shape = fitting.remembers_shape.then(|| plan.shape.to_json()).transpose()?;
        let wanted = |table: &Table| {
            check_kind(table, self.kind(), plan)?;
            if known_columns(table) != known_before
                || self.former_names(Some(table)) != plan.renamed
            {
                return Ok(Alteration::default());
            }
            let mut alteration = self.alteration(table, plan);
            alteration.defaults.retain(|column, _| !fitting.chosen_anew.contains(column));
            let mut properties = self.properties(self.kind(), plan);
            properties.retain(|name, _| [settings::KIND, settings::KEY].contains(&name.as_str()));
            if plan.transform.is_some() {
                properties.entry(settings::KEY.to_owned()).or_default();
            }
            properties.extend(shape.clone().map(|shape| (shape_property.clone(), Some(shape))));
            Ok(Alteration { properties, ..alteration })
        };
        table.alter(wanted).await
    }

    /// For a key that [`check_kind`] allows in the place of the changelog's.
    async fn fit_keyed_table(&self, plan: &Plan) -> Result<()> {
        let name = self.sink_name();
        if self.has_keyed_table(plan) {
            let (keyed, (property, key)) = (
                self.lake.create_table(name, self.new_keyed(plan)?).await?,
                key_property(key_of(plan)),
            );
            let added =
                self.user_columns(plan).into_iter().filter(|it| it.name() == SHARD).collect();
            let properties = [(property, Some(key))].into();
            let alteration = Alteration { columns: added, properties, ..Alteration::default() };
            keyed.alter(|_| Ok(alteration.clone())).await?;
        } else if self
            .lake
            .table(name)
            .await?
            .is_some_and(|it| it.kind() == TableKind::Keyed && it.key() == [ROW_HASH])
        {
            // Its rows can no longer be counted, and its changelog has every change.
            self.lake.catalog().drop_view(&name.with_suffix(LIVE_SUFFIX)).await?;
            self.lake.drop_table(name, None).await?;
        }
        Ok(())
    }

    /// Creates the tables that a definition needs, and gives them its columns.
    pub(crate) async fn apply_columns(
        &self,
        table: Option<Table>,
        plan: &Plan,
        chosen_anew: &[String],
    ) -> Result<()> {
        self.fit_table(table, plan, Fitting { remembers_shape: false, chosen_anew }).await?;
        if self.has_keyed_table(plan) {
            let keyed = self.lake.create_table(self.sink_name(), self.new_keyed(plan)?).await?;
            check_kind(&keyed, TableKind::Keyed, plan)?;
            keyed
                .set_properties(
                    self.properties(TableKind::Keyed, plan)
                        .into_iter()
                        .filter(|it| it.0 == settings::KEY)
                        .collect(),
                )
                .await?;
        }
        Ok(())
    }

    fn log_name(&self, plan: &Plan) -> TableName {
        match plan.is_keyed {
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
        let version = Field::new(VERSION, DataType::Int64, true);
        self.as_declared(
            &columns.chain([version]).chain(self.deleted_at()).collect(),
            TableKind::Keyed,
            plan,
        )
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
    let gains_shard =
        arriving.split_last().is_some_and(|(last, rest)| last == SHARD && is_same_key(&have, rest));
    let is_allowed = (have.is_empty() || plan.transform.is_none() || is_same_key(&have, arriving))
        || have == [ROW_HASH] && arriving.is_empty()
        || gains_shard && !table.has_had_rows();
    match is_allowed {
        true => Ok(()),
        false if gains_shard => Err(Error::needs_repair(format_args!(
            "the changes name their shard, and the rows of table {name} do not. If no two shards \
             share a key, set 'debezium.shard_field' = 'none' on the source. Otherwise give the sink \
             a new table, and snapshot the source again."
        ))),
        false => Err(Error::needs_repair(format_args!(
            "table {name} is keyed by ({}), and the changes now are by ({}). For the new key, run \
             `frazil apply FILE --rebuild PIPELINE`.",
            have.join(", "),
            arriving.join(", ")
        ))),
    }
}

fn is_same_key(left: &[String], right: &[String]) -> bool {
    let sorted = |key: &[String]| BTreeSet::from_iter(key.iter().map(|name| name.to_lowercase()));
    sorted(left) == sorted(right)
}

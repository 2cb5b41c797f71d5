//! Sinks: the Iceberg tables that pipelines write, and how those are laid out and kept.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use frazil_base::{Context, Error, Result};
use frazil_lake::settings;
use iceberg::spec::{self, NullOrder, Schema, SortDirection, SortOrder, UnboundPartitionSpec};
use serde::{Deserialize, Serialize};

use super::{Column, DeadLetterPolicy, Options, Schedule, TableRef, quote_identifier};
use crate::suggest::did_you_mean;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub target: Target,
    /// Empty when the table takes its columns from the query.
    pub columns: Vec<Column>,
    /// The key of the table, if it is keyed. Empty means the source's key.
    pub primary_key: Vec<String>,
    /// A plain source's row replaces the row of its key.
    #[serde(default)]
    pub upsert: bool,
    /// A keyed source gives the changelog alone.
    pub append_only: bool,
    pub layout: Layout,
    pub dead_letters: DeadLetterPolicy,
    /// From `catalog.*` options.
    pub own_catalog: Option<Options>,
    /// As written, for `SHOW CREATE`.
    pub options: Options,
    /// For a table that is filled once: `AS` and its query, or `FROM` and its file.
    #[serde(default)]
    pub contents: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Table(TableRef),
    /// For a topic pattern. The name holds `{table}` or `{topic}`.
    PerTopic(TableRef),
    /// The name holds a field of the records, in braces.
    PerValue(TableRef),
}

impl Sink {
    /// The sink of an INSERT into a table that no statement declared.
    pub(crate) fn undeclared(target: Target) -> Self {
        Self {
            target,
            columns: Vec::new(),
            primary_key: Vec::new(),
            upsert: false,
            append_only: false,
            layout: Layout::default(),
            dead_letters: DeadLetterPolicy::default(),
            own_catalog: None,
            options: Options::default(),
            contents: None,
        }
    }

    pub fn is_undeclared(&self) -> bool {
        *self == Self::undeclared(self.target.clone())
    }
}

impl Target {
    /// The table, or the template of the tables' names.
    pub fn table(&self) -> &TableRef {
        match self {
            Self::Table(table) | Self::PerTopic(table) | Self::PerValue(table) => table,
        }
    }
}

/// What sinks and materialized views say about their table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub partitioning: Vec<PartitionField>,
    pub sort_order: Vec<SortField>,
    pub settings: TableSettings,
    /// Iceberg's own, such as `write.target-file-size-bytes`.
    pub iceberg_properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionField {
    pub column: String,
    pub transform: Transform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortField {
    pub column: String,
    pub descending: bool,
}

/// Settings that travel as table properties, so that maintenance needs no definitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSettings {
    pub retention_ms: Option<u64>,
    pub changelog_retention_ms: Option<u64>,
    pub snapshot_retention_ms: Option<u64>,
    /// How long history is kept for a reader that lags.
    pub consumer_retention_ms: Option<u64>,
    /// How long an unreachable file stays.
    pub cleanup_grace_ms: Option<u64>,
    /// When compaction runs.
    pub schedule: Option<Schedule>,
    #[serde(default)]
    pub is_copy_on_write: bool,
    pub format_version: Option<u8>,
    #[serde(default)]
    pub keeping: KeepingSettings,
}

/// What a keyed table keeps of its changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeepingSettings {
    pub has_soft_deletes: bool,
    pub has_history: bool,
    pub history_retention_ms: Option<u64>,
    pub order_by: Option<String>,
    pub keeps_first: bool,
}

impl KeepingSettings {
    pub fn is_ranked(&self) -> bool {
        self.order_by.is_some() || self.keeps_first
    }
}

impl TableSettings {
    pub const RETENTION: &str = "frazil.retention-ms";
    pub const CHANGELOG_RETENTION: &str = "frazil.changelog.retention-ms";
    pub const SNAPSHOT_RETENTION: &str = "frazil.snapshot.retention-ms";
    pub const CONSUMER_RETENTION: &str = "frazil.consumer.retention-ms";
    pub const CLEANUP_GRACE: &str = "frazil.cleanup.grace-ms";
    pub const SCHEDULE: &str = "frazil.schedule";

    /// Every property that definitions own, with `None` for those that are not set.
    pub fn properties(&self) -> [(&'static str, Option<String>); 13] {
        let (flag, keeping) = (|is_set: bool| is_set.then(|| "true".to_owned()), &self.keeping);
        let text = |milliseconds: Option<u64>| milliseconds.map(|value| value.to_string());
        [
            (Self::RETENTION, text(self.retention_ms)),
            (Self::CHANGELOG_RETENTION, text(self.changelog_retention_ms)),
            (Self::SNAPSHOT_RETENTION, text(self.snapshot_retention_ms)),
            (Self::CONSUMER_RETENTION, text(self.consumer_retention_ms)),
            (Self::CLEANUP_GRACE, text(self.cleanup_grace_ms)),
            (Self::SCHEDULE, self.schedule.as_ref().map(Schedule::to_string)),
            (settings::COPY_ON_WRITE, flag(self.is_copy_on_write)),
            (settings::FORMAT_VERSION, text(self.format_version.map(u64::from))),
            (settings::SOFT_DELETES, flag(keeping.has_soft_deletes)),
            (settings::HISTORY, flag(keeping.has_history)),
            (settings::HISTORY_RETENTION_MS, text(keeping.history_retention_ms)),
            (settings::ORDER_BY, keeping.order_by.clone()),
            (settings::KEEPS_FIRST, flag(keeping.keeps_first)),
        ]
    }

    /// Its schedule and its retentions. `lake` and `keyed` read the other properties themselves.
    pub fn from_properties(properties: &HashMap<String, String>) -> Result<Self> {
        let number = |name: &str| {
            let parsed = properties.get(name).map(|text| text.parse::<u64>()).transpose();
            parsed.or_invalid(format_args!("the table property {name} is not in milliseconds"))
        };
        Ok(Self {
            retention_ms: number(Self::RETENTION)?,
            changelog_retention_ms: number(Self::CHANGELOG_RETENTION)?,
            snapshot_retention_ms: number(Self::SNAPSHOT_RETENTION)?,
            consumer_retention_ms: number(Self::CONSUMER_RETENTION)?,
            cleanup_grace_ms: number(Self::CLEANUP_GRACE)?,
            schedule: properties.get(Self::SCHEDULE).map(|text| text.parse()).transpose()?,
            ..Self::default()
        })
    }

    pub fn changelog_retention(&self) -> Duration {
        self.changelog_retention_ms.map_or(Duration::from_hours(7 * 24), Duration::from_millis)
    }
}

impl Layout {
    /// The table properties to set.
    pub fn properties(&self) -> HashMap<String, String> {
        let ours = self.settings.properties().into_iter();
        let ours = ours.filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.iceberg_properties.clone().into_iter().chain(ours).collect()
    }

    /// Those to set, and with no value those to remove.
    pub fn wanted_properties(&self) -> BTreeMap<String, Option<String>> {
        let ours = self.settings.properties().into_iter().map(|(name, it)| (name.to_owned(), it));
        self.properties().into_iter().map(|(name, it)| (name, Some(it))).chain(ours).collect()
    }

    /// With the present names of the columns that it names.
    pub fn renamed(&self, present: &BTreeMap<String, String>) -> Self {
        let mut layout = self.clone();
        let parts = layout.partitioning.iter_mut().map(|field| &mut field.column);
        for name in parts.chain(layout.sort_order.iter_mut().map(|field| &mut field.column)) {
            *name = present.get(name).unwrap_or(name).clone();
        }
        layout
    }

    pub fn partition_spec(&self, schema: &Schema) -> Result<UnboundPartitionSpec> {
        let mut builder = UnboundPartitionSpec::builder();
        for field in &self.partitioning {
            let (transform, suffix) = field.transform.in_iceberg();
            let source = column_id(schema, &field.column, "PARTITIONED BY")?;
            let column = schema.name_by_field_id(source).unwrap_or(&field.column);
            let name = avro_name(&format!("{column}{suffix}"));
            builder = builder
                .add_partition_field(source, name, transform)
                .or_invalid(format_args!("cannot partition by {field}"))?;
        }
        let partition_spec = builder.build();
        partition_spec.clone().bind(schema.clone()).or_invalid("PARTITIONED BY does not fit")?;
        Ok(partition_spec)
    }

    pub fn iceberg_sort_order(&self, schema: &Schema) -> Result<SortOrder> {
        if self.sort_order.is_empty() {
            return Ok(SortOrder::unsorted_order());
        }
        let mut builder = SortOrder::builder();
        for field in &self.sort_order {
            let (direction, null_order) = match field.descending {
                true => (SortDirection::Descending, NullOrder::Last),
                false => (SortDirection::Ascending, NullOrder::First),
            };
            let source_id = column_id(schema, &field.column, "sort_order")?;
            let transform = spec::Transform::Identity;
            builder.with_sort_field(spec::SortField {
                source_id,
                transform,
                direction,
                null_order,
            });
        }
        builder.with_order_id(1).build(schema).or_invalid("sort_order does not fit")
    }
}

/// Manifests are Avro files, in which a partition field's name must be a plain word.
fn avro_name(name: &str) -> String {
    let escape = |(index, character): (usize, char)| match character {
        'a'..='z' | 'A'..='Z' | '_' => character.to_string(),
        '0'..='9' if index > 0 => character.to_string(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    name.char_indices().map(escape).collect()
}

fn column_id(schema: &Schema, column: &str, clause: &str) -> Result<i32> {
    let field = schema.field_by_name(column).or(schema.field_by_name_case_insensitive(column));
    field.map(|field| field.id).ok_or_else(|| {
        let hint =
            did_you_mean(column, schema.as_struct().fields().iter().map(|field| &field.name));
        Error::invalid(format_args!("{clause} names '{column}', which is not a column.{hint}"))
    })
}

impl Transform {
    /// The transform, and what it adds to the column's name.
    fn in_iceberg(self) -> (spec::Transform, &'static str) {
        match self {
            Self::Identity => (spec::Transform::Identity, ""),
            Self::Year => (spec::Transform::Year, "_year"),
            Self::Month => (spec::Transform::Month, "_month"),
            Self::Day => (spec::Transform::Day, "_day"),
            Self::Hour => (spec::Transform::Hour, "_hour"),
            Self::Bucket(count) => (spec::Transform::Bucket(count), "_bucket"),
            Self::Truncate(width) => (spec::Transform::Truncate(width), "_trunc"),
        }
    }
}

/// As SQL.
impl fmt::Display for PartitionField {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = quote_identifier(&self.column);
        match self.transform {
            Transform::Identity => formatter.write_str(&column),
            Transform::Year => write!(formatter, "year({column})"),
            Transform::Month => write!(formatter, "month({column})"),
            Transform::Day => write!(formatter, "day({column})"),
            Transform::Hour => write!(formatter, "hour({column})"),
            Transform::Bucket(count) => write!(formatter, "bucket({count}, {column})"),
            Transform::Truncate(width) => write!(formatter, "truncate({width}, {column})"),
        }
    }
}

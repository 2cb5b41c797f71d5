//! One immutable version of a table.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef as ArrowSchemaRef;
use bytes::Bytes;
use frazil_base::{Env, Error, Result, SnapshotId};
use iceberg::spec::{FormatVersion, SchemaRef, SnapshotRef, TableMetadata};
use uuid::Uuid;

use crate::ancestry::{Found, ancestors, mirror_in, position_along};
use crate::catalog::{LoadedTable, NewTable, TableName};
use crate::fills::Fills;
use crate::held::HeldSnapshots;
use crate::partition_values::check_supported;
use crate::position::{Cursor, Position};
use crate::storage::{Storage, canonical_uri, damaged_until};
use crate::{Lake, TableKind, id_of, schema};

#[derive(Clone)]
pub struct Table(Arc<Version>);

struct Version {
    lake: Lake,
    loaded: LoadedTable,
    snapshot: Option<SnapshotRef>,
    schema: SchemaRef,
    arrow_schema: ArrowSchemaRef,
    fills: Fills,
    former_names: OnceLock<BTreeMap<String, String>>,
    position: Position,
    position_is_known: bool,
    /// Whether this version's own metadata leaves its position in doubt.
    is_in_doubt: bool,
    traced: Option<Found>,
    last_commit: i64,
    held: Vec<SnapshotRef>,
}

impl Lake {
    pub async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(loaded) = self.catalog().load_table(name).await? else { return Ok(None) };
        Table::current(self, loaded).await.map(Some)
    }

    /// Like [`Lake::table`], where a missing table is an error.
    pub async fn existing_table(&self, name: &TableName) -> Result<Table> {
        let missing = || Error::not_found(format_args!("table {name} does not exist"));
        self.table(name).await?.ok_or_else(missing)
    }

    /// Returns the existing table if there is one.
    pub async fn create_table(&self, name: &TableName, mut table: NewTable) -> Result<Table> {
        for field in table.partition_spec.fields() {
            check_supported(&table.schema, field.source_id, field.transform)?;
        }
        if let Err(error) = schema::check_names(&table.schema, None) {
            let refusal = error.during(format_args!("table {name}"));
            return self.table(name).await?.ok_or(refusal);
        }
        let defaults = [
            ("write.parquet.compression-codec", "zstd"),
            ("write.metadata.previous-versions-max", "10"),
        ];
        for (key, value) in defaults {
            table.properties.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        Table::current(self, self.catalog().create_table(name, table).await?).await
    }
}

impl Table {
    pub(crate) async fn current(lake: &Lake, loaded: LoadedTable) -> Result<Self> {
        let table = Self::untraced(lake, loaded)?;
        match table.0.is_in_doubt {
            true => table.with_position(Box::pin(table.trace_position()).await?),
            false => Ok(table),
        }
    }

    /// Reads no other file, so its position may be one that a rollback has made wrong.
    pub(crate) fn untraced(lake: &Lake, loaded: LoadedTable) -> Result<Self> {
        let snapshot = loaded.metadata.current_snapshot().cloned();
        let schema = loaded.metadata.current_schema().clone();
        Self::new(lake, loaded, snapshot, schema, None)
    }

    pub(crate) fn with_position(&self, found: Found) -> Result<Self> {
        let Version { lake, loaded, snapshot, schema, .. } = &*self.0;
        Self::new(lake, loaded.clone(), snapshot.clone(), schema.clone(), Some(found))
    }

    fn new(
        lake: &Lake,
        loaded: LoadedTable,
        snapshot: Option<SnapshotRef>,
        schema: SchemaRef,
        traced: Option<Found>,
    ) -> Result<Self> {
        let about = |error: Error| error.during(format_args!("table {}", loaded.name));
        let mirror = mirror_in(&loaded.metadata).map_err(about)?;
        let line = ancestors(&loaded.metadata, snapshot.as_ref());
        let found = position_along(&loaded.metadata, mirror.as_ref(), line).map_err(about)?;
        let is_in_doubt = !matches!(found, Found::Known(_));
        let position = match traced.clone().unwrap_or(found) {
            Found::Known(position) | Found::Unproven(position) => Some(position),
            Found::Unknown => None,
        };
        let schema = match TableKind::of(&loaded.metadata) {
            TableKind::Foreign => schema,
            _ => schema::with_partition_renamed(&schema)?.map_or(schema, Arc::new),
        };
        let schema = schema::without_replaced(&schema)?.map_or(schema, Arc::new);
        Ok(Self(Arc::new(Version {
            former_names: OnceLock::new(),
            fills: Fills::of(&loaded.metadata).map_err(about)?,
            held: HeldSnapshots::read(&loaded.metadata).map_err(about)?,
            lake: lake.clone(),
            arrow_schema: schema::to_arrow(&schema).map_err(about)?,
            last_commit: mirror.iter().chain(&position).map(|it| it.sequence).max().unwrap_or(0),
            is_in_doubt,
            traced,
            position_is_known: position.is_some(),
            position: position.unwrap_or_default(),
            loaded,
            snapshot,
            schema,
        })))
    }

    /// This version, reading and writing the columns of another of the table's schemas.
    pub(crate) fn in_schema(&self, schema: &SchemaRef) -> Result<Self> {
        let Version { lake, loaded, snapshot, traced, .. } = &*self.0;
        Self::new(lake, loaded.clone(), snapshot.clone(), schema.clone(), traced.clone())
    }

    /// This version, with the current schema and the properties of `metadata`. For reading only.
    pub(crate) fn with_metadata(&self, metadata: TableMetadata) -> Result<Self> {
        let schema = metadata.current_schema().clone();
        let loaded = LoadedTable { metadata: Arc::new(metadata), ..self.0.loaded.clone() };
        Self::new(self.lake(), loaded, self.0.snapshot.clone(), schema, self.0.traced.clone())
    }

    /// This version as if it had these columns, and none of its files. For reading only.
    pub fn as_replaced(&self, columns: &arrow::datatypes::Fields) -> Result<Self> {
        self.in_schema(&Arc::new(schema::from_arrow(columns)?))
    }

    /// Whether this version came from [`Table::stage_columns`].
    pub(crate) fn has_staged_columns(&self) -> bool {
        self.schema().schema_id() != self.metadata().current_schema_id()
    }

    pub async fn reload(&self) -> Result<Self> {
        self.lake().existing_table(self.name()).await
    }

    /// The table as it was at a snapshot, with that snapshot's columns. For reading only.
    pub fn at_snapshot(&self, id: SnapshotId) -> Result<Self> {
        let metadata = self.metadata();
        let held = || self.held_snapshots().iter().find(|held| held.snapshot_id() == id.0);
        let snapshot = metadata.snapshot_by_id(id.0).or_else(held).ok_or_else(|| {
            Error::history_lost(format_args!(
                "table {0} has no snapshot {id}. It may have expired; \
                 the table \"{1}$snapshots\" lists those that remain.",
                self.name(),
                self.name().name
            ))
        })?;
        let schema = snapshot.schema_id().and_then(|id| metadata.schema_by_id(id));
        let schema = schema.unwrap_or(metadata.current_schema()).clone();
        let traced = self.0.traced.clone().filter(|_| Some(snapshot) == self.snapshot());
        Self::new(self.lake(), self.0.loaded.clone(), Some(snapshot.clone()), schema, traced)
    }

    /// The table as it was at `time_ms`.
    pub fn at_time(&self, time_ms: i64) -> Result<Self> {
        let metadata = self.metadata();
        let logged = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= time_ms);
        let id = logged.map(|entry| entry.snapshot_id).ok_or_else(|| {
            Error::history_lost(format_args!(
                "table {0} has no snapshot that old. The table \"{1}$snapshots\" lists those that remain.",
                self.name(),
                self.name().name
            ))
        })?;
        self.at_snapshot(SnapshotId(id))
    }

    pub fn lake(&self) -> &Lake {
        &self.0.lake
    }

    pub fn env(&self) -> &Env {
        self.0.lake.env()
    }

    pub fn loaded(&self) -> &LoadedTable {
        &self.0.loaded
    }

    pub fn name(&self) -> &TableName {
        &self.0.loaded.name
    }

    pub fn uuid(&self) -> Uuid {
        self.metadata().uuid()
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.0.loaded.metadata
    }

    /// Reaches this table's files.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.0.loaded.storage
    }

    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        self.0.snapshot.as_ref()
    }

    pub(crate) fn held_snapshots(&self) -> &[SnapshotRef] {
        &self.0.held
    }

    /// Iceberg's snapshots, and the expired ones that readers hold, oldest first.
    pub fn kept_snapshots(&self) -> Vec<&SnapshotRef> {
        let mut all = Vec::from_iter(self.metadata().snapshots().chain(self.held_snapshots()));
        all.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.snapshot_id()));
        all
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    /// The columns as reads give them, without field ids.
    pub fn arrow_schema(&self) -> &ArrowSchemaRef {
        &self.0.arrow_schema
    }

    /// Whether it has rows, or had some that retention has dropped.
    pub fn has_had_rows(&self) -> bool {
        self.total("total-records") > Some(0) || !self.position().floor.is_empty()
    }

    pub(crate) fn known_former_names(&self) -> &OnceLock<BTreeMap<String, String>> {
        &self.0.former_names
    }

    pub(crate) fn fills(&self) -> &Fills {
        &self.0.fills
    }

    pub fn position(&self) -> &Position {
        &self.0.position
    }

    pub(crate) fn has_traced_position(&self) -> bool {
        self.0.traced.is_some()
    }

    /// The sequence number of Frazil's last commit, even if that was rolled back.
    pub(crate) fn last_commit(&self) -> i64 {
        self.0.last_commit
    }

    /// The place of a reader that has read all of this version.
    pub fn cursor(&self) -> Cursor {
        Cursor {
            table: Some(self.uuid()),
            snapshot: self.snapshot().map(id_of),
            sequence: self.snapshot().map_or(0, |snapshot| snapshot.sequence_number()),
            offsets: self.position().offsets(),
            epoch: self.position().epoch,
            retractions: self.position().retractions.count(),
            partial: None,
        }
    }

    /// The earliest place from which an append table or a changelog has no gap.
    pub fn earliest_cursor(&self) -> Cursor {
        let offsets = self.position().floor.clone();
        Cursor { snapshot: None, sequence: 0, offsets, ..self.cursor() }
    }

    pub fn check_writable(&self) -> Result<()> {
        let name = self.name();
        if self.metadata().format_version() == FormatVersion::V1 {
            return Err(Error::invalid(format_args!(
                "table {name} is in Iceberg format {}, and Frazil writes formats 2 and 3. \
                 Upgrade it, or write to a new table.",
                self.metadata().format_version()
            )));
        }
        for field in self.metadata().default_partition_spec().fields() {
            check_supported(self.schema(), field.source_id, field.transform)
                .map_err(|error| error.during(format_args!("table {name}")))?;
        }
        self.check_origin_is_clear()?;
        self.check_position_is_known()
    }

    pub(crate) fn check_position_is_known(&self) -> Result<()> {
        if self.0.position_is_known {
            return Ok(());
        }
        Err(Error::needs_repair(format_args!(
            "another engine may have rolled table {0} back, and has expired the snapshots that would \
             tell, so it is unknown which records it holds. Write to a new table. Or, to go on as if \
             it lacked none, run `frazil repair {0} --accept`.",
            self.name()
        )))
    }

    /// In its canonical spelling, with no `/` at its end.
    pub fn folder(&self) -> String {
        canonical_uri(self.metadata().location()).trim_end_matches('/').to_owned()
    }

    /// Names the remedy, if `cause` says that one of the table's files is missing or unreadable.
    pub(crate) fn damaged(&self, uri: &str, cause: Error) -> Error {
        let catalog = self.lake().catalog_name().map(|name| format!("{name}."));
        let command = format!("frazil repair {}{}", catalog.unwrap_or_default(), self.name());
        damaged_until(&command, uri, cause)
    }

    pub(crate) fn too_short(&self, uri: &str, bytes: u64) -> Error {
        self.damaged(uri, Error::internal(format_args!("it is shorter than its {bytes} bytes")))
    }

    pub(crate) async fn fetch(&self, uri: &str) -> Result<Bytes> {
        self.storage().get_existing(uri).await.map_err(|error| self.damaged(uri, error))
    }

    pub(crate) fn uri(&self, relative: impl std::fmt::Display) -> String {
        format!("{}/{relative}", self.metadata().location().trim_end_matches('/'))
    }
}

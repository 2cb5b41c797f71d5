//! What a route keeps between runs, and its decoders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Field;
use frazil_base::{Env, Error, Result};
use frazil_definitions::{IngestSpec, Job};
use frazil_formats::{Decoder, FormatSettings, SourceSpec, files};
use frazil_lake::{Input, Lake, SourceId, Table};
use frazil_query::HashKey;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::chunk::Origin;
use crate::convert::Plan;
use crate::erasures::Erasures;
use crate::kafka::PartitionOffsets;

/// Begins the table properties that remember, for each pipeline, what its records have shown.
pub(crate) const SHAPE_PREFIX: &str = "frazil.shape.";

pub(crate) struct Route {
    pub spec: IngestSpec,
    /// With the sink's catalog.
    pub lake: Lake,
    /// Whether this is one topic of a pattern.
    pub is_one_of_many: bool,
    decoder: OnceCell<Arc<Decoder>>,
    pub shaping: Mutex<Shaping>,
    pub report: Mutex<Reported>,
    pub(super) amended: Mutex<Amended>,
    pub stands_in: Option<StandIn>,
    /// Where a field routes: what reads that field alone, and the route of each value.
    pub(super) field_decoder: OnceCell<Arc<Decoder>>,
    pub(super) branches: Mutex<BTreeMap<String, Arc<Route>>>,
    pub(super) hash_key: HashKey,
}

/// Of a route into the shadow that a rebuild fills.
pub(crate) struct StandIn {
    /// The table that the shadow is to replace.
    pub table: Table,
    /// `None` is where the pipeline would begin.
    pub starts: Option<PartitionOffsets>,
}

#[derive(Default)]
pub(super) struct Amended {
    /// With its id.
    pub erasures: Option<(String, Arc<Erasures>)>,
    /// The table's last barrier when the definition was found to be the newest.
    pub checked_at: Option<(i64, i64)>,
    /// Its spec is no stored one.
    pub is_exempt: bool,
}

#[derive(Default)]
pub(crate) struct Shaping {
    pub plan: Option<Arc<Plan>>,
    pub surveyed_ms: Option<i64>,
    /// Where the source is a table: the present name for each that its columns had.
    pub renamed_upstream: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Reported {
    pub notes: BTreeMap<String, String>,
    /// When these notes were last stored with a success.
    pub stored_ms: Option<i64>,
    pub tidied_ms: Option<i64>,
    /// Since the last report.
    pub has_committed: bool,
    ignored_fields: BTreeSet<String>,
}

impl Route {
    pub(crate) fn new(spec: IngestSpec, lake: Lake, is_one_of_many: bool) -> Self {
        let (decoder, shaping, report, amended, stands_in) = Default::default();
        let (field_decoder, branches, hash_key) = Default::default();
        Self {
            spec,
            lake,
            is_one_of_many,
            decoder,
            shaping,
            report,
            amended,
            stands_in,
            field_decoder,
            branches,
            hash_key,
        }
    }

    /// Before its plans convert a record. They can be made without.
    pub(crate) async fn fetch_hash_key(&self) -> Result<()> {
        if !self.hash_key.is_set()
            && let Some(key) = self.spec.hash_key().await?
        {
            self.hash_key.set(key);
        }
        Ok(())
    }

    pub(crate) fn standing_in(self, stand_in: StandIn) -> Self {
        Self { stands_in: Some(stand_in), ..self }
    }

    pub(crate) fn exempt_from_check(self) -> Self {
        self.amended.lock().is_exempt = true;
        self
    }

    /// The present name for each that a column of the table had.
    pub(crate) fn former_names(&self, table: Option<&Table>) -> BTreeMap<String, String> {
        self.stands_in
            .iter()
            .map(|it| &it.table)
            .chain(table)
            .flat_map(Table::former_names)
            .collect()
    }

    pub(crate) fn env(&self) -> &Env {
        self.lake.env()
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.pipeline.name
    }

    /// Or the database's table. Empty for a pipeline that reads an Iceberg table.
    pub(crate) fn topic(&self) -> &str {
        let table = self.spec.postgres().and_then(|postgres| postgres.table.as_deref());
        table.or(self.spec.kafka().map(|kafka| kafka.topics.as_str())).unwrap_or_default()
    }

    pub(crate) fn threads(&self) -> usize {
        let cap =
            self.spec.pipeline.settings.parallelism.map_or(usize::MAX, |cap| cap.max(1) as usize);
        self.env().parallelism().min(cap)
    }

    pub(crate) async fn decoder(&self) -> Result<Arc<Decoder>> {
        let start = || async { self.decoder_for(self.spec.source_spec().await?) };
        self.decoder.get_or_try_init(start).await.cloned()
    }

    pub(crate) fn decoder_for(&self, source: SourceSpec) -> Result<Arc<Decoder>> {
        Decoder::new(SourceSpec { is_one_of_many: self.is_one_of_many, ..source }).map(Arc::new)
    }

    pub(crate) fn source_id(&self, input: Input) -> SourceId {
        SourceId::new(self.spec.pipeline.position_name(), self.spec.pipeline.generation(), input)
    }

    pub(crate) fn topic_id(&self) -> SourceId {
        self.source_id(Input::Topic(self.topic().to_owned()))
    }

    pub(crate) async fn topic_origin(&self) -> Result<Origin> {
        Ok(Origin::new(self.topic_id(), self.topic(), self.decoder().await?))
    }

    pub(crate) fn shape_property(&self) -> String {
        format!("{SHAPE_PREFIX}{}", self.spec.pipeline.position_name())
    }

    /// Says which columns of its source the table follows, where the source states them.
    pub(crate) fn stated_property(&self) -> String {
        format!("frazil.columns.{}", self.spec.pipeline.position_name())
    }

    /// Keeps the first few for `status`.
    pub(crate) fn note_ignored(&self, fields: &BTreeSet<String>) {
        const NAMED: usize = 20;
        let report = &mut *self.report.lock();
        if !fields.is_subset(&report.ignored_fields) && report.ignored_fields.len() < NAMED {
            report.ignored_fields.extend(fields.iter().cloned());
            let names =
                Vec::from_iter(report.ignored_fields.iter().take(NAMED).cloned()).join(", ");
            let note = format!(
                "Records have fields that are not declared: {names}. Declare them, or set \
                 schema_evolution = 'add' on the source."
            );
            report.notes.insert("ignored fields".to_owned(), note);
            report.stored_ms = None;
        }
    }

    pub(crate) fn job(&self) -> Job {
        match self.is_one_of_many {
            true => Job::IngestTopic {
                pipeline: self.name().to_owned(),
                topic: self.topic().to_owned(),
            },
            false => Job::Ingest(self.name().to_owned()),
        }
    }

    /// Reads plain JSON objects as the given columns: rows of files and tables, and their dead letters.
    pub(crate) fn row_decoder(&self, columns: Vec<Field>) -> Result<Decoder> {
        const KEPT: [&str; 4] =
            ["schema_evolution", "timestamp_unit", "max_columns", "max_record_bytes"];
        let kafka = self.spec.kafka();
        let mut options = kafka.map(|kafka| kafka.format_options.0.clone()).unwrap_or_default();
        options.retain(|name, _| KEPT.contains(&name.trim_start_matches("value.")));
        options.insert("format".to_owned(), "json".to_owned());
        let spec = SourceSpec {
            settings: FormatSettings::from_options(&options).map_err(Error::internal)?,
            columns,
            primary_key: self.spec.source.primary_key.clone(),
            upsert: false,
            excluded: kafka.map(|kafka| kafka.excluded_columns.clone()).unwrap_or_default(),
            topic: None,
            is_one_of_many: self.is_one_of_many,
        };
        Decoder::new(spec)
    }

    /// CSV holds plain rows, whatever the topic's format.
    pub(crate) async fn file_decoder(&self, path: &str) -> Result<Arc<Decoder>> {
        match files::is_csv(path) {
            true => self.row_decoder(self.spec.value_fields()).map(Arc::new),
            false => self.decoder().await,
        }
    }

    /// Without declared columns, the source has those of the table as it is now.
    pub(crate) fn upstream_decoder(&self, upstream: &Table) -> Result<Arc<Decoder>> {
        let mut columns = self.spec.value_fields();
        if columns.is_empty() {
            columns =
                upstream.arrow_schema().fields().iter().map(|field| (**field).clone()).collect();
        }
        self.shaping.lock().renamed_upstream = upstream.former_names();
        self.row_decoder(columns).map(Arc::new)
    }
}

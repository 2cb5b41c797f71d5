//! A pipeline with its source, connection and sink put together: all that ingest needs.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Field};
use frazil_base::{Context, Error, Result};
use frazil_formats::{FormatSettings, SourceSpec, is_near};
use frazil_postgres::QualifiedName;

use crate::model::{
    Column, Connector, Definitions, Isolation, KafkaSource, Mode, Options, Pipeline,
    PostgresSource, Schedule, Sink, SourceTable, Start, TableRef, Target, Topics, table_word,
};

use crate::syntax::Deduplication;
use crate::{Override, Routing, UNROUTED};

/// Two equal specs behave alike, so a warm process keeps its plan while the spec stays the same.
#[derive(Clone, Debug, PartialEq)]
pub struct IngestSpec {
    /// `pipeline.query` calls the source `pipeline.source`.
    pub pipeline: Pipeline,
    pub source: SourceTable,
    pub sink: Sink,
    /// Another pipeline starts at the offsets of this one's group, and would skip records if this
    /// one moved them.
    pub lends_group: bool,
    /// The columns of the source that the query's `ROW_NUMBER` names.
    pub numbered_by: Vec<String>,
    /// Empty in the spec of one table.
    pub overrides: Vec<Override>,
    /// With one, the spec's table is that of the unrouted records, or else that of one value.
    pub routing: Option<Routing>,
}

impl Definitions {
    pub fn ingest_spec(&self, pipeline: &str) -> Result<IngestSpec> {
        let mut pipeline = self.pipeline(pipeline)?.clone();
        let mut source = self.source(&pipeline.source)?.clone();
        let start = match &mut source.connector {
            Connector::Kafka(kafka) => {
                self.merge_connection(kafka)?;
                kafka.group_id.get_or_insert_with(|| format!("frazil-{}", pipeline.name));
                Some(&mut kafka.start)
            }
            Connector::Iceberg(iceberg) => Some(&mut iceberg.start),
            Connector::Postgres(postgres) => {
                postgres.copies_first |= pipeline.reset.is_some();
                None
            }
        };
        if let Some((start, reset)) = start.zip(pipeline.reset) {
            *start = reset.start;
        }
        let mut sink = self.sink(&pipeline.sink)?.clone();
        let routing = Routing::of(self, &sink.target, pipeline.settings.max_tables);
        if let Some(routing) = &routing {
            sink.target = Target::Table(routing.table_for(UNROUTED));
        }
        let mut overrides = Vec::from_iter(
            self.overrides.values().filter(|it| it.pipeline == pipeline.name).cloned(),
        );
        for query in overrides.iter_mut().flat_map(|it| &mut it.query).chain([&mut pipeline.query])
        {
            *query = self.expanded(query)?;
        }
        let policies = [pipeline.dead_letters, source.dead_letters, sink.dead_letters];
        let bad_data = policies.iter().find_map(|policy| policy.bad_data);
        pipeline.settings.bad_data = bad_data.unwrap_or(pipeline.settings.bad_data);
        pipeline.dead_letters.retention_ms = policies.iter().find_map(|policy| policy.retention_ms);
        let (lends_group, numbered_by) = Default::default();
        let mut spec =
            IngestSpec { pipeline, source, sink, lends_group, numbered_by, overrides, routing };
        spec.take_deduplication();
        spec.lends_group = self.other_starts_at_group_of(&spec);
        Ok(match spec.kafka().map(|kafka| &kafka.topics) {
            Some(Topics::One(topic)) => spec.for_topic(topic),
            _ => spec,
        })
    }

    /// What speaks against the pipeline's `ROW_NUMBER`, if it has one.
    pub(crate) fn why_not_deduplicated(&self, spec: &IngestSpec) -> Option<&'static str> {
        let pipeline = self.pipelines.get(&spec.pipeline.name)?;
        let (found, sink) =
            (Deduplication::in_query(&pipeline.query)?, self.sinks.get(&pipeline.sink)?);
        let folded = |key: &[String]| BTreeSet::from_iter(key.iter().map(|it| it.to_lowercase()));
        if spec.reads_changes() || sink.append_only {
            Some(
                "ROW_NUMBER keeps one row for each key of plain events. For changes, use a materialized view.",
            )
        } else if !sink.primary_key.is_empty() && folded(&sink.primary_key) != folded(&found.key) {
            Some("its PARTITION BY and the sink's PRIMARY KEY differ. Make them agree.")
        } else {
            let is_ranked = sink.layout.settings.keeping.is_ranked();
            is_ranked.then_some("its ROW_NUMBER gives the order. Take 'upsert.order_by' and 'upsert.keep' off the sink.")
        }
    }

    fn other_starts_at_group_of(&self, spec: &IngestSpec) -> bool {
        let Some(own) = spec.kafka() else { return false };
        let mut alike = self.sources.iter().filter(|(_, source)| {
            matches!(&source.connector, Connector::Kafka(other) if other.start == Start::GroupOffsets
                && other.group_id == own.group_id
                && other.topics.may_overlap(&own.topics))
        });
        let others = || self.pipelines.values().filter(|other| other.name != spec.pipeline.name);
        alike.any(|(source, _)| others().any(|other| other.source == *source))
    }

    pub(crate) fn merge_connection(&self, kafka: &mut KafkaSource) -> Result<()> {
        let Some(name) = &kafka.connection else { return Ok(()) };
        let connection = self.connection(name)?;
        let fill = |own: &mut Options, shared: &Options| {
            for (name, value) in shared.iter() {
                own.entry(name.clone()).or_insert_with(|| value.clone());
            }
        };
        fill(&mut kafka.cluster.properties, &connection.cluster.properties);
        fill(&mut kafka.format_options, &connection.format_options);
        let (own, shared) = (&mut kafka.cluster, connection.cluster.clone());
        own.msk_iam = own.msk_iam.take().or(shared.msk_iam);
        own.msk_cluster_arn = own.msk_cluster_arn.take().or(shared.msk_cluster_arn);
        Ok(())
    }
}

impl IngestSpec {
    /// Gives the sink what the query's `ROW_NUMBER` asks for.
    pub(crate) fn take_deduplication(&mut self) {
        let Some(found) = Deduplication::in_query(&self.pipeline.query) else { return };
        let (sink, pipeline) = (&mut self.sink, &mut self.pipeline);
        self.numbered_by = found.key.iter().chain(&found.order_by).cloned().collect();
        let keeping = &mut sink.layout.settings.keeping;
        (keeping.order_by, keeping.keeps_first) = (found.order_by, found.keeps_first);
        (sink.upsert, sink.primary_key, pipeline.query) = (true, found.key, found.plain_query);
    }

    /// With its secret fetched.
    pub async fn hash_key(&self) -> Result<Option<String>> {
        let Some(reference) = &self.pipeline.settings.hash_key else { return Ok(None) };
        let key = frazil_base::resolve_references(reference).await;
        match key.map_err(|error| error.during("option 'hmac.secret'"))? {
            key if key.is_empty() => {
                Err(Error::needs_repair("the value of 'hmac.secret' is empty. Set it."))
            }
            key => Ok(Some(key)),
        }
    }

    /// What the decoder needs to read only the field that routes.
    pub async fn routing_source_spec(&self, field: &str) -> Result<SourceSpec> {
        let mut options = self.kafka_or_error()?.format_options.resolved().await?;
        options.retain(|name, _| !name.ends_with("schema_evolution"));
        let declared =
            self.value_fields().into_iter().find(|it| it.name().eq_ignore_ascii_case(field));
        let column = declared.unwrap_or_else(|| Field::new(field, DataType::Utf8, true));
        let (columns, primary_key, excluded) =
            (vec![column.with_nullable(true)], Vec::new(), Vec::new());
        Ok(SourceSpec { columns, primary_key, excluded, ..self.source_spec_with(&options)? })
    }

    /// All that decides which values get a table.
    pub fn routing_rules(&self) -> Option<String> {
        let routing = self.routing.as_ref().filter(|it| it.value.is_none())?;
        let overridden = Vec::from_iter(self.overrides.iter().map(|it| table_word(&it.table)));
        Some(format!("{} {} {}", routing.field, routing.max_tables, overridden.join(",")))
    }

    pub fn kafka(&self) -> Option<&KafkaSource> {
        match &self.source.connector {
            Connector::Kafka(kafka) => Some(kafka),
            _ => None,
        }
    }

    pub fn reads_table(&self) -> bool {
        matches!(self.source.connector, Connector::Iceberg(_))
    }

    pub fn postgres(&self) -> Option<&PostgresSource> {
        match &self.source.connector {
            Connector::Postgres(postgres) => Some(postgres),
            _ => None,
        }
    }

    /// The table written. For a topic pattern, ask [`Self::for_topic`] first.
    pub fn table(&self) -> &TableRef {
        self.sink.target.table()
    }

    /// How the pipeline runs on AWS.
    pub fn mode(&self) -> Mode {
        let suits_a_trigger = self.why_not(Mode::Push).is_none();
        self.pipeline.settings.mode.unwrap_or(if suits_a_trigger { Mode::Wake } else { Mode::Pull })
    }

    /// When a run reads the source on AWS with no event to start it.
    pub fn schedule(&self) -> Option<Schedule> {
        let is_declared = self.pipeline.declares("schedule");
        match self.mode() {
            Mode::Push => None,
            Mode::Wake if !is_declared => Some(Schedule::every_five_minutes()),
            Mode::Wake | Mode::Pull => Some(self.pipeline.settings.schedule.clone()),
        }
    }

    /// What Lambda's trigger cannot do that the pipeline would need of it in that mode.
    pub(crate) fn why_not(&self, mode: Mode) -> Option<&'static str> {
        match self.kafka() {
            _ if mode == Mode::Pull => None,
            None => Some("reads only Kafka"),
            Some(_) if self.has_topic_pattern() => Some("takes one topic, not a pattern"),
            Some(_) if mode == Mode::Push && self.routing.is_some() => {
                Some("hands over batches that cannot be routed")
            }
            Some(kafka) if mode == Mode::Push && kafka.isolation == Isolation::ReadCommitted => {
                Some("cannot promise read_committed")
            }
            Some(_) => None,
        }
    }

    pub fn has_topic_pattern(&self) -> bool {
        matches!(self.sink.target, Target::PerTopic(_))
    }

    /// The source's declared columns that come from a record's value.
    pub fn value_fields(&self) -> Vec<Field> {
        let values = self.source.columns.iter().filter(|column| column.metadata.is_none());
        values.map(Column::to_field).collect()
    }

    pub fn metadata_columns(&self) -> impl Iterator<Item = &Column> {
        self.source.columns.iter().filter(|column| column.metadata.is_some())
    }

    /// The sink's declared columns. Empty when the query gives them.
    pub fn sink_fields(&self) -> Vec<Field> {
        self.sink.columns.iter().map(Column::to_field).collect()
    }

    /// All that decides which rows the records give. It may hold secrets.
    pub fn recipe(&self) -> Result<String> {
        let Self { pipeline, source, sink, .. } = self;
        let keeping = &sink.layout.settings.keeping;
        let of_sink =
            (&sink.columns, &sink.primary_key, sink.upsert, &keeping.order_by, keeping.keeps_first);
        let of_pipeline = (&pipeline.query, &pipeline.insert_columns, &pipeline.settings.hash_key);
        let all = (of_pipeline, pipeline.generation(), source, of_sink, self.routing_rules());
        serde_json::to_string(&all).or_internal("cannot encode a pipeline")
    }

    pub fn is_keyed(&self) -> bool {
        self.sink.upsert || self.reads_changes()
    }

    /// Whether the records are plain rows, and the key is among the query's columns.
    pub fn is_keyed_by_sink(&self) -> bool {
        self.sink.upsert && !self.reads_changes()
    }

    /// Whether the source is a database, a change format or `upsert-kafka`.
    pub(crate) fn reads_changes(&self) -> bool {
        let is_change_format = |kafka: &KafkaSource| {
            FormatSettings::from_options(&kafka.format_options).is_ok_and(|f| f.is_change_format())
        };
        self.postgres().is_some()
            || self.kafka().is_some_and(|kafka| kafka.upsert || is_change_format(kafka))
    }

    /// What the decoder needs, with references left as they are: enough to check a pipeline.
    pub fn unresolved_source_spec(&self) -> Result<SourceSpec> {
        self.source_spec_with(&self.kafka_or_error()?.format_options)
    }

    /// What the decoder needs, with the registry's secrets fetched.
    pub async fn source_spec(&self) -> Result<SourceSpec> {
        self.source_spec_with(&self.kafka_or_error()?.format_options.resolved().await?)
    }

    /// The pipeline of one topic of a pattern: one topic, one table, its own excluded columns.
    /// A database's topics are its tables.
    pub fn for_topic(&self, topic: &str) -> Self {
        let mut spec = match self.has_topic_pattern() {
            true => self.clone().overridden(self.override_of(topic)),
            false => self.clone(),
        };
        if let Connector::Postgres(postgres) = &mut spec.source.connector {
            postgres.table = Some(topic.into());
            spec.sink.target = Target::Table(table_for(topic, self.table()));
        }
        let Connector::Kafka(kafka) = &mut spec.source.connector else { return spec };
        let part = kafka.topics.table_part(topic);
        kafka.excluded_columns = excluded_from(topic, part, &kafka.excluded_columns);
        if let Target::PerTopic(template) = &self.sink.target {
            let table = kafka.topics.table_of(topic, template);
            kafka.topics = Topics::One(topic.into());
            spec.sink.target = Target::Table(table);
        }
        spec
    }

    /// [`Self::for_topic`] for each of a cluster's topics that the source reads. Topics that would
    /// share a table get an error, since their keys would overwrite each other.
    pub fn for_topics(&self, all: &[String]) -> Vec<(String, Result<Self>)> {
        let topics =
            all.iter().filter(|topic| self.kafka().is_some_and(|kafka| kafka.reads(topic)));
        let specs: Vec<_> = topics.map(|topic| (topic, self.for_topic(topic))).collect();
        let unclaimed = self.unclaimed_exclusions(&specs);
        let checked = |topic: &String, spec: &Self| match specs
            .iter()
            .find(|(other, its)| *other != topic && its.table() == spec.table())
        {
            None => refuse_misspelt(&unclaimed, topic)
                .and_then(|()| self.refuse_near_miss(all, topic))
                .map(|()| spec.clone()),
            Some((other, _)) => Err(Error::needs_repair(format_args!(
                "the topics '{topic}' and '{other}' would both be written to {}. Narrow the \
                     pattern, or name the tables with table = '{{topic}}'.",
                spec.table()
            ))),
        };
        specs.iter().map(|(topic, spec)| ((*topic).clone(), checked(topic, spec))).collect()
    }

    /// The entries of `exclude_columns` that have a dot, and before it name none of these topics.
    fn unclaimed_exclusions(&self, all: &[(&String, Self)]) -> Vec<&String> {
        let Some(kafka) = self.kafka().filter(|_| self.has_topic_pattern()) else {
            return Vec::new();
        };
        let mut entries =
            Vec::from_iter(kafka.excluded_columns.iter().filter(|it| it.contains('.')));
        for (topic, _) in all {
            entries.retain(|entry| {
                let table = kafka.topics.table_part(topic);
                !qualifiers(entry).any(|qualifier| names_table(qualifier, topic, table))
            });
        }
        entries
    }

    fn kafka_or_error(&self) -> Result<&KafkaSource> {
        self.kafka().ok_or_else(|| {
            Error::invalid(format_args!(
                "pipeline '{}' reads no topic, so it takes no records.",
                self.pipeline.name
            ))
        })
    }

    fn source_spec_with(&self, format_options: &Options) -> Result<SourceSpec> {
        let kafka = self.kafka_or_error()?;
        let settings = FormatSettings::from_options(format_options).map_err(|error| {
            Error::invalid(format_args!("option '{}': {}", error.option, error.message))
        })?;
        Ok(SourceSpec {
            settings,
            columns: self.value_fields(),
            primary_key: self.source.primary_key.clone(),
            upsert: kafka.upsert,
            excluded: kafka.excluded_columns.clone(),
            topic: Some(kafka.topics.as_str().to_owned()),
            is_one_of_many: false,
        })
    }
}

/// The lake's table for one of the database's.
fn table_for(source: &str, template: &TableRef) -> TableRef {
    let mut table = template.clone();
    if let Some(QualifiedName { schema, table: own }) = QualifiedName::parse(source) {
        for (part, text) in [("{table}", &*own), ("{schema}", &*schema), ("{topic}", source)] {
            table.name.name = table.name.name.replace(part, &table_word(text));
        }
    }
    table
}

/// Each beginning of an entry that a dot follows.
fn qualifiers(entry: &str) -> impl DoubleEndedIterator<Item = &str> {
    entry.match_indices('.').map(|(dot, _)| &entry[..dot])
}

fn refuse_misspelt(unclaimed: &[&String], topic: &str) -> Result<()> {
    let endings = || [topic].into_iter().chain(qualifiers(topic).map(|it| &topic[it.len() + 1..]));
    let is_slip = |entry: &str| qualifiers(entry).any(|it| endings().any(|end| is_near(it, end)));
    match unclaimed.iter().find(|entry| is_slip(entry)) {
        Some(entry) => Err(Error::needs_repair(format_args!(
            "exclude_columns names `{entry}`, and there is no such table, but there is the topic \
             '{topic}'. Correct the name. For a nested field, put its table's name before it."
        ))),
        None => Ok(()),
    }
}

/// Whether `qualifier` is the name of the topic's table, or the end of the topic's own.
pub(crate) fn names_table(qualifier: &str, topic: &str, table: &str) -> bool {
    table_word(qualifier) == table_word(table)
        || format!(".{}", topic.to_lowercase()).ends_with(&format!(".{}", qualifier.to_lowercase()))
}

/// A dot may follow a table or lead into a field, so an entry stays, beside what it says of this table.
fn excluded_from(topic: &str, table: &str, excluded: &[String]) -> Vec<String> {
    let mut entries = excluded.to_vec();
    for entry in excluded {
        let own = qualifiers(entry).rfind(|qualifier| names_table(qualifier, topic, table));
        let own = own.map(|qualifier| &entry[qualifier.len() + 1..]);
        entries.extend(own.filter(|own| !entries.iter().any(|it| it == own)).map(str::to_owned));
    }
    entries
}

//! Pipelines that write many tables: what each one's spec is, and which names they may take.

use std::collections::BTreeSet;

use frazil_base::{Error, Result};
use frazil_formats::is_near;
use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX, LIVE_SUFFIX};
use frazil_postgres::QualifiedName;
use regex_syntax::hir::literal::Extractor;

use crate::ingest_spec::names_table;
use crate::{
    Connector, Definitions, IngestSpec, KafkaSource, Override, TableChoice, TableRef, Target,
    Topics, table_word,
};

/// The value of the records that get no table of their own.
pub const UNROUTED: &str = "unrouted";
const DEFAULT_MAX_TABLES: u32 = 50;
const PARTS: [&str; 4] = ["", CHANGELOG_SUFFIX, LIVE_SUFFIX, HISTORY_SUFFIX];

/// Of a pipeline that chooses each record's table by a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Routing {
    pub field: String,
    pub template: TableRef,
    pub max_tables: usize,
    /// In the template's namespace: the names that other definitions have.
    pub taken: BTreeSet<String>,
    /// In the spec of one value's table.
    pub value: Option<String>,
}

/// What stands before the first pair of braces, between them, and after the last.
pub(crate) fn template_parts(name: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = name.split_once('{')?;
    Some((before, rest.split_once('}')?.0, rest.rsplit_once('}')?.1))
}

impl Routing {
    /// On each table that a value was given.
    pub const PROPERTY: &str = "frazil.routed-by";

    pub(crate) fn of(all: &Definitions, target: &Target, max_tables: Option<u32>) -> Option<Self> {
        let Target::PerValue(template) = target else { return None };
        let place = |it: &TableRef| (it.catalog.clone(), it.name.namespace.clone());
        let neighbours = all.defined_tables().filter(|it| place(it) == place(template));
        Some(Self {
            field: template_parts(&template.name.name)?.1.to_owned(),
            template: template.clone(),
            max_tables: max_tables.unwrap_or(DEFAULT_MAX_TABLES) as usize,
            taken: neighbours
                .flat_map(|it| PARTS.map(|part| format!("{}{part}", it.name.name)))
                .collect(),
            value: None,
        })
    }

    pub fn table_for(&self, value: &str) -> TableRef {
        let mut table = self.template.clone();
        table.name.name = table.name.name.replace(&format!("{{{}}}", self.field), value);
        table
    }
}

impl KafkaSource {
    /// Whether `exclude_tables` names a topic's table, or a value's.
    pub fn leaves_out(&self, topic: &str) -> bool {
        self.excluded_tables
            .iter()
            .any(|name| names_table(name, topic, self.topics.table_part(topic)))
    }

    pub fn reads(&self, topic: &str) -> bool {
        !self.topics.select([topic]).is_empty()
            && (matches!(self.topics, Topics::One(_)) || !self.leaves_out(topic))
    }
}

impl IngestSpec {
    /// The name of a topic's table at its source. A database's topics are its tables.
    fn own_name(&self, topic: &str) -> String {
        match self.kafka() {
            Some(kafka) => kafka.topics.table_part(topic).to_owned(),
            None => QualifiedName::parse(topic).map_or(topic.to_owned(), |it| it.table),
        }
    }

    /// The one with the longest name, if several name it.
    pub fn override_of(&self, topic: &str) -> Option<&Override> {
        let table = self.own_name(topic);
        self.overrides
            .iter()
            .filter(|it| names_table(&it.table, topic, &table))
            .max_by_key(|it| it.table.len())
    }

    /// The spec of one of its tables. No other override counts there.
    pub(crate) fn overridden(mut self, own: Option<&Override>) -> Self {
        self.overrides.clear();
        let Some(own) = own else { return self };
        self.sink.overlay(&own.sink);
        if !own.columns.is_empty() {
            self.source.columns.clone_from(&own.columns);
        }
        if !own.primary_key.is_empty() {
            let is_of_sink = self.is_keyed_by_sink();
            self.sink.primary_key = own.primary_key.clone();
            self.source.primary_key = if is_of_sink { Vec::new() } else { own.primary_key.clone() };
        }
        if let Some(query) = &own.query {
            (self.pipeline.query, self.pipeline.insert_columns) = (query.clone(), Vec::new());
            (self.sink.columns, self.numbered_by) = Default::default();
            self.take_deduplication();
        }
        self
    }

    /// The pipeline of one value of the field that routes.
    pub fn for_value(&self, value: &str) -> Self {
        let own = self.overrides.iter().find(|it| table_word(&it.table) == value);
        let mut spec = self.clone().overridden(own);
        if let Some(routing) = &mut spec.routing {
            routing.value = Some(value.to_owned());
            spec.sink.target = Target::Table(routing.table_for(value));
            spec.sink
                .layout
                .iceberg_properties
                .insert(Routing::PROPERTY.into(), routing.field.clone());
        }
        spec
    }

    /// A slip in a name must not let through what an override or `exclude_tables` was to keep out.
    pub fn refuse_near_miss(&self, all_topics: &[String], topic: &str) -> Result<()> {
        let excluded = self.kafka().iter().flat_map(|it| &it.excluded_tables).collect::<Vec<_>>();
        let mut names = self.overrides.iter().map(|it| &it.table).chain(excluded);
        let is_slip = |name: &&String| {
            is_near(name.rsplit('.').next().unwrap_or(name), &self.own_name(topic))
                && !all_topics.iter().any(|it| names_table(name, it, &self.own_name(it)))
        };
        match names.find(is_slip).filter(|_| self.override_of(topic).is_none()) {
            None => Ok(()),
            Some(name) => Err(Error::needs_repair(format_args!(
                "an override or exclude_tables names `{name}`, and there is no such table, but there is \
                 '{topic}'. Correct the name, or give that table an override of its own."
            ))),
        }
    }

    /// Every topic that it can ever read, where its source spells them out.
    pub(crate) fn listed_topics(&self) -> Option<Vec<String>> {
        match &self.source.connector {
            Connector::Kafka(kafka) => {
                let pattern = regex_syntax::parse(kafka.topics.as_str()).ok()?;
                let all = Extractor::new().extract(&pattern);
                let names = all.literals().filter(|_| all.is_exact())?.iter();
                names.map(|it| String::from_utf8(it.as_bytes().into()).ok()).collect()
            }
            Connector::Postgres(postgres) => match &postgres.tables {
                TableChoice::List(list) if !list.contains(['*', '"']) => {
                    let qualified = |it: &str| {
                        if it.contains('.') { it.to_owned() } else { format!("public.{it}") }
                    };
                    Some(list.split(',').map(|it| qualified(it.trim())).collect())
                }
                _ => None,
            },
            Connector::Iceberg(_) => None,
        }
    }

    /// The spec of the table with this name, if it may ever write one.
    fn writing(&self, table: &TableRef) -> Option<Self> {
        let template = self.routing.as_ref().map_or(self.table(), |it| &it.template);
        let Some((before, _, after)) = template_parts(&template.name.name) else {
            return (template == table).then(|| self.clone());
        };
        let word = table.name.name.strip_prefix(before)?.strip_suffix(after)?;
        if (&template.catalog, &template.name.namespace) != (&table.catalog, &table.name.namespace)
        {
            return None;
        } else if self.routing.is_some() {
            return Some(self.for_value(word))
                .filter(|_| self.kafka().is_none_or(|it| !it.leaves_out(word)));
        }
        let Some(topics) = self.listed_topics() else {
            let excluded = self.postgres().and_then(|it| it.excluded_tables.as_deref());
            let only_schema = self.postgres().and_then(|it| match &it.tables {
                TableChoice::List(list) => list.strip_suffix('*'),
                TableChoice::Matching { .. } => None,
            });
            let names_it = |it: &str| {
                it == word || only_schema.and_then(|schema| it.strip_prefix(schema)) == Some(word)
            };
            let is_left_out = self.kafka().is_some_and(|it| it.leaves_out(word))
                || excluded.into_iter().flat_map(|it| it.split(',')).map(str::trim).any(names_it);
            // Which topic that would be is unknown, and so is its override.
            let is_unsure =
                template.name.name.contains("{topic}") || template.name.name.contains("{schema}");
            let own = self
                .overrides
                .iter()
                .find(|it| it.table.rsplit('.').next().map(table_word).as_deref() == Some(word));
            let mut spec = self.clone().overridden(own);
            if is_unsure && !self.overrides.is_empty() {
                (spec.pipeline.query, spec.source.columns) =
                    ("SELECT * FROM source".into(), Vec::new());
            }
            return (!is_left_out).then_some(spec);
        };
        let read = topics.iter().filter(|topic| self.kafka().is_none_or(|it| it.reads(topic)));
        read.map(|topic| self.for_topic(topic)).find(|spec| spec.table() == table)
    }
}

impl Definitions {
    /// The pipelines that may write a table, or the keyed table that it is a part of.
    pub fn writers_of(&self, table: &TableRef) -> Vec<IngestSpec> {
        let whole = |part: &&str| {
            let mut whole = table.clone();
            whole.name.name = table.name.name.strip_suffix(part)?.to_owned();
            Some(whole)
        };
        let names = Vec::from_iter(PARTS.iter().rev().filter_map(whole));
        let specs = self.pipelines.keys().filter_map(|name| self.ingest_spec(name).ok());
        specs.filter_map(|spec| names.iter().find_map(|name| spec.writing(name))).collect()
    }
}

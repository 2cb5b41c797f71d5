//! `CREATE TABLE` as a source or a sink, and `CREATE CATALOG`.

use frazil_lake::catalog::{CatalogConfig, TableName};

use super::kafka::{read_kafka_source, read_start};
use super::layout::{read_keeping, read_layout};
use super::options::{OptionReader, read_dead_letter_policy, spelt_as_declared};
use super::postgres::read_postgres_source;
use super::state::{Editor, check_table_name};
use crate::many_tables::template_parts;
use crate::syntax::{Name, Table, WrittenOption, distinct_columns};
use crate::{
    Column, Connector, IcebergSource, Options, ScriptResult, Sink, SourceTable, Start, TableRef,
    Target,
};

/// A table's definition, with the name to keep it under.
pub(super) enum Declared {
    Source(String, Box<SourceTable>),
    Sink(String, Box<Sink>),
}

#[derive(Clone, Copy)]
enum Kind {
    Kafka { upsert: bool },
    Iceberg,
    Postgres,
}

pub(super) fn read_catalog(reader: &mut OptionReader) -> ScriptResult<Options> {
    let namespace = reader.text(&[Options::DEFAULT_DATABASE])?;
    let options = reader.take_where(|_| true);
    let mut options = checked_catalog(reader, &options)?;
    options.extend(namespace.map(|namespace| (Options::DEFAULT_DATABASE.to_owned(), namespace)));
    Ok(options)
}

fn checked_catalog(reader: &OptionReader, options: &[WrittenOption]) -> ScriptResult<Options> {
    reader.delegate(options, |options| {
        CatalogConfig::from_options(options)
            .map(drop)
            .map_err(|error| (error.option, error.message))
    })
}

impl Editor {
    pub(super) fn read_table(
        &self,
        name: &Name,
        table: &Table,
        reader: &mut OptionReader,
    ) -> ScriptResult<Declared> {
        let kinds = [
            ("kafka", Kind::Kafka { upsert: false }),
            ("upsert-kafka", Kind::Kafka { upsert: true }),
            ("iceberg", Kind::Iceberg),
            ("postgres-cdc", Kind::Postgres),
        ];
        let dead_letters = read_dead_letter_policy(reader)?;
        let (connector, own_catalog) = match reader.choice(&["connector"], &kinds)? {
            Some(Kind::Kafka { upsert }) => {
                (Connector::Kafka(read_kafka_source(reader, &self.definitions, upsert)?), None)
            }
            Some(Kind::Postgres) => {
                (Connector::Postgres(read_postgres_source(reader, table)?), None)
            }
            Some(Kind::Iceberg) => {
                let is_source = reader.choice(&["type"], &[("source", true), ("sink", false)])?;
                let (target, own_catalog) = self.read_target(name, reader)?;
                if is_source != Some(true) {
                    let sink =
                        Sink { own_catalog, dead_letters, ..read_sink(target, table, reader)? };
                    return Ok(Declared::Sink(name.last.clone(), sink.into()));
                }
                (Connector::Iceberg(read_iceberg_source(target, table, reader)?), own_catalog)
            }
            None => {
                refuse_topic(table)?;
                let target = self.resolve_new(name)?;
                let sink =
                    Sink { dead_letters, ..read_sink(target_of(target.clone()), table, reader)? };
                return Ok(Declared::Sink(target.to_string(), sink.into()));
            }
        };
        if let Some(field) = table.partitioning.first() {
            return Err(field
                .place
                .invalid("PARTITIONED BY belongs to the sink, not to the source."));
        }
        let (columns, primary_key) = columns_and_key(table)?;
        let options = reader.written.clone();
        let source =
            SourceTable { columns, primary_key, connector, dead_letters, own_catalog, options };
        Ok(Declared::Source(name.last.clone(), source.into()))
    }

    /// The table that an Iceberg connector names, and the catalog if it brings its own.
    fn read_target(
        &self,
        name: &Name,
        reader: &mut OptionReader,
    ) -> ScriptResult<(Target, Option<Options>)> {
        let namespace = reader.text(&["namespace", "database"])?;
        let flink_namespace = reader.text(&["catalog-database"])?;
        let table = reader.text(&["table", "table_name", "catalog-table"])?;
        let named = reader.take(&["catalog"])?;
        let inline = reader.take_where(|option| {
            ["uri", "warehouse", "io.impl"].contains(&option)
                || ["catalog.", "s3."].iter().any(|stem| option.starts_with(stem))
        });
        let own_catalog =
            (!inline.is_empty()).then(|| checked_catalog(reader, &inline)).transpose()?;
        let own_catalog = own_catalog.map(|catalog| self.confined(&name.last, catalog));
        let catalog = match (named, &own_catalog) {
            (Some(named), Some(_)) => {
                return Err(named.refuse("name a catalog or describe one, not both."));
            }
            (Some(named), None) => self
                .definitions
                .resolve_catalog(&named.value)
                .map_err(|error| named.place.blame(error))?,
            (None, Some(_)) => Some(name.last.clone()),
            (None, None) => self.resolve_new(name)?.catalog,
        };
        let table = match (table, &namespace) {
            (Some(table), _) => table,
            (None, Some(_)) => "{table}".into(),
            (None, None) => name.last.clone(),
        };
        let (namespace, table) = match (namespace.or(flink_namespace), table.split_once('.')) {
            (Some(namespace), _) => (namespace, table),
            (None, Some((namespace, table))) => (namespace.into(), table.into()),
            (None, None) => {
                (name.qualifiers.last().unwrap_or(&self.scope.namespace).clone(), table)
            }
        };
        let table = TableRef { catalog, name: TableName::new(namespace, table) };
        check_table_name(&table, name.place)?;
        Ok((target_of(table), own_catalog))
    }
}

/// A table with no connector is an Iceberg table, so a topic in it means that one was forgotten.
fn refuse_topic(table: &Table) -> ScriptResult<()> {
    let topic = table.options.iter().find(|option| option.name.starts_with("topic"));
    let misspelt = table
        .options
        .iter()
        .find(|option| strsim::damerau_levenshtein(&option.name, "connector") <= 2);
    match (misspelt, topic) {
        (Some(misspelt), _) => {
            Err(misspelt.refuse("there is no such option. Did you mean 'connector'?"))
        }
        (None, Some(topic)) => {
            Err(topic.refuse("a table that reads a topic needs connector = 'kafka'."))
        }
        (None, None) => Ok(()),
    }
}

pub(super) fn target_of(table: TableRef) -> Target {
    match template_parts(&table.name.name) {
        None => Target::Table(table),
        Some((_, "table" | "topic" | "schema", _)) => Target::PerTopic(table),
        Some(_) => Target::PerValue(table),
    }
}

fn read_iceberg_source(
    target: Target,
    table: &Table,
    reader: &mut OptionReader,
) -> ScriptResult<IcebergSource> {
    let start = read_start(reader)?.unwrap_or_default();
    reader.finish("an Iceberg source")?;
    if let Some(column) = table.columns.first() {
        return Err(column
            .place
            .invalid("an Iceberg source has its table's columns. Leave them out."));
    }
    match (target, start) {
        (Target::PerTopic(_) | Target::PerValue(_), _) => {
            Err(reader.missing("an Iceberg source", "table = '…'"))
        }
        (_, Start::GroupOffsets) => {
            Err(reader.place.invalid("an Iceberg source has no group offsets."))
        }
        (Target::Table(table), start) => Ok(IcebergSource { table, start }),
    }
}

pub(super) fn read_sink(
    target: Target,
    table: &Table,
    reader: &mut OptionReader,
) -> ScriptResult<Sink> {
    if let Some(column) = table.columns.iter().find(|column| column.value.metadata.is_some()) {
        return Err(column.place.invalid("METADATA columns belong to a Kafka source."));
    }
    let (columns, primary_key) = columns_and_key(table)?;
    let append_only = reader.flag(&["append_only"])?.unwrap_or(false);
    let infers_schema = reader.flag(&["infer_schema"])?;
    let upsert = reader.flag(&["write.upsert.enabled"])?.unwrap_or(false);
    let mut layout = read_layout(table, reader, &["schedule", "compaction.schedule"])?;
    layout.settings.keeping = read_keeping(table, reader)?;
    reader.finish("an Iceberg table")?;
    if infers_schema == Some(false) && columns.is_empty() {
        return Err(reader.missing("a sink", "columns, or infer_schema = 'true'"));
    }
    if upsert && append_only {
        return Err(reader.place.invalid("choose 'write.upsert.enabled' or append_only."));
    }
    let options = reader.written.clone();
    Ok(Sink {
        columns,
        primary_key,
        upsert,
        append_only,
        layout,
        options,
        ..Sink::undeclared(target)
    })
}

pub(super) fn columns_and_key(table: &Table) -> ScriptResult<(Vec<Column>, Vec<String>)> {
    let columns = distinct_columns(&table.columns)?;
    let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    let key = spelt_as_declared(&table.primary_key, &names)?;
    Ok((columns, key))
}

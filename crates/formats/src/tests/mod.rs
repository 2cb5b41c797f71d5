//! Each test drives a `Decoder` as ingest does, and compares rows as text.

mod avro;
mod captures;
mod connectors;
mod csv;
mod debezium;
mod files;
mod inference;
mod lambda;
mod properties;
mod protobuf;
mod redaction;
mod registry;
mod settings;
mod tools;
mod upsert;
mod values;

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::Bytes;
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};

use crate::types::{Column, Origin, Type};
use crate::{Decoded, Decoder, FormatSettings, PRECISION_KEY, Record, Shape, SourceSpec};

/// A source's definition.
#[derive(Clone)]
struct Definition {
    options: BTreeMap<String, String>,
    columns: Vec<Field>,
    key: Vec<String>,
    upsert: bool,
    excluded: Vec<String>,
}

/// `columns` is written as in SQL, with `; ` between top-level columns.
fn source(format: &str, columns: &str) -> Definition {
    Definition {
        options: BTreeMap::from([("format".into(), format.into())]),
        columns: columns.split("; ").filter(|column| !column.is_empty()).map(field).collect(),
        key: Vec::new(),
        upsert: false,
        excluded: Vec::new(),
    }
}

fn field(declaration: &str) -> Field {
    let (name, kind) = declaration.split_once(' ').unwrap();
    let field = sql_type(kind.trim_end_matches(" NOT NULL")).arrow_field(name);
    match kind.strip_prefix("TIME").and_then(|rest| inside(rest.trim_start_matches("STAMP"), "")) {
        Some(digits) => field.with_metadata(HashMap::from([(PRECISION_KEY.into(), digits.into())])),
        None => field.with_nullable(!kind.ends_with(" NOT NULL")),
    }
}

fn inside<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    text.strip_prefix(name)?.strip_prefix(['(', '<'])?.strip_suffix([')', '>'])
}

fn sql_type(text: &str) -> Type {
    use Type::*;
    if let Some(element) = inside(text, "ARRAY") {
        return List(sql_type(element).into());
    }
    if let Some((key, value)) = inside(text, "MAP").and_then(|pair| pair.split_once(", ")) {
        return Map(sql_type(key).into(), sql_type(value).into());
    }
    if let Some(fields) = inside(text, "ROW") {
        let column = |(name, kind): (&str, &str)| {
            Column::new(name.into(), name, sql_type(kind), Origin::Declared)
        };
        return Struct(fields.split(", ").filter_map(|f| f.split_once(' ')).map(column).collect());
    }
    if let Some((digits, scale)) = inside(text, "DECIMAL").and_then(|pair| pair.split_once(',')) {
        return Decimal { precision: digits.parse().unwrap(), scale: scale.parse().unwrap() };
    }
    let name = text.split('(').next().unwrap();
    [
        Boolean,
        Int,
        Long,
        Float,
        Double,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        String,
        Uuid,
        Binary,
        Numeric,
    ]
    .into_iter()
    .find(|kind| kind.to_string() == name)
    .unwrap()
}

fn describe_columns(columns: &[Column], separator: &str) -> String {
    let describe = |column: &Column| format!("{} {}", column.name, describe_type(&column.kind));
    columns.iter().map(describe).collect::<Vec<_>>().join(separator)
}

fn describe_type(kind: &Type) -> String {
    match kind {
        Type::Struct(columns) => format!("ROW<{}>", describe_columns(columns, ", ")),
        Type::List(element) => format!("ARRAY<{}>", describe_type(element)),
        Type::Map(key, value) => format!("MAP<{key}, {}>", describe_type(value)),
        _ => kind.to_string(),
    }
}

impl Definition {
    fn with(mut self, option: &str, value: &str) -> Self {
        self.options.insert(option.into(), value.into());
        self
    }

    fn key(self, names: &[&str]) -> Self {
        Self { key: names.iter().map(ToString::to_string).collect(), ..self }
    }

    fn excluding(self, name: &str) -> Self {
        Self { excluded: vec![name.into()], ..self }
    }

    fn upsert(self) -> Self {
        Self { upsert: true, ..self }
    }

    fn try_open(&self) -> Result<Pipeline> {
        let decoder = Decoder::new(SourceSpec {
            settings: FormatSettings::from_options(&self.options).map_err(Error::invalid)?,
            columns: self.columns.clone(),
            primary_key: self.key.clone(),
            upsert: self.upsert,
            excluded: self.excluded.clone(),
            topic: Some("t".into()),
            is_one_of_many: false,
        })?;
        Ok(Pipeline { shape: decoder.declared_shape(), decoder })
    }

    fn open(&self) -> Pipeline {
        self.try_open().unwrap()
    }
}

/// Carries the shape from batch to batch, as a table does.
struct Pipeline {
    decoder: Decoder,
    shape: Shape,
}

impl Pipeline {
    /// Also checks that the shape survives storage, and that a second look changes nothing.
    fn try_decode(&mut self, records: &[Record]) -> Result<Decoded> {
        if let Some(shape) = self.decoder.survey(&self.shape, records)? {
            self.shape = Shape::from_json(shape.to_json()?.as_bytes())?;
            assert_eq!(self.shape, shape);
            assert_eq!(self.decoder.widen(&shape, records)?, None);
            assert_eq!(self.decoder.survey(&shape, records)?, None);
        }
        let decoded = self.decoder.decode(&self.shape, records)?;
        assert_eq!(decoded.rows.schema(), self.shape.schema());
        Ok(decoded)
    }

    fn read(&mut self, records: &[Record]) -> Vec<String> {
        lines(&self.try_decode(records).unwrap())
    }

    fn read_values(&mut self, values: &[impl AsRef<[u8]>]) -> Vec<String> {
        self.read(&records(values))
    }

    fn columns(&self) -> String {
        describe_columns(&self.shape.columns, "; ")
    }
}

fn record(value: impl AsRef<[u8]>) -> Record {
    Record { value: Some(Bytes::copy_from_slice(value.as_ref())), ..Record::default() }
}

fn records(values: &[impl AsRef<[u8]>]) -> Vec<Record> {
    values.iter().map(record).collect()
}

fn tombstone(key: impl AsRef<[u8]>) -> Record {
    Record { key: Some(Bytes::copy_from_slice(key.as_ref())), ..Record::default() }
}

fn keyed(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
    Record { key: tombstone(key).key, ..record(value) }
}

fn cells(batch: &RecordBatch, row: usize) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let cell = |column| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string();
    batch.columns().iter().map(|column| cell(column.as_ref())).collect()
}

/// One line for each row, after its operation if it has one, and one for each dead letter.
fn lines(decoded: &Decoded) -> Vec<String> {
    let row = |(row, record): (usize, &u32)| {
        let op = decoded.changes.as_ref().map(|changes| format!("{:?} ", changes[row].op));
        (*record, op.unwrap_or_default() + &cells(&decoded.rows, row).join("|"))
    };
    let mut lines: Vec<_> = decoded.record_of_row.iter().enumerate().map(row).collect();
    lines.extend(decoded.rejected.iter().map(|(record, why)| (*record, format!("dead: {why}"))));
    lines.sort_by_key(|(record, _)| *record);
    lines.into_iter().map(|(_, line)| line).collect()
}

#[track_caller]
fn assert_dead(line: &str, cause: &str) {
    assert!(line.starts_with("dead: ") && line.contains(cause), "`{cause}` is not in: {line}");
}

#[track_caller]
fn assert_stops<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("the run went on").to_string();
    assert!(error.contains(cause), "`{cause}` is not in: {error}");
}

/// Confluent's framing.
fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

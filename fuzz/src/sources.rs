//! Decoders for the targets, and what must hold for any records that they are given.

use std::collections::BTreeMap;

use frazil_base::{ErrorKind, Result};
use frazil_definitions::Definitions;
use frazil_formats::{Decoder, FormatSettings, Record, Shape, SourceSpec};

const RECORD_SEPARATOR: u8 = 0x1e;
/// Ends a record's key, if it has one.
const KEY_SEPARATOR: u8 = 0x1f;

pub(crate) const TYPED_COLUMNS: &str = "(id BIGINT, name TEXT, ok BOOLEAN, n INT, f FLOAT, \
    d DOUBLE, price DECIMAL(12,2), day DATE, t TIME, ts TIMESTAMP(3), tz TIMESTAMPTZ, u UUID, \
    b BYTES, tags ARRAY<TEXT>, m MAP<INT, DATE>, place ROW<lat DOUBLE, near ARRAY<ROW<id INT>>>, \
    PRIMARY KEY (id))";

pub(crate) fn spec(columns: &str, options: &str) -> SourceSpec {
    let script = format!(
        "CREATE TABLE s {columns} WITH ({options}, bootstrap_servers = '127.0.0.1:9', topic = 't');
         CREATE STREAMING PIPELINE p AS INSERT INTO fuzz.t SELECT * FROM s"
    );
    let pipeline = Definitions::from_script(&script).unwrap().ingest_spec("p").unwrap();
    SourceSpec { excluded: vec!["secret".into()], ..pipeline.unresolved_source_spec().unwrap() }
}

pub(crate) fn decoder(columns: &str, options: &str) -> Decoder {
    Decoder::new(spec(columns, options)).unwrap()
}

pub(crate) fn decoder_with_schema(format: &str, schema: &str) -> Option<Decoder> {
    let options = [("format", format), ("schema", schema)];
    let options = BTreeMap::from(options.map(|(name, value)| (name.into(), value.into())));
    let settings = FormatSettings::from_options(&options).unwrap();
    let (columns, primary_key, excluded) = Default::default();
    refusable(Decoder::new(SourceSpec {
        settings,
        columns,
        primary_key,
        upsert: false,
        excluded,
        topic: None,
        is_one_of_many: false,
    }))
}

/// A key with nothing after it is a tombstone.
pub(crate) fn split_records(input: &[u8]) -> Vec<Record> {
    let record = |(offset, bytes): (i64, &[u8])| {
        let mut parts = bytes.splitn(2, |byte| *byte == KEY_SEPARATOR);
        let (key, value) = match (parts.next(), parts.next()) {
            (key, Some(value)) => (key, Some(value).filter(|value| !value.is_empty())),
            (value, None) => (None, value),
        };
        let [key, value] = [key, value].map(|part| part.map(|bytes| bytes.to_vec().into()));
        Record { offset: frazil_base::Offset(offset), key, value, ..Record::default() }
    };
    (0..).zip(input.split(|byte| *byte == RECORD_SEPARATOR)).map(record).collect()
}

/// Returns how many rows the records gave.
pub(crate) fn decode(decoder: &Decoder, records: &[Record]) -> usize {
    let declared = decoder.declared_shape();
    let Some(widened) = refusable(decoder.widen(&declared, records)) else { return 0 };
    let shape = widened.unwrap_or(declared);
    assert_settles(decoder, &shape, records);
    let Some(decoded) = refusable(decoder.decode(&shape, records)) else { return 0 };

    let rows = decoded.rows.num_rows();
    decoded.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    assert!(decoded.record_of_row.len() == rows && decoded.record_of_row.is_sorted());
    match &decoded.changes {
        Some(changes) => assert_eq!(changes.len(), rows),
        None => assert_eq!(rows + decoded.rejected.len(), records.len()),
    }
    for (index, _) in &decoded.rejected {
        assert!(decoded.record_of_row.binary_search(index).is_err());
        let record = &records[*index as usize];
        assert_eq!(decoder.redact(record).value.is_some(), record.value.is_some());
    }
    rows
}

/// Ingest widens until nothing changes, so a shape that never settles would stall a partition.
fn assert_settles(decoder: &Decoder, shape: &Shape, records: &[Record]) {
    let widen = |shape: &_| refusable(decoder.widen(shape, records)).flatten();
    assert!(std::iter::successors(widen(shape), widen).nth(3).is_none());
}

/// Input may stop a run, but not as if Frazil had a bug.
fn refusable<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}

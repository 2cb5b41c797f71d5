//! Avro records, written by Apache's library.

use apache_avro::types::Value;
use apache_avro::{Decimal, Schema, to_avro_datum};

use super::*;

pub(super) fn record_schema(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"Row","namespace":"shop","fields":[{fields}]}}"#)
}

fn row(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The type and the text of the column that one field gives.
fn read_field(kind: &str, value: Value) -> (String, String) {
    let schema = record_schema(&format!(r#"{{"name":"v","type":{kind}}}"#));
    let bytes = to_avro_datum(&Schema::parse_str(&schema).unwrap(), row([("v", value)])).unwrap();
    let mut reader = source("avro", "").with("schema", &schema).open();
    let lines = reader.read_values(&[framed(1, &bytes), bytes]);
    assert_eq!(lines[0], lines[1]);
    (reader.columns().replacen("v ", "", 1), lines[0].clone())
}

#[test]
fn every_type_is_read_exactly() {
    let logical = |base: &str, name: &str| format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#);
    let plain = |name: &str| format!(r#""{name}""#);
    let decimal = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#;
    let duration = r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#;
    let span = apache_avro::Duration::from([1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]);
    for (kind, value, column, shown) in [
        (plain("boolean"), Value::Boolean(true), "BOOLEAN", "true"),
        (plain("int"), Value::Int(i32::MIN), "INT", "-2147483648"),
        (plain("long"), Value::Long(i64::MIN), "BIGINT", "-9223372036854775808"),
        (plain("float"), Value::Float(0.1), "FLOAT", "0.1"),
        (plain("double"), Value::Double(f64::NEG_INFINITY), "DOUBLE", "-inf"),
        (plain("string"), Value::String("\"é\n".into()), "TEXT", "\"é\n"),
        (plain("bytes"), Value::Bytes(vec![0, 255]), "BYTES", "00ff"),
        (
            r#"{"type":"fixed","name":"F","size":2}"#.into(),
            Value::Fixed(2, vec![1, 2]),
            "BYTES",
            "0102",
        ),
        (
            r#"{"type":"enum","name":"E","symbols":["A","B"]}"#.into(),
            Value::Enum(1, "B".into()),
            "TEXT",
            "B",
        ),
        (
            r#"{"type":"array","items":"int"}"#.into(),
            Value::Array(vec![1.into(), 2.into()]),
            "ARRAY<INT>",
            "[1, 2]",
        ),
        (
            r#"{"type":"map","values":"int"}"#.into(),
            Value::Map([("a".into(), 1.into())].into()),
            "MAP<TEXT, INT>",
            "{a: 1}",
        ),
        (
            r#"["null","int","string"]"#.into(),
            Value::Union(2, Box::new("x".into())),
            "ROW<int INT, string TEXT>",
            "{int: NULL, string: x}",
        ),
        (decimal.into(), Value::Decimal(Decimal::from([0xff, 0x85])), "DECIMAL(9,2)", "-1.23"),
        (
            duration.into(),
            Value::Duration(span),
            "ROW<months BIGINT, days BIGINT, milliseconds BIGINT>",
            "{months: 1, days: 2, milliseconds: 3}",
        ),
        (
            logical("string", "uuid"),
            Value::Uuid(uuid::Uuid::max()),
            "UUID",
            "ffffffffffffffffffffffffffffffff",
        ),
        (logical("int", "date"), Value::Date(-1), "DATE", "1969-12-31"),
        (logical("int", "time-millis"), Value::TimeMillis(1), "TIME", "00:00:00.001"),
        (logical("long", "time-micros"), Value::TimeMicros(1), "TIME", "00:00:00.000001"),
        (
            logical("long", "timestamp-millis"),
            Value::TimestampMillis(1),
            "TIMESTAMPTZ",
            "1970-01-01T00:00:00.001Z",
        ),
        (
            logical("long", "timestamp-nanos"),
            Value::TimestampNanos(1999),
            "TIMESTAMPTZ",
            "1970-01-01T00:00:00.000001Z",
        ),
        (
            logical("long", "local-timestamp-micros"),
            Value::LocalTimestampMicros(1),
            "TIMESTAMP",
            "1970-01-01T00:00:00.000001",
        ),
    ] {
        assert_eq!(read_field(&kind, value), (column.to_owned(), shown.to_owned()), "{kind}");
    }
}

#[test]
fn an_explicit_null_stays_null_whatever_the_default() {
    let null = Value::Union(1, Value::Null.into());
    assert_eq!(read_field(r#"["int","null"],"default":7"#, null).1, "NULL");
}

#[test]
fn a_type_that_contains_itself_is_kept_as_json() {
    let last = row([("v", Value::Union(0, Value::Null.into()))]);
    let (kind, shown) = read_field(r#"["null","Row"]"#, Value::Union(1, last.into()));
    assert_eq!((kind.as_str(), shown.as_str()), ("TEXT", r#"{"v":null}"#));
}

#[test]
fn bytes_that_do_not_match_the_schema_are_dead_letters() {
    let read = |kind: &str, bytes: &[u8]| {
        let schema = record_schema(&format!(r#"{{"name":"v","type":{kind}}}"#));
        source("avro", "").with("schema", &schema).open().read_values(&[bytes]).remove(0)
    };
    assert_dead(&read(r#""string""#, b"\x06ab"), "ends too early");
    assert_dead(&read(r#""int""#, b"\x02\x02"), "left over");
    assert_dead(&read(r#"["null","int"]"#, b"\x04"), "out of range");
    assert_dead(&read(r#"["null","Row"]"#, &[2; 10_000]), "nested");
    assert_dead(
        &read(r#"{"type":"array","items":"null"}"#, b"\xfe\xff\xff\xff\xff\x7f"),
        "expands",
    );
}

#[test]
fn debezium_in_avro_has_the_types_that_it_has_in_json() {
    let fields = r#"{"name":"id","type":"int"},
        {"name":"at","type":{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"}},
        {"name":"total","type":{"type":"bytes","logicalType":"decimal","precision":64,"scale":2,
            "connect.name":"org.apache.kafka.connect.data.Decimal",
            "connect.parameters":{"scale":"2","connect.decimal.precision":"12"}}}"#;
    let envelope = format!(
        r#"{{"type":"record","name":"Envelope","namespace":"shop","fields":[
            {{"name":"before","type":["null",{}]}},{{"name":"after","type":["null","Row"]}},
            {{"name":"op","type":"string"}}]}}"#,
        record_schema(fields)
    );
    let key = record_schema(r#"{"name":"id","type":"int"}"#);
    let mut reader =
        source("debezium_avro", "").with("schema", &envelope).with("key.schema", &key).open();
    let create = keyed(b"\x0e", b"\x00\x02\x0e\x02\x02\x7b\x02c");
    let delete = keyed(b"\x0e", b"\x00\x00\x02d");
    let expected = ["Create 7|1970-01-01T00:00:00.000001|1.23", "Delete 7|NULL|NULL"];
    assert_eq!(reader.read(&[create, delete]), expected);
    assert_eq!(reader.columns(), "id INT; at TIMESTAMP; total DECIMAL(12,2)");
}

//! Excluded columns reach neither rows nor dead letters.

use super::avro::record_schema;
use super::*;

/// The redacted record must lack the secret, and decode as the original does.
#[track_caller]
fn check(definition: Definition, original: Record, expected: &[&str]) {
    let mut reader = definition.excluding("ssn").open();
    let redacted = reader.decoder.redact(&original);
    assert!(!format!("{redacted:?}").contains("SECRET"), "{redacted:?}");
    assert_eq!(reader.read(&[original]), expected);
    assert_eq!(reader.read(&[redacted]), expected);
}

#[test]
fn a_redacted_record_gives_the_same_rows() {
    let row = r#"{"id":1,"SSN":"SECRET"}"#;
    check(source("json", ""), keyed(row, row), &["1"]);
    let schema = r#"{"type":"struct","fields":[{"field":"id","type":"int32"},{"field":"SSN","type":"string"}]}"#;
    check(source("json", ""), record(format!(r#"{{"schema":{schema},"payload":{row}}}"#)), &["1"]);
    let update =
        format!(r#"{{"op":"u","before":{row},"after":{row},"source":{{"query":"SET SECRET"}}}}"#);
    check(source("debezium_json", ""), keyed(r#"{"id":1}"#, update), &["Update 1"]);
    let canal = format!(
        r#"{{"type":"UPDATE","data":[{row}],"old":[{row}],"sql":"SECRET","pkNames":["id"]}}"#
    );
    check(source("canal_json", ""), record(canal), &["Update 1"]);
    let dms = r#"{"data":{"id":1,"BI_ssn":"SECRET"},"metadata":{"operation":"update"}}"#;
    check(source("dms_json", "").key(&["id"]), record(dms), &["Update 1"]);
}

#[test]
fn a_binary_record_is_kept_as_json() {
    let avro = record_schema(
        r#"{"name":"on","type":{"type":"int","logicalType":"date"}},{"name":"ssn","type":"string"}"#,
    );
    check(source("avro", "").with("schema", &avro), record(b"\x02\x0cSECRET"), &["1970-01-02"]);
    let protobuf = "syntax = 'proto3'; message A {} message B { int32 id = 1; string ssn = 2; }";
    let value = framed(1, b"\x02\x02\x08\x01\x12\x06SECRET");
    check(source("protobuf", "").with("schema", protobuf), record(value), &["1"]);
}

#[test]
fn what_cannot_be_parsed_is_withheld_and_fails_again() {
    let mut reader = source("json", "id INT").key(&["id"]).upsert().excluding("ssn").open();
    let redacted = reader.decoder.redact(&keyed("1", r#"{"ssn":"SECRET","id":"#));
    assert!(!format!("{redacted:?}").contains("SECRET"));
    assert_dead(&reader.read(&[redacted])[0], "invalid JSON");
}

#[test]
fn a_key_column_cannot_be_excluded() {
    assert_stops(source("json", "").key(&["ssn"]).excluding("ssn").try_open(), "part of the key");
    let mut reader = source("debezium_json", "").excluding("ssn").open();
    assert_stops(
        reader.try_decode(&[keyed(r#"{"ssn":1}"#, r#"{"ssn":1,"n":2}"#)]),
        "part of the key",
    );
}

//! Protobuf records. Their bytes are spelt out; the interop tests use Confluent's serializer.

use std::io::Write;

use super::*;
use crate::SchemaHint;

fn with_schema(messages: &str) -> Definition {
    source("protobuf", "").with("schema", &format!("syntax = 'proto3'; package shop; {messages}"))
}

#[test]
fn presence_decides_between_null_and_zero() {
    let mut reader = with_schema(
        "import 'google/protobuf/wrappers.proto'; import 'google/protobuf/timestamp.proto';
         enum Kind { NONE = 0; BIG = 1; }
         message Row { uint64 plain = 1; optional int32 maybe = 2; Kind kind = 3;
           google.protobuf.StringValue wrapped = 4; google.protobuf.Timestamp at = 5;
           repeated sint32 list = 6; map<int32, string> names = 7; }",
    )
    .open();
    let full = b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x10\x00\x18\x01\x22\x00\
                 \x2a\x05\x08\x01\x10\xe8\x07\x32\x02\x01\x02\x3a\x05\x08\x01\x12\x01a";
    let lines = reader.read_values(&[&b""[..], full, b"\x18\x09", b"\x22\x05"]);
    assert_eq!(lines[0], "0|NULL|NONE|NULL|NULL|[]|{}");
    assert_eq!(lines[1], "18446744073709551615|0|BIG||1970-01-01T00:00:01.000001Z|[-1, 1]|{1: a}");
    assert_eq!(lines[2], "0|NULL|9|NULL|NULL|[]|{}");
    assert_dead(&lines[3], "not a valid `shop.Row`");
    let columns = "plain DECIMAL(20,0); maybe INT; kind TEXT; wrapped TEXT; at TIMESTAMPTZ; \
                   list ARRAY<INT>; names MAP<INT, TEXT>";
    assert_eq!(reader.columns(), columns);
}

#[test]
fn a_message_that_contains_itself_is_kept_as_json() {
    let mut reader =
        with_schema("message Node { int32 id = 1; repeated Node children = 2; }").open();
    assert_eq!(
        reader.read_values(&[b"\x08\x01\x12\x02\x08\x02"]),
        [r#"1|[{"id":2,"children":[]}]"#]
    );
    assert_eq!(reader.columns(), "id INT; children ARRAY<TEXT>");
}

/// The name of the one column that the record gives.
fn chosen(definition: &Definition, record: Record) -> String {
    let mut reader = definition.open();
    assert_eq!(reader.read(&[record]), ["7"]);
    reader.columns().replace(" INT", "")
}

const MESSAGES: &str = "message B { int32 b = 1; }
    message A { map<string, string> labels = 1; message Z { int32 z = 1; } }";

#[test]
fn each_framing_names_its_message() {
    let definition = with_schema(MESSAGES);
    let confluent = |bytes: &[u8]| record(framed(1, bytes));
    assert_eq!(chosen(&definition, confluent(b"\x00\x08\x07")), "b");
    assert_eq!(chosen(&definition, confluent(b"\x04\x02\x00\x08\x07")), "z");
    let headers = vec![("__value_schema_id".into(), Some(framed(1, b"\x04\x02\x00").into()))];
    assert_eq!(chosen(&definition, Record { headers, ..record(b"\x08\x07") }), "z");
    assert_eq!(chosen(&definition.clone().with("protobuf.message", "Z"), record(b"\x08\x07")), "z");
    assert_stops(definition.clone().with("protobuf.message", "Y").try_open(), "not one of shop.A");

    // Sorted, they are A, A.LabelsEntry, A.Z and B.
    let glue =
        |compression: u8, body: &[u8]| record([&[3, compression][..], &[9; 16], body].concat());
    assert_eq!(chosen(&definition, glue(0, b"\x02\x08\x07")), "z");
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(b"\x03\x08\x07").unwrap();
    assert_eq!(chosen(&definition, glue(5, &zlib.finish().unwrap())), "b");
}

#[test]
fn a_map_entry_that_is_spelt_out_is_a_map_and_has_an_index() {
    let definition = with_schema(
        "message A { repeated .shop.A.LabelsEntry labels = 1;
           message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }
           message Z { int32 z = 1; } }",
    );
    assert_eq!(definition.open().read_values(&[b"\x0a\x06\x0a\x01k\x12\x01v"]), ["{k: v}"]);
    assert_eq!(chosen(&definition, record(framed(1, b"\x04\x00\x02\x08\x07"))), "z");
}

#[test]
fn records_that_lambda_has_touched_are_read() {
    let touched = |id: Option<&str>, value: &[u8]| {
        let hint =
            SchemaHint { data_format: Some("PROTOBUF".into()), schema_id: id.map(Into::into) };
        Record { value_schema: Some(hint), ..record(value) }
    };
    let (definition, uuid) = (with_schema(MESSAGES), "7d55d475-2244-4485-8341-f74468c1e058");
    assert_eq!(chosen(&definition, touched(Some("1"), b"\x04\x02\x00\x08\x07")), "z");
    assert_eq!(chosen(&definition, touched(Some(uuid), b"\x02\x08\x07")), "z");
    assert_eq!(chosen(&definition, touched(Some(uuid), b"\x08\x07")), "b");
    assert_eq!(chosen(&definition, touched(None, b"\x08\x07")), "b");
    assert_eq!(definition.open().read(&[touched(Some("1"), br#"{"b":7}"#)]), ["7"]);
}

#[test]
fn a_schema_file_imports_from_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("row.proto");
    std::fs::write(
        &path,
        "\u{feff}syntax = 'proto3';\r\nimport 'part.proto'; message Row { Part p = 1; }",
    )
    .unwrap();
    let definition = source("protobuf", "").with("schema_file", path.to_str().unwrap());
    assert_stops(definition.try_open(), "part.proto");
    std::fs::write(
        folder.path().join("part.proto"),
        "syntax = 'proto3'; message Part { bool ok = 1; }",
    )
    .unwrap();
    assert_eq!(definition.open().read_values(&[b"\x0a\x02\x08\x01"]), ["{ok: true}"]);
}

#[test]
fn a_descriptor_in_an_unknown_syntax_is_refused() {
    let descriptor = base64_simd::STANDARD.encode_to_string(b"\x62\x08editions");
    let definition = source("protobuf", "").with("schema", &descriptor);
    assert_stops(definition.try_open(), "`editions`. Use proto2 or proto3");
}

#[test]
fn a_schema_that_nests_without_end_is_refused() {
    let level = "message A { /* } */ // }\n reserved 'a'; option (b) = '\\'}';";
    assert_stops(with_schema(&level.repeat(20_000)).try_open(), "more than 100 levels");
    let braces = "{".repeat(200);
    let shallow = format!("/* {braces} */ option java_package = '{braces}'; // {braces}\n");
    let mut reader = with_schema(&(shallow + "message A { int32 a = 1; }")).open();
    assert_eq!(reader.read_values(&[b"\x08\x07"]), ["7"]);
}

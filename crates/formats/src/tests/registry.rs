//! Against a stand-in for Confluent's registry, on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use axum::http::{HeaderMap, StatusCode, Uri};
use frazil_base::ErrorKind;
use serde_json::{Value, json};

use super::avro::record_schema;
use super::*;

const GUID: &str = "09090909-0909-0909-0909-090909090909";

#[derive(Default)]
struct Server {
    requests: AtomicUsize,
    /// The status of every answer, unless it is 0.
    failure: AtomicU16,
}

fn stored(path: &str) -> Option<Value> {
    let reference =
        |name: &str, subject: &str| json!([{"name": name, "subject": subject, "version": 1}]);
    let place = r#"{"type":"record","name":"Place","fields":[{"name":"zip","type":"int"}]}"#;
    Some(match path.replace(GUID, "1").replace("guids", "ids").as_str() {
        "/schemas/ids/1" => {
            json!({"schema": record_schema(r#"{"name":"id","type":"int"},{"name":"old","type":"boolean"}"#)})
        }
        "/schemas/ids/2" => json!({
            "schema": record_schema(r#"{"name":"id","type":"long"},{"name":"place","type":"Place"}"#),
            "references": reference("Place", "a/place"),
        }),
        "/subjects/a%2Fplace/versions/1" => json!({"schema": place}),
        "/schemas/ids/3" => json!({
            "schemaType": "PROTOBUF",
            "schema": "syntax = 'proto3'; import 'part.proto'; message Row { Part part = 1; }",
            "references": reference("part.proto", "part"),
        }),
        "/subjects/part/versions/1" => {
            json!({"schema": "syntax = 'proto3'; message Part { bool ok = 1; }"})
        }
        "/schemas/ids/4" => json!({
            "schemaType": "JSON",
            "schema": r#"{"properties":{"on":{"$ref":"day.json"}}}"#,
            "references": reference("day.json", "day"),
        }),
        "/subjects/day/versions/1" => json!({"schema": r#"{"type":"string","format":"date"}"#}),
        "/schemas/ids/5" => json!({"schema": r#""long""#}),
        "/schemas/types" => json!(["AVRO"]),
        _ => return None,
    })
}

/// Starts a server that wants `me:hunter2`, and returns a source that uses it.
async fn start(format: &str) -> (Definition, Arc<Server>) {
    let server = Arc::new(Server::default());
    let state = server.clone();
    let answer = move |uri: Uri, headers: HeaderMap| async move {
        state.requests.fetch_add(1, SeqCst);
        let is_known = headers.get("authorization").is_some_and(|h| h == "Basic bWU6aHVudGVyMg==");
        let (status, body) = match (state.failure.load(SeqCst), stored(uri.path())) {
            _ if !is_known => (401, json!({})),
            (0, Some(schema)) => (200, schema),
            (0, None) if uri.path().contains("guids") => (404, json!({"error_code": 404})),
            (0, None) => (404, json!({"error_code": 40403})),
            (failure, _) => (failure, json!({})),
        };
        (StatusCode::from_u16(status).unwrap(), body.to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let definition = source(format, "").with("schema_registry.url", &url);
    (
        definition
            .with("schema_registry.username", "me")
            .with("schema_registry.password", "hunter2"),
        server,
    )
}

async fn read(reader: &mut Pipeline, records: &[Record]) -> Result<Vec<String>> {
    reader.decoder.fetch_schemas(records).await?;
    Ok(reader.read(records))
}

#[tokio::test]
async fn several_versions_share_a_batch_and_each_is_fetched_once() {
    let (definition, server) = start("avro").await;
    let mut reader = definition.open();
    let in_header = vec![("__value_schema_id".into(), Some([&[1][..], &[9; 16]].concat().into()))];
    let batch = [
        record(framed(1, b"\x02\x01")),
        record(framed(2, b"\x04\x06")),
        Record { headers: in_header, ..record(b"\x00\x00") },
    ];
    for _ in 0..2 {
        let rows = read(&mut reader, &batch).await.unwrap();
        assert_eq!(rows, ["1|true|NULL", "2|NULL|{zip: 3}", "0|false|NULL"]);
        assert_eq!(server.requests.load(SeqCst), 4);
    }
    assert_eq!(reader.columns(), "id BIGINT; old BOOLEAN; place ROW<zip INT>");
}

#[tokio::test]
async fn protobuf_and_json_schemas_bring_their_references() {
    for (format, value, column, row) in [
        ("protobuf", framed(3, b"\x00\x0a\x02\x08\x01"), "part ROW<ok BOOLEAN>", "{ok: true}"),
        ("json", framed(4, br#"{"on":"2024-02-29"}"#), "on DATE", "2024-02-29"),
    ] {
        let mut reader = start(format).await.0.open();
        assert_eq!(read(&mut reader, &[record(value)]).await.unwrap(), [row]);
        assert_eq!(reader.columns(), column);
    }
}

#[tokio::test]
async fn a_key_has_a_schema_of_its_own() {
    let mut reader = start("avro").await.0.key(&["id"]).upsert().open();
    let batch = [
        keyed(framed(5, b"\x02"), framed(1, b"\x02\x01")),
        tombstone(framed(5, b"\x02")),
        tombstone("2"),
    ];
    let rows = read(&mut reader, &batch).await.unwrap();
    assert_eq!(rows, ["Update 1|true", "Delete 1|NULL", "Delete 2|NULL"]);
}

#[tokio::test]
async fn an_id_that_the_registry_denies_is_the_records_fault() {
    let mut reader = start("avro").await.0.open();
    let batch = [record(framed(99, b"")), record("text"), record([1; 20])];
    let rows = read(&mut reader, &batch).await.unwrap();
    assert_dead(&rows[2], "no schema with the id 01010101-");
    assert_dead(&rows[0], "no schema with the id 99");
    assert_dead(&rows[1], "no schema id");
}

#[tokio::test]
async fn an_outage_or_a_wrong_password_stops_the_run() {
    let (definition, server) = start("avro").await;
    let (mut reader, batch) = (definition.open(), [record(framed(1, b"\x02\x01"))]);
    for (status, kind) in [(503, ErrorKind::Unavailable), (404, ErrorKind::NotFound)] {
        server.failure.store(status, SeqCst);
        assert_eq!(read(&mut reader, &batch).await.unwrap_err().kind(), kind);
    }
    server.failure.store(0, SeqCst);
    assert_eq!(read(&mut reader, &batch).await.unwrap(), ["1|true"]);

    let mut reader = definition.with("schema_registry.password", "swordfish").open();
    let error = read(&mut reader, &batch).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(!error.to_string().contains("swordfish"));
}

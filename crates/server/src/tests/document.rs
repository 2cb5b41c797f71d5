//! Answers have the members and types that `openapi.json` gives them, and no others.

use std::collections::BTreeSet;

use frazil_lake::catalog::TableName;

use super::*;

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn check(document: &Value, schema: &Value, value: &Value, place: &str) {
    if let Some(target) = schema["$ref"].as_str() {
        return check(document, document.pointer(&target[1..]).unwrap(), value, place);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return check(document, &choices[usize::from(value.is_null())], value, place);
    }
    let (allowed, found) = (&schema["type"], json!(type_of(value)));
    let is_allowed =
        *allowed == found || allowed.as_array().is_some_and(|all| all.contains(&found));
    assert!(is_allowed, "{place} is {value}, not {allowed}");
    assert!(schema["enum"].as_array().is_none_or(|all| all.contains(value)), "{place} is {value}");
    for item in value.as_array().into_iter().flatten() {
        check(document, &schema["items"], item, place);
    }
    if let Some((known, members)) = schema["properties"].as_object().zip(value.as_object()) {
        let names =
            |object: &serde_json::Map<String, Value>| BTreeSet::from_iter(object.keys().cloned());
        assert_eq!(names(members), names(known), "{place}");
        for (name, member) in members {
            check(document, &known[name], member, &format!("{place}.{name}"));
        }
    }
}

#[tokio::test]
async fn answers_are_as_documented() {
    let (site, document) = (Site::shop().await, document());
    let (orders, follower) = (TableName::new("shop", "orders"), frazil_streams::Start::Earliest);
    frazil_streams::Consumer::open(&site.lake, &orders, "a", follower, false).await.unwrap();
    let operations = [
        "GET /health",
        "POST /v1/tables/{table}/compact",
        "POST /v1/views/{view}/refresh",
        "POST /v1/sql",
        "GET /v1/status",
        "GET /v1/graph",
        "GET /v1/views",
        "GET /v1/pipelines/{pipeline}/dead-letters",
        "POST /v1/pipelines/{pipeline}/dead-letters/replay",
        "GET /v1/tables",
        "GET /v1/tables/{table}",
        "GET /v1/tables/{table}/tail",
        "GET /v1/tables/{table}/changes",
        "GET /v1/tables/{table}/consumers",
    ];
    for operation in operations {
        let (method, path) = operation.split_once(' ').unwrap();
        let success = &document["paths"][path][method.to_lowercase()]["responses"]["200"];
        let line = (operation.replace("{table}", "shop.orders"))
            .replace("{view}", "shop.revenue")
            .replace("{pipeline}", "orders_in");
        let request = site.request(&line);
        let request =
            if path == "/v1/sql" { request.json(&json!({ "sql": "SELECT 1" })) } else { request };
        let schema = &success["content"]["application/json"]["schema"];
        check(&document, schema, &succeeding(request).await, operation);
    }
}

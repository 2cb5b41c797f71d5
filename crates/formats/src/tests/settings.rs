//! Format options.

use super::*;

#[test]
fn flinks_spelling_means_the_same() {
    let settings =
        |definition: Definition| FormatSettings::from_options(&definition.options).unwrap();
    let ours = source("debezium_avro", "")
        .with("schema_registry.url", "http://127.0.0.1:9")
        .with("schema_registry.username", "me")
        .with("schema_registry.password", "hunter2");
    let flink = source("debezium-avro-confluent", "")
        .with("value.debezium-avro-confluent.url", "http://127.0.0.1:9")
        .with("debezium-avro-confluent.basic-auth.user-info", "me:hunter2");
    assert!(!format!("{:?}", settings(ours.clone())).contains("hunter2"));
    assert_eq!(settings(ours), settings(flink));
}

#[test]
fn a_wrong_option_is_named_with_what_it_takes() {
    let json = |option, value| source("json", "").with(option, value).try_open();
    assert_stops(source("jsno", "").try_open(), "'jsno' is not one of json, avro");
    assert_stops(source("avro", "").try_open(), "schema_registry.url");
    assert_stops(json("timestamp_unit", "at=days"), "option `timestamp_unit`");
    assert_stops(json("max_columns", "0"), "from 1 to 10000");
    assert_stops(json("include_table", "t"), "only to canal_json");
    assert_stops(json("schema_file", "missing.json"), "missing.json");
    assert_stops(source("avro", "").with("schema", r#""Row""#).try_open(), "`Row` is not defined");
}

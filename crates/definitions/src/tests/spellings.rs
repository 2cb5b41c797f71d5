//! What statements mean, in each dialect.

use super::*;
use crate::syntax::{ObjectKind, ends_statement};
use crate::{BadData, Isolation, Mode, MskIam, Schedule, Start};

fn properties(options: &str) -> Vec<String> {
    let spec = only_spec(&with_source_options(options));
    let properties = spec.kafka().unwrap().cluster.properties.iter().skip(1);
    properties.map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn both_spellings_give_the_same_source() {
    let ours = only_spec(&with_source_options(
        "'source.offset' = 'latest', 'source.read_mode' = 'read_committed', group_id = 'g'",
    ));
    let flink = only_spec(&format!(
        "CREATE TABLE IF NOT EXISTS events (`id` BIGINT, name STRING) WITH ('connector' = 'kafka',
           'properties.bootstrap.servers' = 'broker:9092', 'topic' = 'events', 'format' = 'json',
           'scan.startup.mode' = 'latest-offset', 'properties.group.id' = 'g',
           'properties.isolation.level' = 'read_committed'); {PIPELINE}"
    ));
    assert_eq!(ours.kafka(), flink.kafka());
    assert_eq!(ours.source.columns, flink.source.columns);
    assert_eq!(ours.kafka().unwrap().start, Start::Latest);
    assert_eq!(ours.kafka().unwrap().isolation, Isolation::ReadCommitted);
    assert_eq!(ours.mode(), Mode::Pull);
}

#[test]
fn a_source_starts_at_the_earliest_offset_unless_it_says_otherwise() {
    let start = |options| only_spec(&with_source_options(options)).kafka().unwrap().start;
    assert_eq!(start("type = 'source'"), Start::Earliest);
    assert_eq!(start("'scan.startup.mode' = 'group-offsets'"), Start::GroupOffsets);
    assert_eq!(
        start("'source.timestamp' = '2001-09-09 01:46:40'"),
        Start::TimestampMs(1_000_000_000_000)
    );
    assert_eq!(
        start("'scan.startup.timestamp-millis' = '1000000000000'"),
        Start::TimestampMs(1_000_000_000_000)
    );
}

#[test]
fn a_jaas_line_becomes_a_user_name_and_a_password() {
    let jaas = r#"'properties.security.protocol' = 'SASL_PLAINTEXT', 'properties.sasl.mechanism' = 'SCRAM-SHA-256',
        'properties.sasl.jaas.config' = 'o.a.k.ScramLoginModule required username="a\"b; password=x" password="${env:P}";'"#;
    assert_eq!(
        properties(jaas),
        [
            "sasl.mechanism=SCRAM-SHA-256",
            "sasl.password=${env:P}",
            "sasl.username=a\"b; password=x",
            "security.protocol=SASL_PLAINTEXT"
        ]
    );
}

#[test]
fn credentials_turn_on_tls_unless_the_protocol_is_given() {
    assert!(
        properties("username = 'u', password = '${env:P}'")
            .contains(&"security.protocol=SASL_SSL".into())
    );
    assert_eq!(
        properties(
            "'properties.ssl.keystore.certificate.chain' = 'C', 'properties.ssl.keystore.key' = '${env:K}'"
        ),
        ["security.protocol=SSL", "ssl.certificate.pem=C", "ssl.key.pem=${env:K}"]
    );
    let spec = only_spec(&with_source_options("'properties.sasl.mechanism' = 'AWS_MSK_IAM'"));
    assert_eq!(spec.kafka().unwrap().cluster.msk_iam, Some(MskIam { region: None }));
}

#[test]
fn a_spec_has_its_connections_cluster_and_registry() {
    let spec = only_spec(EVERYTHING);
    let kafka = spec.kafka().unwrap();
    assert_eq!(kafka.cluster.properties["sasl.password"], "${env:KAFKA}");
    assert_eq!(kafka.format_options["schema_registry.url"], "http://registry");
    assert_eq!(kafka.group_id.as_deref(), Some("frazil-clicks_in"));
    assert_eq!(spec.source.primary_key, ["userId"]);
    assert_eq!(spec.value_fields().len(), 5);
    assert_eq!(spec.value_fields()[1].metadata()["frazil.precision"], "3");
    assert_eq!(spec.table().to_string(), "other.web.clicks");
    assert_eq!(spec.sink.layout.properties()["frazil.retention-ms"], "2592000000");
    assert_eq!(spec.pipeline.settings.checkpoint_interval_ms, 60_000);
    assert_eq!(spec.pipeline.settings.bad_data, BadData::Fail);
}

#[test]
fn bad_data_may_stand_on_the_source() {
    let spec = only_spec(&with_source_options("bad_data = 'drop'"));
    assert_eq!(spec.pipeline.settings.bad_data, BadData::Drop);
}

#[test]
fn a_bare_insert_is_a_pipeline_named_after_its_target_in_the_scope_in_use() {
    let definitions = define(&format!(
        "CREATE CATALOG c WITH ('catalog-type' = 'rest', uri = 'http://c'); {SOURCE}
         USE CATALOG c; USE warehouse; SET 'execution.checkpointing.interval' = '3s';
         INSERT INTO activity SELECT EXTRACT(day FROM now()) AS d FROM default_catalog.db.events"
    ));
    let spec = definitions.ingest_spec("activity").unwrap();
    assert_eq!(spec.table().to_string(), "c.warehouse.activity");
    assert_eq!(spec.pipeline.query, "SELECT EXTRACT(day FROM now()) AS d FROM events");
    assert_eq!(spec.pipeline.settings.checkpoint_interval_ms, 3_000);

    let resolve = |text| definitions.resolve_text(&Scope::default(), text).unwrap().to_string();
    assert_eq!(resolve("iceberg.warehouse.activity"), "c.warehouse.activity");
    assert_eq!(resolve("iceberg.warehouse.another"), "warehouse.another");
    assert_eq!(resolve("frazil.warehouse.activity"), "warehouse.activity");
}

#[test]
fn a_topic_pattern_gives_each_topic_its_table_and_its_excluded_columns() {
    let spec = only_spec(
        r"CREATE TABLE db WITH (connector = 'kafka', bootstrap_servers = 'b:1', format = 'debezium_json',
            topic_pattern = 'shop\..*', exclude_columns = 'ssn, users.email');
          CREATE TABLE copy WITH (connector = 'iceberg', namespace = 'shop');
          INSERT INTO copy SELECT * FROM db",
    );
    let topics = ["shop.public.Users", "shop.public.orders", "shop.audit.orders", "workshop.x"];
    let specs = spec.for_topics(&topics.map(String::from));
    assert_eq!(specs.len(), 3);
    let users = specs[0].1.as_ref().unwrap();
    assert_eq!(users.table().to_string(), "shop.users");
    assert_eq!(users.kafka().unwrap().excluded_columns, ["ssn", "users.email", "email"]);
    // In another table, `users` may be a field.
    let orders = spec.for_topic("shop.public.orders");
    assert_eq!(orders.kafka().unwrap().excluded_columns, ["ssn", "users.email"]);
    assert!(specs[1].1.as_ref().unwrap_err().to_string().contains("both be written"));

    let (_, misspelt) = spec.for_topics(&["shop.public.user".into()]).remove(0);
    assert!(misspelt.unwrap_err().to_string().contains("no such table"));
}

#[test]
fn show_create_gives_statements_that_define_the_same() {
    let definitions = define(EVERYTHING);
    use ObjectKind::*;
    let statements = [Catalog, Connection, Source, Sink, Pipeline, View, MaterializedView]
        .into_iter()
        .flat_map(|kind| definitions.names(kind).into_iter().map(move |name| (kind, name)))
        .map(|(kind, name)| definitions.show_create(kind, name).unwrap());
    assert_eq!(define(&statements.collect::<Vec<_>>().join(";\n")), definitions);
}

#[test]
fn ordinary_statements_give_no_warning() {
    let script = EVERYTHING.replace("connector = 'kafka'", "connector = 'upsert-kafka'");
    let script = script.replace("retention = '30 days', ", "");
    let changes = run(&mut Definitions::default(), Manner::Apply, &script).unwrap();
    assert!(changes.iter().all(|change| change.warnings.is_empty()));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let script = EVERYTHING.replace(" FROM clicks", "\nFROM clicks");
    assert_eq!(define(&format!("\u{feff}{}", script.replace('\n', "\r\n"))), define(&script));
}

#[test]
fn a_semicolon_in_a_string_or_comment_ends_nothing() {
    assert!(ends_statement("SELECT 1; -- done"));
    assert!(!ends_statement("SELECT ';"));
    assert!(!ends_statement("SELECT 1 -- ;"));
}

#[test]
fn schedules_are_unix_cron() {
    const DAY_MS: i64 = 86_400_000;
    let next_day = |text: &str| text.parse::<Schedule>().unwrap().next_after(0).unwrap() / DAY_MS;
    // Day 0 was a Thursday.
    assert_eq!([next_day("0 0 * * 0"), next_day("0 0 * * 7"), next_day("0 0 * * 1")], [3, 3, 4]);
    assert_eq!(next_day("0 0 20 * 6"), 2);
    assert_eq!(Schedule::every_five_minutes().next_after(299_999), Some(300_000));
    assert_eq!(Schedule::every_five_minutes().next_after(300_000), Some(600_000));
    for text in ["0 */5 * * * *", "61 * * * *", "0 0 30 2 *", ""] {
        assert!(text.parse::<Schedule>().is_err(), "{text}");
    }
}

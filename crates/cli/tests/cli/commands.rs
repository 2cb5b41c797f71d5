use crate::Folder;

const PIPELINE: &str = "CREATE TABLE s (id BIGINT, note TEXT) WITH (connector = 'kafka', \
    bootstrap_servers = '127.0.0.1:9', topic = 't', format = 'json');
    CREATE STREAMING PIPELINE notes_in AS INSERT INTO app.notes SELECT * FROM s;";

fn applied() -> Folder {
    let folder = Folder::new();
    folder.write("p.sql", PIPELINE);
    folder.run("frazil apply p.sql");
    folder
}

#[test]
fn the_demo_runs_twice_and_lands_every_event_once() {
    let folder = Folder::new();
    let mut sent = 0;
    for _ in 0..2 {
        let shown = folder.run("frazil demo --seconds 0 --listen 127.0.0.1:0 2>&1");
        assert!(shown.contains("| page_view "), "{shown}");
        let count = shown.split_once("Sent ").and_then(|(_, rest)| rest.split(' ').next());
        sent += count.unwrap().parse::<u64>().unwrap();
    }
    let totals = folder.run(
        "frazil sql --format csv 'SELECT
           (SELECT sum(event_count) FROM demo.hourly_user_activity)
           + (SELECT sum(reading_count) FROM demo.sensor_stats)
           + (SELECT count(*) FROM demo.orders_changelog) AS landed'
         frazil dlq list demo_activity --format jsonl | grep -c 'last Tuesday'",
    );
    assert_eq!(totals, format!("landed\n{}\n1\n", sent - 1));
    folder.run("frazil status --check");
}

#[test]
fn a_second_demo_keeps_the_users_dashboard_and_feeds_their_pipeline() {
    let folder = Folder::new();
    let landed = || {
        folder.run("frazil demo --seconds 2 --listen 127.0.0.1:0 2>&1");
        let count = folder.run("frazil sql --format csv 'SELECT count(*) FROM mine.readings'");
        count.lines().next_back().unwrap().parse::<u64>().unwrap()
    };
    let own = "CREATE STREAMING PIPELINE mine AS
               INSERT INTO mine.readings SELECT sensor_id FROM demo_sensor_source;";
    folder.write("demo.sql", [include_str!("../../../../examples/demo.sql"), own].concat());
    folder.run("frazil apply demo.sql");
    let first = landed();
    let dashboard = "$(find . -path '*/dashboards/demo.json')";
    folder.run(&format!("sed -i 's/Activity by hour/My own title/' {dashboard}"));
    assert!(landed() > first);
    folder.run(&format!("grep -q 'My own title' {dashboard}"));
}

#[test]
fn every_panel_of_the_demos_dashboard_has_a_query_that_runs() {
    let dashboard = include_str!("../../../../examples/demo-dashboard.json");
    let dashboard: serde_json::Value = serde_json::from_str(dashboard).unwrap();
    let queries =
        dashboard["panels"].as_array().unwrap().iter().map(|panel| panel["sql"].as_str().unwrap());
    let folder = Folder::new();
    folder.write("demo.sql", include_str!("../../../../examples/demo.sql"));
    folder.write("panels.sql", queries.collect::<Vec<_>>().join(";\n"));
    folder.run("frazil apply demo.sql && frazil sql < panels.sql");
}

#[test]
fn mistakes_fail_with_their_cause() {
    Folder::new().fails("frazil status", "defines nothing");
    let folder = applied();
    folder.write("bad.sql", PIPELINE.replace("topic", "topci"));
    folder.fails("frazil apply bad.sql", "bad.sql: line 1");
    folder.fails("frazil apply missing.sql", "cannot read missing.sql");
    folder.fails("frazil init p.sql", "cannot create p.sql");
    folder.fails("frazil ingest note_in", "Did you mean 'notes_in'?");
    folder.fails("frazil compact app.ntoes", "Did you mean");
    folder.fails("frazil status --check --offline", "has nothing to run it");
}

#[test]
fn a_sql_file_in_utf16_means_the_same() {
    let folder = applied();
    let text = format!("\u{feff}{}", PIPELINE.replace('\n', "\r\n"));
    folder.write("wide.sql", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(
        folder.run("frazil apply wide.sql"),
        "source s: unchanged\npipeline notes_in: unchanged\n"
    );
}

#[test]
fn records_cannot_act_on_the_terminal() {
    let folder = applied();
    folder.write("in.jsonl", "{\"note\":\"\\u001b[2Jrow\"}\n\u{1b}[2Jletter\n");
    let shown = folder.run(
        "exec 2>&1; frazil ingest notes_in --file in.jsonl --preview; frazil ingest notes_in --file in.jsonl
         frazil sql 'SELECT note FROM app.notes'; frazil dlq list notes_in",
    );
    assert!(
        shown.contains("[2Jrow") && shown.contains("[2Jletter") && !shown.contains('\u{1b}'),
        "{shown}"
    );
}

#[test]
fn stdout_has_only_rows_for_programs() {
    let printed = applied().run("frazil sql --format jsonl 'STOP PIPELINE notes_in; SELECT 1.50::DECIMAL(4,2) AS d, NULL AS n'");
    assert_eq!(printed, "{\"d\":1.50,\"n\":null}\n");
}

#[test]
fn connect_prints_no_token() {
    let folder = applied();
    for engine in ["duckdb", "trino", "spark", "pyiceberg"] {
        let setup = folder.run(&format!("FRAZIL_TOKEN=hunter2 frazil connect {engine}"));
        assert!(setup.contains("FRAZIL_TOKEN") && !setup.contains("hunter2"), "{setup}");
    }
}

#[test]
fn a_trino_view_finds_the_table_that_a_flink_job_writes_in_another_catalog() {
    let folder = Folder::new();
    let script = format!(
        "CREATE CATALOG other WITH ('type' = 'iceberg', 'catalog-type' = 'jdbc', 'uri' = 'sqlite:other.db');
         USE CATALOG other; {PIPELINE}
         CREATE OR REPLACE VIEW iceberg.app.total AS SELECT count(*) AS notes FROM iceberg.app.notes;"
    );
    folder.write("job.sql", script);
    folder
        .run("frazil apply job.sql; echo '{}' > in.jsonl; frazil ingest notes_in --file in.jsonl");
    let counted = folder.run("frazil sql --format csv 'SELECT * FROM iceberg.app.total'");
    assert_eq!(counted, "notes\n1\n");
    assert!(folder.run("frazil compact --force").contains("app.notes"));
}

#[test]
fn show_create_prints_a_statement_that_can_be_applied() {
    let report = applied().run("frazil sql 'SHOW CREATE TABLE s' | frazil apply -");
    assert_eq!(report, "source s: unchanged\n");
}

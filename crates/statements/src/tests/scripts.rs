//! Scripts are checked whole, and applying one again changes nothing.

use super::*;

const ONE_EVENT: [&str; 1] = [r#"{"id":1,"name":"a"}"#];

#[tokio::test]
async fn a_second_apply_stores_and_commits_nothing() {
    let script = include_str!("../../../../examples/demo.sql");
    let lake = lake_with(script).await;
    let objects = async || {
        let listed = lake.storage().list(&format!("{}/", lake.root())).await.unwrap();
        listed.into_iter().map(|object| object.uri).collect::<Vec<_>>()
    };
    let before = objects().await;
    let report = apply(&lake, script).await;
    assert!(report.iter().all(|line| line.ends_with(": unchanged")), "{report:?}");
    assert_eq!(objects().await, before);
}

#[tokio::test]
async fn tables_whose_columns_are_known_exist_after_apply() {
    let lake =
        lake_with(&[SOURCE, PIPELINE, KEYED, "CREATE TABLE web.empty (a INT)"].concat()).await;
    let counts = "SELECT count(*) FROM web.events; SELECT count(*) FROM shop.orders_live; SELECT count(a) FROM web.empty";
    assert_eq!(sql(&lake, counts).await, ["0", "0", "0"]);
    assert_eq!(sql(&lake, "SHOW TABLES IN shop").await.len(), 3);
    assert_eq!(sql(&lake, "DESCRIBE cdc").await[0], "id,BIGINT,YES,YES");
}

#[tokio::test]
async fn a_mistake_in_the_last_statement_applies_nothing() {
    let lake = empty_lake();
    let script = format!("{SOURCE}{PIPELINE}CREATE VIEW web.v AS\nSELECT nmae FROM web.events");
    let message = refusal(&lake, &script).await;
    assert_has(&message, "line 4, column 8");
    assert_has(&message, "Did you mean 'name'?");
    assert_eq!(definitions(&lake).await.version, 0);
    assert_eq!(sql(&lake, "SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn a_misspelt_column_of_a_pipeline_is_found_at_its_line() {
    let script = format!("{SOURCE}INSERT INTO web.events\nSELECT id,\n  nmae FROM events");
    let message = refusal(&empty_lake(), &script).await;
    assert_has(&message, "line 4, column 3");
    assert_has(&message, "Did you mean 'name'?");
}

#[tokio::test]
async fn a_source_cannot_lose_a_column_that_its_pipeline_reads() {
    let lake = lake_with(&format!("{SOURCE}INSERT INTO web.events SELECT name FROM events")).await;
    let narrower = SOURCE.replace(", name TEXT", "").replace("CREATE", "CREATE OR REPLACE");
    assert_has(&refusal(&lake, &narrower).await, "pipeline events");
}

#[tokio::test]
async fn a_dry_run_reports_changes_and_makes_none() {
    let lake = empty_lake();
    let session = Session::new(lake.clone()).applying().dry_run();
    let report = lines(session, &[SOURCE, PIPELINE].concat()).await.unwrap();
    assert_eq!(report, ["source events: would create", "pipeline p: would create"]);
    assert!(lake.storage().list(&format!("{}/", lake.root())).await.unwrap().is_empty());
    assert_eq!(sql(&lake, "SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn replacing_or_dropping_a_pipeline_keeps_its_rows_and_position() {
    let lake = events_lake().await;
    deliver(&lake, "p", &ONE_EVENT).await;
    let wider = PIPELINE.replace('*', "*, id * 2 AS twice");
    for script in
        [wider.replace("CREATE", "CREATE OR REPLACE"), format!("DROP PIPELINE p; {wider}")]
    {
        sql(&lake, &script).await;
        deliver(&lake, "p", &[ONE_EVENT[0], r#"{"id":2}"#]).await;
        assert_eq!(sql(&lake, "SELECT id, twice FROM web.events ORDER BY id").await, ["1,", "2,4"]);
    }
}

#[tokio::test]
async fn a_declared_table_can_get_its_keyed_pipeline_later() {
    let lake = lake_with("CREATE TABLE shop.orders (id BIGINT, status TEXT)").await;
    apply(&lake, KEYED).await;
    deliver(&lake, "orders_in", &[r#"{"op":"c","after":{"id":1,"status":"new"}}"#]).await;
    assert_eq!(sql(&lake, "SELECT id, status FROM shop.orders_live").await, ["1,new"]);
}

#[tokio::test]
async fn a_filter_on_the_key_of_a_live_view_sees_every_change_of_its_keys() {
    let lake = lake_with(KEYED).await;
    let changes = [
        r#"{"op":"c","after":{"id":0,"status":"new"}}"#,
        r#"{"op":"c","after":{"id":1,"status":"new"}}"#,
        r#"{"op":"c","after":{"id":2,"status":"new"}}"#,
        r#"{"op":"u","after":{"id":1,"status":"paid"}}"#,
        r#"{"op":"d","before":{"id":0}}"#,
    ];
    deliver(&lake, "orders_in", &changes).await;
    for (filter, rows) in [
        ("o.id IN (0, 1)", &["1,paid"][..]),
        ("id = 1 AND status = 'new'", &[]),
        ("id = 1 OR status = 'new'", &["1,paid", "2,new"]),
        ("4 / id = 2", &["2,new"]),
        ("nullif(id, 1) > 0", &["2,new"]),
    ] {
        let query = format!("SELECT id, status FROM shop.orders_live o WHERE {filter} ORDER BY id");
        assert_eq!(sql(&lake, &query).await, rows, "{filter}");
    }
}

#[tokio::test]
async fn a_keyed_table_is_dropped_whole_and_only_once_nothing_writes_it() {
    let lake = lake_with(KEYED).await;
    assert_has(&refusal(&lake, "DROP TABLE shop.orders").await, "pipeline orders_in");
    sql(&lake, "DROP PIPELINE orders_in").await;
    assert_has(&refusal(&lake, "DROP TABLE shop.orders_changelog").await, "a part of shop.orders");
    apply(&lake, "DROP TABLE shop.orders").await;
    assert_eq!(sql(&lake, "SHOW TABLES").await.len(), 3, "a file never drops rows");
    sql(&lake, "DROP TABLE shop.orders").await;
    assert_eq!(sql(&lake, "SHOW TABLES").await, [""; 0]);
    assert_has(&refusal(&lake, "DROP TABLE shop.orders").await, "there is no table");
}

#[tokio::test]
async fn describe_pipeline_follows_stop_and_start() {
    let lake = events_lake().await;
    for (statement, state) in [("STOP", "Stopped"), ("START", "Running")] {
        sql(&lake, &format!("{statement} PIPELINE p")).await;
        let described =
            crate::describe_pipeline(&lake, &definitions(&lake).await, "p").await.unwrap();
        assert_eq!(described["state"], state);
        assert_eq!(described["checkpoint_interval_micros"], 10_000_000);
        assert_has(&sql(&lake, "DESCRIBE PIPELINE p").await[0], state);
    }
}

#[tokio::test]
async fn racing_sessions_lose_no_definition() {
    let lake = lake_with(SOURCE).await;
    let tasks = (0..6).map(|number| {
        let (lake, script) =
            (lake.clone(), format!("INSERT INTO web.t{number} SELECT * FROM events"));
        tokio::spawn(async move { Session::new(lake).run(&script).await.unwrap() })
    });
    futures::future::try_join_all(tasks).await.unwrap();
    assert_eq!(sql(&lake, "SHOW PIPELINES").await.len(), 6);
}

#[tokio::test]
async fn a_script_that_drops_a_table_survives_a_lost_race() {
    let lake = events_lake().await;
    let mut session = Session::new(lake.clone());
    let mut script = session.start("DROP PIPELINE p; DROP TABLE web.events").await.unwrap();
    sql(&lake, "CREATE VIEW v AS SELECT 1 AS n").await;
    while script.next().await.unwrap().is_some() {}
    assert_eq!(sql(&lake, "SHOW PIPELINES; SHOW TABLES").await, ["default,v,view"]);
}

#[tokio::test]
async fn a_read_only_session_runs_queries_alone() {
    let lake = events_lake().await;
    let read = |sql| lines(Session::new(lake.clone()).read_only(), sql);
    assert_eq!(read("USE web; SELECT count(*) FROM events").await.unwrap()[1], "0");
    assert_has(&read("SELECT 1; STOP PIPELINE p").await.unwrap_err().to_string(), "may only read");
}

#[tokio::test]
async fn a_restricted_session_uses_a_connection_and_names_no_secret_or_file() {
    let connection = "CREATE CONNECTION k WITH (bootstrap_servers = '127.0.0.1:9', username = 'u', password = '${env:KAFKA_PASSWORD}');";
    let lake = lake_with(connection).await;
    let remote = async |sql: &str| lines(Session::new(lake.clone()).restricted(), sql).await;
    for refused in [
        connection.replace(" k ", " other "),
        connection.replace("CREATE", "CREATE OR REPLACE").replace(":9", ":10"),
        SOURCE.replace("'json'", "'avro', schema_file = 'events.avsc'"),
        "CREATE CATALOG c WITH (type = 'sql', uri = 'sqlite:other.db')".into(),
    ] {
        assert_has(&remote(&refused).await.unwrap_err().to_string(), "over HTTP");
    }
    let source = SOURCE.replace("bootstrap_servers = '127.0.0.1:9'", "connection = 'k'");
    assert_eq!(remote(&(source + PIPELINE)).await.unwrap().len(), 2);
}

#[tokio::test]
async fn statements_that_other_databases_have_say_what_to_do_here() {
    let lake =
        lake_with(&format!("{KEYED} CREATE MATERIALIZED VIEW shop.one AS SELECT 1 AS n")).await;
    for (statement, advice) in [
        ("UPDATE shop.orders SET id = 1", "only through pipelines"),
        ("ALTER TABLE shop.orders ADD COLUMN a INT", "CREATE OR REPLACE"),
        ("DROP VIEW shop.one", "DROP MATERIALIZED VIEW"),
        ("SHOW TABLES IN shpo", "Did you mean 'shop'?"),
        ("DESCRIBE SOURCE cdd", "Did you mean 'cdc'?"),
    ] {
        assert_has(&refusal(&lake, statement).await, advice);
    }
}

#[tokio::test]
async fn a_reset_that_may_append_records_again_warns() {
    let lake = lake_with(&[SOURCE, PIPELINE, KEYED].concat()).await;
    let reset = async |pipeline, to| {
        sql(&lake, &format!("ALTER PIPELINE {pipeline} RESET SOURCE TO {to}")).await
    };
    assert_has(&reset("p", "EARLIEST").await[1], "lands again in web.events");
    assert_eq!(reset("p", "LATEST").await.len(), 1);
    assert_eq!(reset("orders_in", "EARLIEST").await.len(), 1);
}

#[tokio::test]
async fn a_table_of_a_topic_pattern_is_dropped_only_once_the_pattern_lets_go_of_it() {
    for format in ["json", "debezium_json"] {
        let source = format!(
            "CREATE TABLE db (id BIGINT, PRIMARY KEY (id)) WITH (connector = 'kafka',
               bootstrap_servers = '127.0.0.1:9', topic_pattern = 'db[.].*', format = '{format}');"
        );
        let others = r#"CREATE STREAMING PIPELINE p AS INSERT INTO n."{table}" SELECT * FROM db;
                        CREATE TABLE n.other (id BIGINT)"#;
        let lake = lake_with(&[&source, others].concat()).await;
        let value = Some(r#"{"id":1,"op":"c","after":{"id":1}}"#.into());
        let records = vec![Record { value, ..Record::default() }];
        let run = RecordRun { topic: "db.users".into(), partition: 0, records };
        ingestor(&lake, "p").await.push(vec![run]).await.unwrap();

        assert_has(&refusal(&lake, "DROP TABLE n.users").await, "still used by pipeline p");
        sql(&lake, "DROP TABLE n.other").await;
        apply(&lake, &source.replace("db[.].*", "db[.]orders")).await;
        sql(&lake, "DROP TABLE n.users").await;
    }
}

#[tokio::test]
async fn a_query_that_ends_early_is_blamed_where_it_does() {
    let lake = empty_lake();
    for (ending, column) in [("WHERE a IN (1, (2)", 12), ("WHERE", 1), ("ORDER BY", 7)] {
        let error = refusal(&lake, &format!("SELECT a\nFROM (SELECT 1 AS a)\n{ending}")).await;
        assert_has(&error, &format!("line 3, column {column}:"));
    }
}

//! Functions, assertions, tables from files and queries, and new names.

use super::*;

const TWO: [&str; 2] = [r#"{"id":1,"name":"a"}"#, r#"{"id":2,"name":"+49 30"}"#];

async fn two_events() -> Lake {
    let lake = events_lake().await;
    deliver(&lake, "p", &TWO).await;
    lake
}

async fn refreshed(lake: &Lake, view: &str) -> Vec<String> {
    sql(lake, &format!("REFRESH MATERIALIZED VIEW {view}")).await;
    sql(lake, &format!("SELECT * FROM {view} ORDER BY 1")).await
}

#[tokio::test]
async fn a_view_follows_its_function_which_cannot_be_dropped_under_it() {
    let lake = two_events().await;
    let view = "CREATE MATERIALIZED VIEW web.v AS SELECT scaled(id + 1) AS n FROM web.events";
    apply(&lake, &format!("CREATE FUNCTION scaled(x) AS x * 2; {view}")).await;
    assert_eq!(refreshed(&lake, "web.v").await, ["4", "6"]);
    apply(&lake, "CREATE FUNCTION scaled(x) AS x * 10").await;
    assert_eq!(refreshed(&lake, "web.v").await, ["20", "30"]);
    assert_has(&refusal(&lake, "DROP FUNCTION scaled").await, "web.v");
    assert!(sql(&lake, "SHOW FUNCTIONS").await.iter().any(|it| it.starts_with("scaled")));
}

#[tokio::test]
async fn an_assertion_holds_a_view_back_until_it_passes() {
    let lake = events_lake().await;
    let script = "CREATE MATERIALIZED VIEW web.total AS SELECT sum(id) AS n FROM web.events;
        CREATE ASSERTION web.small WITH (on_failure = 'hold') AS SELECT * FROM web.events WHERE id > 1";
    apply(&lake, script).await;
    deliver(&lake, "p", &TWO[..1]).await;
    assert_eq!(refreshed(&lake, "web.total").await, ["1"]);
    deliver(&lake, "p", &TWO).await;
    assert_has(&refusal(&lake, "REFRESH MATERIALIZED VIEW web.total").await, "fails for 1 row");
    assert_eq!(sql(&lake, "SELECT * FROM web.total; SELECT id FROM web.small").await, ["1", "2"]);
    apply(&lake, &script.replace("id > 1", "id > 2")).await;
    assert_eq!(refreshed(&lake, "web.total").await, ["3"]);
}

#[tokio::test]
async fn a_lookup_table_is_loaded_again_when_its_file_changes() {
    let (lake, folder) = (two_events().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("labels.csv");
    let script = format!(
        "CREATE TABLE web.labels (id BIGINT, label TEXT) FROM '{}';
         CREATE MATERIALIZED VIEW web.v AS SELECT label FROM web.events JOIN web.labels USING (id)",
        path.display()
    );
    std::fs::write(&path, "id,label\n1,one\n2,two\n").unwrap();
    apply(&lake, &script).await;
    assert_eq!(refreshed(&lake, "web.v").await, ["one", "two"]);
    assert_has(&apply(&lake, &script).await[0], "unchanged");
    std::fs::write(&path, "\u{feff}id,label\r\n2,zwei\r\n").unwrap();
    assert_has(&apply(&lake, &script).await[0], "updated");
    assert_eq!(refreshed(&lake, "web.v").await, ["zwei"]);
    for broken in ["id,label\nthree,3\n", "id,lable\n3,three\n", ""] {
        std::fs::write(&path, broken).unwrap();
        assert!(lines(Session::new(lake.clone()).applying(), &script).await.is_err(), "{broken}");
    }
    assert_eq!(sql(&lake, "SELECT * FROM web.labels").await, ["2,zwei"]);
}

#[tokio::test]
async fn a_table_from_a_query_is_filled_once() {
    let (lake, script) =
        (events_lake().await, "CREATE TABLE web.first AS SELECT id FROM web.events");
    deliver(&lake, "p", &TWO[..1]).await;
    apply(&lake, script).await;
    deliver(&lake, "p", &TWO).await;
    assert_has(&apply(&lake, script).await[0], "unchanged");
    assert_eq!(sql(&lake, "SELECT * FROM web.first").await, ["1"]);
    let taken = "CREATE TABLE web.events AS SELECT 1 AS id";
    assert!(lines(Session::new(lake.clone()).applying(), taken).await.is_err());
    assert_eq!(sql(&lake, "SELECT count(*) FROM web.events").await, ["2"]);
}

#[tokio::test]
async fn a_table_is_filled_after_those_that_it_reads() {
    let lake =
        lake_with("CREATE TABLE b AS SELECT n + 1 AS n FROM a; CREATE TABLE a AS SELECT 1 AS n")
            .await;
    assert_eq!(sql(&lake, "SELECT n FROM b").await, ["2"]);
}

#[tokio::test]
async fn files_are_written_and_read_for_local_clients_only() {
    let (lake, folder) = (two_events().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("names.csv");
    let copy = format!("COPY (SELECT name FROM web.events ORDER BY id) TO '{}'", path.display());
    for (options, text) in
        [("", "name\na\n'+49 30\n"), ("WITH (format = 'raw-csv')", "name\na\n+49 30\n")]
    {
        sql(&lake, &format!("{copy} {options}")).await;
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
    for remote in [copy, format!("CREATE TABLE web.names FROM '{}'", path.display())] {
        let refusal = lines(Session::new(lake.clone()).restricted(), &remote).await.unwrap_err();
        assert_eq!(refusal.error.kind(), frazil_base::ErrorKind::Denied, "{refusal}");
    }
}

#[tokio::test]
async fn a_renamed_pipeline_and_table_go_on_from_their_position() {
    let lake = events_lake().await;
    sql(&lake, "CREATE MATERIALIZED VIEW web.v AS SELECT count(*) AS n FROM web.events").await;
    deliver(&lake, "p", &TWO[..1]).await;
    refreshed(&lake, "web.v").await;
    sql(&lake, "ALTER MATERIALIZED VIEW web.v RENAME TO w; ALTER PIPELINE p RENAME TO q").await;
    deliver(&lake, "q", &TWO).await;
    assert_eq!(refreshed(&lake, "web.w").await, ["2"]);

    sql(&lake, "DROP MATERIALIZED VIEW web.w; STOP PIPELINE q").await;
    sql(&lake, "ALTER TABLE web.events RENAME TO clicks; START PIPELINE q").await;
    deliver(&lake, "q", &[TWO[0], TWO[1], r#"{"id":3}"#]).await;
    assert_eq!(sql(&lake, "SELECT id FROM web.clicks ORDER BY id").await, ["1", "2", "3"]);
    assert_has(&refusal(&lake, "SELECT * FROM web.events").await, "web.events");
}

#[tokio::test]
async fn a_cascade_takes_the_readers_and_their_hidden_helpers() {
    let lake = two_events().await;
    let views = "CREATE VIEW web.a AS SELECT * FROM web.events; CREATE VIEW web.other AS SELECT * FROM web.events;
        CREATE MATERIALIZED VIEW web.b AS SELECT avg(id) AS mean FROM web.a";
    sql(&lake, views).await;
    refreshed(&lake, "web.b").await;
    let tables = async |space: &str| lake.catalog().list_tables(space).await.unwrap().len();
    assert_eq!((tables("web").await, tables("web__frazil").await), (2, 1));
    assert_has(&refusal(&lake, "DROP VIEW web.a").await, "CASCADE");
    sql(&lake, "DROP VIEW web.a CASCADE").await;
    assert_eq!((tables("web").await, tables("web__frazil").await), (1, 0));
    assert_eq!(sql(&lake, "SELECT count(*) FROM web.other").await, ["2"]);
}

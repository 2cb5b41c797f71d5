//! DELETE and ERASE. Rewinds and rebuilds need a broker: see the simulation and `tests/interop`.

use super::*;

const PEOPLE: [&str; 4] = [
    r#"{"id":1,"name":"ann@x.org"}"#,
    r#"{"id":2,"name":"joann@x.org"}"#,
    r#"{"id":"three","name":"ann@x.org"}"#,
    r#"{"id":"four","name":"joann@x.org"}"#,
];

#[tokio::test]
async fn a_delete_removes_the_rows_that_pass_and_a_view_follows() {
    let lake = events_lake().await;
    deliver(&lake, "p", &[r#"{"id":1,"name":"a"}"#, r#"{"id":2}"#, r#"{"id":3,"name":"b"}"#]).await;
    sql(
        &lake,
        "CREATE MATERIALIZED VIEW web.n AS SELECT sum(id) AS n FROM web.events; REFRESH web.n",
    )
    .await;
    let delete = "DELETE FROM web.events WHERE upper(name) <> 'B'";
    assert_eq!(sql(&lake, &format!("EXPLAIN {delete}")).await, ["web.events: would delete 1 row"]);
    assert_eq!(
        lines(Session::new(lake.clone()).dry_run(), delete).await.unwrap(),
        ["web.events: would delete 1 row"]
    );
    assert_eq!(sql(&lake, delete).await, ["web.events: deleted 1 row"]);
    assert_eq!(sql(&lake, "SELECT id FROM web.events ORDER BY id").await, ["2", "3"]);
    assert_eq!(sql(&lake, "REFRESH web.n; SELECT n FROM web.n").await[1], "5");
    assert_eq!(sql(&lake, "DELETE FROM web.events").await, ["web.events: deleted 2 rows"]);
}

#[tokio::test]
async fn a_later_change_brings_back_a_deleted_key() {
    let lake = lake_with(KEYED).await;
    let changes =
        [1, 2, 1].map(|id| format!(r#"{{"op":"u","after":{{"id":{id},"status":"s{id}"}}}}"#));
    let changes = changes.each_ref().map(String::as_str);
    deliver(&lake, "orders_in", &changes[..2]).await;
    sql(&lake, "DELETE FROM shop.orders WHERE status = 's1'").await;
    assert_eq!(sql(&lake, "SELECT id FROM shop.orders").await, ["2"]);
    deliver(&lake, "orders_in", &changes).await;
    assert_eq!(sql(&lake, "SELECT id FROM shop.orders_live ORDER BY id").await, ["1", "2"]);
}

#[tokio::test]
async fn statements_that_cannot_change_rows_say_why() {
    let lake = lake_with(&[SOURCE, PIPELINE, KEYED].concat()).await;
    sql(&lake, "CREATE MATERIALIZED VIEW web.v AS SELECT id FROM web.events").await;
    for (statement, why) in [
        ("DELETE FROM web.v", "Name a table that it reads"),
        ("DELETE FROM shop.orders_changelog", "part of a keyed table"),
        ("DELETE FROM web.events WHERE nmae = 'a'", "nmae"),
        ("DELETE FROM web.events WHERE id IN (SELECT id FROM shop.orders)", "no other table"),
        ("ERASE FROM web.events", "expected WHERE"),
        ("ALTER TABLE web.events PRUNE BEFORE TIMESTAMP '2026-01-01'", "no keyed table"),
        ("ALTER PIPELINE q REBUILD", "no pipeline named 'q'"),
        ("ALTER PIPELINE p REWIND TO TIMESTAMP 'noon'", "is not a time"),
        ("EXPLAIN ALTER TABLE web.events DROP COLUMN name", "EXPLAIN is for"),
    ] {
        assert_has(&refusal(&lake, statement).await, why);
    }
    for session in [Session::new(lake.clone()).applying(), Session::new(lake.clone()).read_only()] {
        assert!(lines(session, "DELETE FROM web.events").await.is_err());
    }
}

#[tokio::test]
async fn an_erasure_takes_only_the_dead_letters_that_name_the_value() {
    let lake = events_lake().await;
    deliver(&lake, "p", &PEOPLE).await;
    let rows = "FROM web.events WHERE name = 'ann@x.org'";
    assert_has(&refusal(&lake, &format!("CHECK ERASE {rows}")).await, "web.events: 1 dead letter");
    assert_has(&sql(&lake, &format!("ERASE NOW {rows}")).await[0], "erased 1 row, 1 dead letter");
    assert_eq!(sql(&lake, &format!("CHECK ERASE {rows}")).await, ["Nothing is left."]);

    let mended = PIPELINE.replace('*', "TRY_CAST(id AS BIGINT) AS id, name");
    apply(&lake, &[SOURCE.replace("BIGINT", "TEXT"), mended].concat()).await;
    assert_eq!(ingestor(&lake, "p").await.replay().await.unwrap().rows, 1);
    assert_eq!(sql(&lake, "SELECT name FROM web.events").await, ["joann@x.org"; 2]);
}

#[tokio::test]
async fn a_short_value_counts_in_a_dead_letter_only_after_its_name() {
    let lake = events_lake().await;
    deliver(&lake, "p", &[r#"{"id": 7, "name":"#, r#"{"id":70,"name":"#, r#"{"paid":7,"name":"#])
        .await;
    assert_has(
        &sql(&lake, "EXPLAIN ERASE FROM web.events WHERE id = 7").await[0],
        "0 rows, 1 dead letter",
    );
    assert_has(
        &sql(&lake, "EXPLAIN ERASE FROM web.events WHERE id > 7").await[0],
        "3 dead letters could not be judged",
    );
}

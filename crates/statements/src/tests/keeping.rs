//! The options that say what a keyed table keeps, and how a table is laid out.

use frazil_lake::catalog::TableName;

use super::*;

const READINGS: &str = "CREATE TABLE readings (id BIGINT, at BIGINT, v TEXT) WITH (connector = 'kafka', \
    bootstrap_servers = '127.0.0.1:9', topic = 'readings', format = 'json');\n";
const ARRIVALS: [&str; 5] = [
    r#"{"id":1,"at":20,"v":"a"}"#,
    r#"{"id":1,"at":30,"v":"b"}"#,
    r#"{"id":1,"at":10,"v":"c"}"#,
    r#"{"id":1,"at":30,"v":"d"}"#,
    r#"{"id":1,"v":"e"}"#,
];

fn upserting(options: &str) -> String {
    format!(
        "{READINGS} CREATE TABLE n.t (id BIGINT, at BIGINT, v TEXT, PRIMARY KEY (id))
         WITH ('write.upsert.enabled' = 'true' {options}); INSERT INTO n.t SELECT * FROM readings"
    )
}

fn numbered(order: &str, filter: &str) -> String {
    format!(
        "{READINGS} INSERT INTO n.t SELECT id, at, v FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY {order}) AS n FROM readings) WHERE {filter}"
    )
}

async fn compact(lake: &Lake, table: &str) {
    let (namespace, name) = table.split_once('.').unwrap();
    frazil_compact::compact(lake, &TableName::new(namespace, name), &Default::default())
        .await
        .unwrap();
}

#[tokio::test]
async fn the_same_row_wins_wherever_merges_fall() {
    let qualified = "INSERT INTO n.t SELECT * FROM readings QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY at DESC) = 1";
    for (script, winner) in [
        (upserting(""), "e"),
        (upserting(", 'upsert.order_by' = 'at'"), "d"),
        (upserting(", 'upsert.keep' = 'first'"), "a"),
        (upserting(", 'upsert.keep' = 'first', 'upsert.order_by' = 'at'"), "c"),
        (numbered("at DESC", "n = 1"), "d"),
        (numbered("PROCTIME()", "n <= 1"), "a"),
        ([READINGS, qualified].concat(), "d"),
    ] {
        for merged_at in [2, 4] {
            let lake = lake_with(&script).await;
            deliver(&lake, "t", &ARRIVALS[..merged_at]).await;
            compact(&lake, "n.t").await;
            deliver(&lake, "t", &ARRIVALS).await;
            assert_eq!(sql(&lake, "SELECT v FROM n.t_live").await, [winner], "{script}");
            compact(&lake, "n.t").await;
            assert_eq!(sql(&lake, "SELECT v FROM n.t").await, [winner], "{script}");
        }
    }
}

#[tokio::test]
async fn options_that_would_have_no_effect_or_change_stored_rows_are_refused() {
    let lake = lake_with(&upserting("")).await;
    deliver(&lake, "t", &ARRIVALS).await;
    let appending = |options| {
        format!(
            "{READINGS} CREATE TABLE n.a WITH ({options}); INSERT INTO n.a SELECT * FROM readings"
        )
    };
    for (script, why) in [
        (upserting(", 'upsert.order_by' = 'at'"), "--rebuild"),
        (upserting(", 'upsert.order_by' = 'v'"), "CAST it"),
        (upserting(", 'upsert.order_by' = 'ta'"), "no column 'ta'"),
        (upserting(", 'history.retention' = '1 day'"), "needs history = 'true'"),
        (
            upserting(
                ", 'write.merge.mode' = 'copy-on-write', 'write.delete.mode' = 'merge-on-read'",
            ),
            "one mode",
        ),
        (appending("history = 'true'"), "for keyed tables"),
        (appending("'upsert.keep' = 'first'"), "'write.upsert.enabled'"),
        (numbered("at DESC", "n = 2"), "only keeps one row a key"),
        (numbered("at DESC", "v = 'a' AND n = 1"), "only keeps one row a key"),
        (numbered("at DESC, v", "n = 1"), "only keeps one row a key"),
    ] {
        let error = lines(Session::new(lake.clone()).applying(), &script).await.expect_err(&script);
        assert_has(&error.to_string(), why);
    }
}

#[tokio::test]
async fn a_deleted_row_stays_with_its_values_and_its_history_goes_with_the_table() {
    let sink = "CREATE TABLE shop.orders WITH (deletes = 'soft', history = 'true');";
    let lake = lake_with(&[sink, KEYED].concat()).await;
    let at = |ms: i64, rest: &str| {
        format!(r#"{{{rest},"source":{{"connector":"postgresql","lsn":{ms},"ts_ms":{ms}}}}}"#)
    };
    let changes = [
        at(1000, r#""op":"c","after":{"id":1,"status":"new"}"#),
        at(2000, r#""op":"u","after":{"id":1,"status":"paid"}"#),
        at(3000, r#""op":"d","before":{"id":1}"#),
        at(4000, r#""op":"c","after":{"id":1,"status":"again"}"#),
    ];
    let changes = changes.each_ref().map(String::as_str);
    let rows = |table| format!("SELECT status, extract(second FROM _deleted_at) FROM shop.{table}");
    deliver(&lake, "orders_in", &changes[..3]).await;
    assert_eq!(sql(&lake, &rows("orders_live")).await, ["paid,3"]);
    compact(&lake, "shop.orders").await;
    assert_eq!(sql(&lake, &rows("orders")).await, ["paid,3"]);
    deliver(&lake, "orders_in", &changes).await;
    compact(&lake, "shop.orders").await;
    assert_eq!(sql(&lake, &rows("orders")).await, ["again,"]);

    let history = "SELECT status, extract(second FROM _valid_from), extract(second FROM _valid_to)
                   FROM shop.orders_history ORDER BY 2";
    assert_eq!(sql(&lake, history).await, ["new,1,2", "paid,2,3", "again,4,"]);
    assert_has(&refusal(&lake, "DROP TABLE shop.orders_history").await, "off its sink");
    sql(&lake, "DROP PIPELINE orders_in; DROP TABLE shop.orders").await;
    assert_has(&refusal(&lake, history).await, "orders_history");
    sql(&lake, "UNDROP TABLE shop.orders").await;
    assert_eq!(sql(&lake, history).await.len(), 3);
}

#[tokio::test]
async fn a_history_loses_the_versions_that_ended_before_its_retention() {
    let sink = "CREATE TABLE shop.orders WITH (history = 'true', 'history.retention' = '1 day');";
    let lake = lake_with(&[sink, KEYED].concat()).await;
    let change = |ms: i64| {
        format!(
            r#"{{"op":"u","after":{{"id":1,"status":"s{ms}"}},"source":{{"connector":"postgresql","lsn":{ms},"ts_ms":{ms}}}}}"#
        )
    };
    deliver(&lake, "orders_in", &[&change(1), &change(2), &change(lake.env().now_ms())]).await;
    compact(&lake, "shop.orders").await;
    let ended = "SELECT status FROM shop.orders_history WHERE _valid_to IS NOT NULL";
    assert_eq!(sql(&lake, ended).await, ["s2"]);
}

#[tokio::test]
async fn compaction_moves_old_files_into_a_new_partitioning_and_order() {
    let lake = events_lake().await;
    deliver(
        &lake,
        "p",
        &[r#"{"id":1,"name":"a"}"#, r#"{"id":2,"name":"b"}"#, r#"{"id":3,"name":"a"}"#],
    )
    .await;
    for (layout, files, order) in [
        ("PARTITIONED BY (name) WITH (sort_order = 'id DESC')", 2, 1),
        ("WITH (retention = '9 days')", 1, 0),
    ] {
        apply(&lake, &format!("{SOURCE} CREATE TABLE web.events {layout}; {PIPELINE}")).await;
        let force = frazil_compact::Options { force: true, ..Default::default() };
        let name = TableName::new("web", "events");
        // The first run moves each old partition by itself, and the second packs them.
        for _ in 0..2 {
            frazil_compact::compact(&lake, &name, &force).await.unwrap();
        }
        let table = lake.existing_table(&name).await.unwrap();
        let (stored, metadata) = (table.files().await.unwrap(), table.metadata());
        assert_eq!((stored.len(), metadata.default_sort_order().fields.len()), (files, order));
        assert!(stored.iter().all(|file| file.spec_id() == metadata.default_partition_spec_id()));
        assert_eq!(sql(&lake, "SELECT sum(id) FROM web.events WHERE name = 'a'").await, ["4"]);
    }
}

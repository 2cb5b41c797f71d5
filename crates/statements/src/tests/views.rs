use super::*;
use crate::publish::portable_query;
use crate::view_inputs::all_views;

const COUNTS: &str = "CREATE MATERIALIZED VIEW web.counts AS SELECT name, count(*) AS n FROM web.events GROUP BY name;";

#[tokio::test]
async fn a_materialized_view_is_created_refreshed_described_and_dropped() {
    let lake = events_lake().await;
    deliver(&lake, "p", &[r#"{"name":"a"}"#, r#"{"name":"a"}"#]).await;
    let script = format!("{COUNTS} REFRESH MATERIALIZED VIEW counts; SELECT * FROM web.counts");
    assert_eq!(sql(&lake, &script).await.last().unwrap(), "a,2");
    assert_has(&sql(&lake, "DESCRIBE MATERIALIZED VIEW web.counts").await[0], "incremental");
    assert_has(&refusal(&lake, "DROP TABLE web.counts").await, "DROP MATERIALIZED VIEW");
    sql(&lake, "DROP MATERIALIZED VIEW web.counts").await;
    assert_eq!(lake.catalog().list_tables("web").await.unwrap().len(), 1);
}

#[tokio::test]
async fn what_a_view_reads_cannot_be_dropped() {
    let lake = events_lake().await;
    sql(&lake, &format!("{COUNTS} CREATE VIEW web.top AS SELECT max(n) FROM web.counts")).await;
    assert_has(&refusal(&lake, "DROP MATERIALIZED VIEW web.counts").await, "the view web.top");
    assert_has(
        &refusal(&lake, "DROP PIPELINE p; DROP TABLE web.events").await,
        "the view web.counts",
    );
}

#[tokio::test]
async fn views_cannot_read_each_other_in_a_circle() {
    let lake = lake_with("CREATE VIEW a AS SELECT 1 AS x; CREATE VIEW b AS SELECT * FROM a").await;
    assert_has(
        &refusal(&lake, "CREATE OR REPLACE VIEW a AS SELECT * FROM b").await,
        "would read itself",
    );
}

#[tokio::test]
async fn a_view_waits_for_a_table_whose_columns_come_from_records() {
    let lake = empty_lake();
    let report =
        apply(&lake, &[&SOURCE.replace("(id BIGINT, name TEXT)", ""), PIPELINE, COUNTS].concat())
            .await;
    assert_has(report.last().unwrap(), "is not checked yet");
    deliver(&lake, "p", &[r#"{"name":"a"}"#]).await;
    assert_eq!(sql(&lake, "REFRESH web.counts; SELECT * FROM web.counts").await[1], "a,1");
}

#[tokio::test]
async fn a_published_query_names_no_catalog_and_has_no_back_quotes() {
    let lake = events_lake().await;
    sql(&lake, "USE web; CREATE VIEW v AS SELECT a.`name`, 'it''s `x`' AS t FROM events a JOIN iceberg.web.events b ON true").await;
    let all = definitions(&lake).await;
    assert_eq!(
        portable_query(&all, all_views(&all).next().unwrap()).unwrap(),
        r#"SELECT a."name", 'it''s `x`' AS t FROM "web"."events" a JOIN "web"."events" b ON true"#
    );
}

#[tokio::test]
async fn a_live_view_is_shown_for_each_engine() {
    let shown = sql(&lake_with(KEYED).await, "SHOW CREATE VIEW shop.orders_live").await.join("\n");
    for dialect in ["trino", "spark", "duckdb"] {
        assert_has(&shown, &format!("{dialect},\"CREATE OR REPLACE VIEW"));
    }
}

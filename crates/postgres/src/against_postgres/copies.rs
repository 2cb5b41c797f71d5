//! Where the copy meets the stream.

use super::site::{LARGE, Site, public};
use crate::Reached;

const FILLED: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); \
                      INSERT INTO t SELECT i, 0 FROM generate_series(1, 1000) i";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_goes_on_where_it_stopped_whatever_orders_its_key() {
    let tables = [
        "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b)); \
         INSERT INTO t SELECT i / 250, -i FROM generate_series(1, 1000) i",
        "CREATE TABLE t (id text COLLATE \"en-x-icu\" PRIMARY KEY); \
         INSERT INTO t SELECT (ARRAY['a', 'B', 'é', '''\\'])[i % 4 + 1] || i FROM generate_series(1, 1000) i",
        "CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY); \
         INSERT INTO t SELECT (ARRAY['a', 'B'])[i % 2 + 1] || i FROM generate_series(1, 1000) i",
    ];
    for table in tables {
        let mut site = Site::new(table).await;
        for rows in [100, 400, 700] {
            let mut run = site.open().await.unwrap();
            run.poll_until_copied(rows).await;
            site.commit(&mut run).await;
            run.poll().await;
        }
        site.run().await;
        assert_eq!(site.rows("t").len(), 1000);
        assert_eq!(site.lake[&public("t")].ops, "R".repeat(1000));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_moves_behind_the_copy_keeps_its_large_value() {
    let mut site =
        Site::new(&format!("{FILLED}; UPDATE t SET body = {LARGE} WHERE id > 990")).await;
    let mut run = site.open().await.unwrap();
    run.poll_until_copied(100).await;
    site.commit(&mut run).await;
    drop(run);
    site.after("UPDATE t SET id = -1 WHERE id = 999; UPDATE t SET n = 1 WHERE id = 998").await;
    assert_eq!(site.column("t", "body")[0].len(), 6400);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_that_a_chunk_has_seen_keeps_its_large_value() {
    let mut site =
        Site::new(&format!("{FILLED}; UPDATE t SET body = {LARGE} WHERE id > 990")).await;
    let mut run = site.open().await.unwrap();
    run.poll_until_copied(100).await;
    site.sql("UPDATE t SET id = 2000 WHERE id = 999; INSERT INTO t VALUES (999, 1, 'another')")
        .await;
    site.finish(run).await;
    site.assert_equal().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_waits_for_a_transaction_that_wrote_before_the_table_was_published() {
    let mut site = Site::new("CREATE TABLE other (id int PRIMARY KEY)").await;
    site.run().await;
    site.sql(FILLED).await;
    let mut early = site.session().await;
    early.query("BEGIN; UPDATE t SET n = 7 WHERE id = 1").await.unwrap();
    let mut run = site.open().await.unwrap();
    for _ in 0..12 {
        run.poll().await;
    }
    assert_eq!(run.ops(), "");
    early.query("COMMIT").await.unwrap();
    site.finish(run).await;
    assert_eq!(site.column("t", "n")[0], "7");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_chunk_waits_for_a_commit_that_was_streamed_before_it_is_visible() {
    let mut site = Site::new(FILLED).await;
    site.settings.copiers = 1;
    let mut run = site.open().await.unwrap();
    run.poll_until_copied(100).await;
    site.commit(&mut run).await;
    drop(run);
    // The first change has the table described, so the second is taken without a look at the catalog.
    site.sql("UPDATE t SET n = 1 WHERE id = 1").await;
    let mut waiting = site.session().await;
    waiting.query("SET synchronous_commit = on").await.unwrap();
    waiting.begin("UPDATE t SET n = 7 WHERE id = 900").await.unwrap();
    let waiters =
        "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = current_database()";
    while site.value(&format!("SELECT count(*) {waiters}")).await == "0" {}
    let mut run = site.open().await.unwrap();
    while !run.ops().ends_with("UU") {
        run.poll().await;
    }
    for _ in 0..12 {
        run.poll().await;
    }
    assert!(run.ops().ends_with("UU"));
    site.sql(&format!("SELECT pg_cancel_backend(pid) {waiters}")).await;
    site.finish(run).await;
    site.assert_equal().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_is_altered_during_its_copy_ends_right() {
    for ddl in [
        "ALTER TABLE t ALTER n TYPE int USING id * 2",
        "ALTER TABLE t RENAME id TO x; ALTER TABLE t RENAME n TO id",
        "TRUNCATE t; INSERT INTO t VALUES (500)",
        "ALTER TABLE t DROP body, ADD more int DEFAULT 3",
    ] {
        let mut site = Site::new(FILLED).await;
        let mut run = site.open().await.unwrap();
        run.poll_until_copied(100).await;
        site.sql(ddl).await;
        site.finish(run).await;
        site.assert_equal().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn chunks_shrink_where_rows_are_huge() {
    let mut site = Site::new(
        "CREATE TABLE t AS SELECT id, repeat('x', 1000000) AS body FROM generate_series(1, 50) id; \
                   ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    .await;
    let mut run = site.open().await.unwrap();
    run.poll_until_copied(1).await;
    assert!(run.ops().len() < 20, "{}", run.ops());
    site.finish(run).await;
    assert_eq!(site.rows("t").len(), 50);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_are_read_again_mend_the_lake() {
    let mut site = Site::new(FILLED).await;
    site.run().await;
    let rows = &mut site.lake.get_mut(&public("t")).unwrap().rows;
    let (lost, stray) = (vec!["5".to_owned()], vec!["5000".to_owned()]);
    let row = rows.remove(&lost).unwrap();
    rows.insert(stray.clone(), row);
    let mut run = site.open().await.unwrap();
    run.capture.read_again(&public("t"), Some(&[lost, stray]));
    while run.poll().await != Reached::End {}
    assert_eq!(&run.ops()[1000..], "DR");
    site.finish(run).await;
    site.assert_equal().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_was_rolled_back_in_the_lake_is_copied_again() {
    let mut site = Site::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    site.run().await;
    let earlier = site.lake.clone();
    site.after("UPDATE t SET id = 2").await;
    site.lake = earlier;
    assert_eq!(site.after("").await, "TR");
}

use std::time::Duration;

use super::site::{LARGE, Site, public};
use crate::Reached;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text)";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_kind_of_change_arrives_once() {
    let mut site = Site::new(TABLE).await;
    assert_eq!(site.after("INSERT INTO t VALUES (1, 1, 'a')").await, "R");
    assert_eq!(
        site.after("INSERT INTO t VALUES (2, 2, E'b\\t\\\\'); UPDATE t SET n = 9").await,
        "CUU"
    );
    assert_eq!(site.column("t", "body"), ["a", "b\t\\"]);
    assert_eq!(
        site.after("UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 1").await,
        "DCD"
    );
    assert_eq!(site.after("TRUNCATE t; INSERT INTO t VALUES (4)").await, "TC");
    assert_eq!(site.after("BEGIN; DELETE FROM t; ROLLBACK").await, "");
    assert_eq!(site.column("t", "id"), ["4"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn transactions_follow_their_commits_and_lose_their_rolled_back_savepoints() {
    let mut site = Site::new(TABLE).await;
    site.run().await;
    let mut early = site.session().await;
    let begun = "BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; \
                 INSERT INTO t SELECT generate_series(10, 9000); ROLLBACK TO s";
    early.query(begun).await.unwrap();
    assert_eq!(site.after("INSERT INTO t VALUES (2)").await, "C");
    early.query("UPDATE t SET n = 5; COMMIT").await.unwrap();
    assert_eq!(site.after("").await, "CUU");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_transaction_is_resumed_among_rows_that_share_a_place() {
    let mut site = Site::new(TABLE).await;
    site.run().await;
    let file = format!("/tmp/{}.tsv", site.settings.address.database);
    site.sql(&format!(
        "COPY (SELECT i, 1, repeat('x', 1500) FROM generate_series(1, 12000) i) TO '{file}'; \
         COPY t FROM '{file}'"
    ))
    .await;
    std::fs::remove_file(file).unwrap();
    let mut cuts = 0;
    loop {
        let mut run = site.open().await.unwrap();
        let taken = run.ops().len();
        let mut reached = Reached::Middle;
        while run.ops().len() == taken {
            reached = run.poll().await;
        }
        site.commit(&mut run).await;
        if reached != Reached::Middle {
            break;
        }
        cuts += 1;
    }
    site.run().await;
    assert!(cuts >= 2, "{cuts}");
    assert_eq!(site.lake[&public("t")].ops, "C".repeat(12_000));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_that_was_not_confirmed_is_not_taken_again() {
    let mut site = Site::new(TABLE).await;
    site.run().await;
    site.sql("INSERT INTO t VALUES (1)").await;
    let mut run = site.open().await.unwrap();
    while run.poll().await != Reached::End {}
    run.mark().await;
    site.lake = run.pending;
    drop(run.capture);
    assert_eq!(site.after("INSERT INTO t VALUES (2)").await, "C");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unchanged_values_survive_updates_and_key_changes() {
    for identity in ["DEFAULT", "FULL"] {
        let mut site =
            Site::new(&format!("{TABLE}; ALTER TABLE t REPLICA IDENTITY {identity}")).await;
        site.after(&format!("INSERT INTO t VALUES (1, 1, {LARGE})")).await;
        assert_eq!(site.after("UPDATE t SET n = 2; UPDATE t SET id = 2").await, "UDC");
        assert_eq!(site.column("t", "body")[0].len(), 6400);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_that_is_stored_out_of_line_is_found() {
    let mut site = Site::new(
        "CREATE TABLE t (id text, n int, extra int, PRIMARY KEY (id) INCLUDE (extra)); \
         ALTER TABLE t ALTER id SET STORAGE EXTERNAL",
    )
    .await;
    site.after("INSERT INTO t VALUES (repeat('k', 2500), 1, 1)").await;
    assert_eq!(site.after("UPDATE t SET n = 2, extra = 2").await, "U");
    assert_eq!(site.after("DELETE FROM t").await, "D");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn generated_columns_follow_their_inputs() {
    let mut site = Site::new(
        "CREATE TABLE t (id int PRIMARY KEY, twice numeric(5,1) GENERATED ALWAYS AS (n * 2) STORED, \
         n int, body text, size int GENERATED ALWAYS AS (length(body)) STORED, \
         mixed int GENERATED ALWAYS AS (length(body) + n) STORED)",
    )
    .await;
    if site.application.version >= 18 {
        site.sql("ALTER TABLE t ADD next int GENERATED ALWAYS AS (n + 1) VIRTUAL").await;
    }
    site.run().await;
    site.after(&format!("INSERT INTO t (id, n, body) VALUES (1, 1, {LARGE}), (2, NULL, 'it''s')"))
        .await;
    site.after("UPDATE t SET n = 7 WHERE id = 1").await;
    assert_eq!(site.column("t", "twice"), ["14.0", "NULL"]);
    assert_eq!(site.column("t", "size"), ["6400", "4"]);
    assert_eq!(site.column("t", "mixed"), ["6407", "NULL"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_stream_outlives_the_servers_patience_while_we_are_busy() {
    let mut site = Site::new(TABLE).await;
    let database = site.settings.address.database.clone();
    site.after(&format!("ALTER DATABASE {database} SET wal_sender_timeout = '1500ms'")).await;
    let mut run = site.open().await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    site.sql("INSERT INTO t VALUES (1)").await;
    run.capture.extend();
    site.finish(run).await;
    assert_eq!(site.column("t", "id"), ["1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_excluded_column_stays_out_under_a_new_name() {
    let mut site = Site::new(TABLE).await;
    site.settings.excluded = vec!["t.bodi".into()];
    assert!(site.failure().await.contains("exclude_columns has t.bodi"));
    site.settings.excluded = vec!["T.Body".into()];
    site.after("INSERT INTO t VALUES (1, 1, 'secret')").await;
    site.after("ALTER TABLE t RENAME body TO text; INSERT INTO t VALUES (2, 2, 'secret')").await;
    assert!(!format!("{:?}", site.lake).contains("secret"));
    site.settings.excluded = vec!["t.txet".into()];
    assert!(site.failure().await.contains("exclude_columns has t.txet"));
    site.settings.excluded.clear();
    site.run().await;
    assert_eq!(site.column("t", "text"), ["secret", "secret"]);
}

//! What the stream says nothing of.

use super::site::{Site, public};
use crate::Capture;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, a int, b text); INSERT INTO t VALUES (1, 1, 'x')";
const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY RANGE (id); \
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); \
    CREATE TABLE high (a int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20); \
    INSERT INTO t VALUES (1, 1), (11, 2)";

async fn copied(sql: &str) -> Site {
    let mut site = Site::new(sql).await;
    site.run().await;
    site
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn columns_come_go_and_are_renamed_with_no_copy() {
    let mut site = copied(TABLE).await;
    let added = "INSERT INTO t VALUES (2); ALTER TABLE t ADD c date DEFAULT '2020-02-03', ADD d int; \
                 ALTER TABLE t ALTER c SET DEFAULT '1999-01-01'; INSERT INTO t VALUES (3)";
    assert_eq!(site.after(added).await, "CC");
    assert_eq!(site.column("t", "c"), ["2020-02-03", "2020-02-03", "1999-01-01"]);
    let renamed = "UPDATE t SET a = 2 WHERE id = 2; ALTER TABLE t RENAME a TO e; \
                   UPDATE t SET e = 3 WHERE id = 3; ALTER TABLE t RENAME e TO f";
    assert_eq!(site.after(renamed).await, "UU");
    assert_eq!(site.column("t", "f"), ["1", "2", "3"]);
    assert_eq!(
        site.after(
            "DELETE FROM t WHERE id = 3; UPDATE t SET d = 1; ALTER TABLE t DROP b, ADD g text"
        )
        .await,
        "DUU"
    );
    assert_eq!(site.after("ALTER TABLE t ALTER g TYPE varchar").await, "");
    assert_eq!(site.after("ALTER TABLE t ALTER id SET STATISTICS 5").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_that_stalls_and_loses_its_slot_does_not_take_a_newer_column_for_dropped() {
    let mut site = copied(TABLE).await;
    let mut stalled = Capture::open(&site.settings, site.records.clone()).await.unwrap().unwrap();
    let end_its_stream = "SELECT pg_terminate_backend(active_pid, 10000) \
                          FROM pg_replication_slots WHERE database = current_database()";
    site.sql(end_its_stream).await;
    site.after("ALTER TABLE t ADD c int DEFAULT 4; UPDATE t SET c = 5").await;

    let committed = site.lake[&public("t")].committed.clone();
    stalled.resume([(public("t"), committed)].into()).await.unwrap();
    assert_eq!(stalled.marks().await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_vacuum_that_rewrites_no_value_copies_nothing() {
    assert_eq!(copied(TABLE).await.after("VACUUM FULL t").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn whatever_changes_values_unseen_has_the_table_copied_again() {
    for (ddl, ops) in [
        ("UPDATE t SET a = 4; ALTER TABLE t ALTER a TYPE int USING a * 2", "UR"),
        ("UPDATE t SET b = 'y'; ALTER TABLE t ALTER b TYPE int USING length(b)", "UR"),
        ("ALTER TABLE t ALTER id TYPE bigint USING id + 1", "TR"),
        ("ALTER TABLE t ADD c float8 DEFAULT random()", "R"),
        ("ALTER TABLE t ADD c int[] DEFAULT '{1}'", "R"),
        (
            "ALTER TABLE t ADD c int; UPDATE t SET c = 5; ALTER TABLE t DROP a; ALTER TABLE t RENAME c TO a",
            "UR",
        ),
        ("ALTER TABLE t DROP b; ALTER TABLE t ADD b text", "R"),
        (
            "ALTER TABLE t ADD c int; UPDATE t SET c = 5; ALTER TABLE t DROP c; ALTER TABLE t ADD c int",
            "UR",
        ),
        (
            "CREATE TABLE u (id int PRIMARY KEY, z int); INSERT INTO u VALUES (7, 7); DROP TABLE t; ALTER TABLE u RENAME TO t",
            "TR",
        ),
        (
            "ALTER PUBLICATION p DROP TABLE t; UPDATE t SET id = 2; ALTER PUBLICATION p ADD TABLE t",
            "TR",
        ),
        ("ALTER PUBLICATION p SET (publish = 'insert'); UPDATE t SET id = 2", "TR"),
    ] {
        let mut site = Site::new(TABLE).await;
        site.settings.publication = Some("p".into());
        site.run().await;
        assert_eq!(site.after(ddl).await, ops, "{ddl}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_label_that_is_renamed_changes_values_and_a_new_one_does_not() {
    let mut site = copied(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, moods mood[]); \
         INSERT INTO t VALUES (1, '{sad}')",
    )
    .await;
    assert_eq!(site.after("ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'").await, "");
    site.after("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'").await;
    assert_eq!(site.column("t", "moods"), ["[blue]"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn partitions_are_one_table() {
    let mut site = copied(PARTITIONED).await;
    assert_eq!(Vec::from_iter(site.lake.keys()), [&public("t")]);
    assert_eq!(
        site.after("UPDATE t SET id = 12 WHERE id = 1; UPDATE high SET a = 3").await,
        "DCUU"
    );
    assert_eq!(site.after("ALTER TABLE t ADD c int DEFAULT 4").await, "");
    let attach = "CREATE TABLE more (LIKE t); INSERT INTO more VALUES (21, 1, 1); \
                  ALTER TABLE t ATTACH PARTITION more FOR VALUES FROM (20) TO (30)";
    assert_eq!(site.after(attach).await, "R");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_rows_of_a_partition_go_with_it() {
    for ddl in [
        "TRUNCATE low",
        "DROP TABLE low",
        "ALTER TABLE t DETACH PARTITION low",
        "CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t VALUES (99); DROP TABLE brief",
    ] {
        assert!(copied(PARTITIONED).await.after(ddl).await.contains("TR"), "{ddl}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_that_inherit_or_need_quotes_are_their_own() {
    let mut site = copied(TABLE).await;
    let more = r#"CREATE TABLE "a.""b" ("K'ey" int, PRIMARY KEY ("K'ey")) INHERITS (t);
                  INSERT INTO "a.""b" VALUES (2, 2, 'y', 5); CREATE TABLE keyless () INHERITS (t);
                  INSERT INTO keyless VALUES (3)"#;
    assert_eq!(site.after(more).await, "");
    assert_eq!(site.after("UPDATE t SET a = 9").await, "U");
    assert_eq!(site.column("a.\"b", "a"), ["9"]);
}

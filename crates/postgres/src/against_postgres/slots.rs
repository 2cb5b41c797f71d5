//! The slot and the publication, and what they cost the database.

use super::site::{Site, public};
use crate::{Capture, Reached, check, release, slot_state};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const RESET: &str = "ALTER PIPELINE shop_in RESET SOURCE TO EARLIEST";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_slot_advances_while_our_tables_are_quiet() {
    let mut site = Site::new(TABLE).await;
    site.run().await;
    let marks = format!("{:?}", site.lake);
    site.sql("CREATE SCHEMA other; CREATE TABLE other.busy AS SELECT generate_series(1, 10000)")
        .await;
    let written = site.value("SELECT pg_current_wal_lsn()").await.parse().unwrap();
    site.run().await;
    let record = site.record().await;
    let state = slot_state(&site.settings, &record.names).await.unwrap().unwrap();
    assert!(state.confirmed >= Some(written) && state.confirmed == record.confirmed, "{state:?}");
    assert_eq!(format!("{:?}", site.lake), marks);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_confirmed_before_it_is_acknowledged() {
    let mut site = Site::new(TABLE).await;
    site.run().await;
    site.sql("INSERT INTO t VALUES (2)").await;
    let mut run = site.open().await.unwrap();
    while run.poll().await != Reached::End {}
    assert_eq!(run.capture.close().await.unwrap().confirmed, site.record().await.confirmed);
    assert_eq!(site.after("").await, "C");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_slot_that_lacks_changes_stops_the_run_until_a_reset() {
    for (damage, sign) in [
        ("SELECT pg_drop_replication_slot('{}')", "no longer exists"),
        (
            "SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())",
            "something else has read it",
        ),
        ("DROP PUBLICATION {}", "was dropped"),
    ] {
        let mut site = Site::new(TABLE).await;
        site.run().await;
        site.sql("UPDATE t SET id = 2").await;
        site.sql(&damage.replace("{}", &site.record().await.names.slot)).await;
        let error = site.failure().await;
        assert!(error.contains(sign) && error.contains(RESET), "{error}");
        site.settings.generation += 1;
        assert_eq!(site.after("").await, "TR");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_run_holds_the_slot_and_another_lake_cannot_take_it() {
    let mut site = Site::new(TABLE).await;
    let run = site.open().await.unwrap();
    assert!(Capture::open(&site.settings, site.records.clone()).await.unwrap().is_none());
    site.finish(run).await;
    site.records = Default::default();
    assert!(site.failure().await.contains("no record of making it"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_what_we_made_is_dropped() {
    const LEFT: &str = "SELECT concat((SELECT count(*) FROM pg_replication_slots WHERE database = \
                        current_database()), (SELECT count(*) FROM pg_publication))";
    for publication in [None, Some("theirs".to_owned())] {
        let mut site =
            Site::new(&format!("{TABLE}; CREATE PUBLICATION theirs FOR ALL TABLES")).await;
        site.settings.publication = publication;
        site.run().await;
        assert_eq!(site.after("INSERT INTO t VALUES (2)").await, "C");
        let _reading = site.open().await.unwrap();
        release(&site.settings, &site.record().await).await.unwrap();
        assert_eq!(site.value(LEFT).await, "01");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_table_is_published_whose_updates_would_then_fail() {
    let mut site = Site::new(&format!(
        "{TABLE}; CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); \
         CREATE TABLE nameless (id int PRIMARY KEY); ALTER TABLE nameless REPLICA IDENTITY NOTHING; \
         CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); \
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id); \
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0); \
         ALTER TABLE part REPLICA IDENTITY NOTHING; \
         CREATE TABLE indexed (id int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key; \
         CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); \
         ALTER TABLE computed REPLICA IDENTITY FULL"
    ))
    .await;
    site.run().await;
    let left_out = check(&site.settings, None).await.unwrap().left_out;
    let names = Vec::from_iter(left_out.iter().map(|it| it.table.table.as_str()));
    assert_eq!(names, ["deferred", "keyless", "nameless", "parted", "unlogged"]);
    site.after("ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE TABLE later (id int)").await;
    for table in names.into_iter().chain(["indexed", "computed", "later", "t"]) {
        site.sql(&format!("INSERT INTO {table} VALUES (5); UPDATE {table} SET id = 6")).await;
    }
    site.run().await;
    assert_eq!(site.column("computed", "twice"), ["12"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_missing_grant_is_named_until_none_is() {
    let mut site = Site::new(&format!("{TABLE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")).await;
    let user = site.settings.address.database.clone();
    site.sql(&format!("CREATE ROLE {user} LOGIN PASSWORD 'pä ss'")).await;
    site.settings.address.user = user.clone();
    assert!(site.failure().await.contains("PGPASSWORD"));
    site.settings.address.password = Some(frazil_base::Secret::new("wrong"));
    assert!(site.failure().await.contains("password authentication failed"));
    site.settings.address.password = Some(frazil_base::Secret::new("pä ss"));
    let mut remedies = Vec::new();
    for _ in 0..2 {
        for problem in check(&site.settings, None).await.unwrap().problems {
            let remedy = problem.split('`').nth(1).unwrap();
            site.sql(remedy).await;
            remedies.push(remedy.replace(&user, "app"));
        }
    }
    let expected = [
        r#"ALTER ROLE "app" REPLICATION"#,
        r#"GRANT CREATE ON DATABASE "app" TO "app""#,
        r#"GRANT USAGE ON SCHEMA "public" TO "app"; GRANT SELECT ON "public"."t" TO "app""#,
        r#"ALTER ROLE "app" BYPASSRLS"#,
    ];
    assert_eq!(remedies, expected);
    assert!(site.failure().await.contains("only its owner can publish it"));
    site.settings.publication = Some("theirs".into());
    site.after("CREATE PUBLICATION theirs FOR TABLE t").await;
    assert_eq!(site.lake[&public("t")].rows.len(), 1);
}

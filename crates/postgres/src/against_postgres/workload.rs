//! Random writes and DDL between the steps of runs that are killed anywhere.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::site::{LARGE, Run, Site};

const STEPS: usize = 150;

fn write(random: &mut StdRng) -> String {
    let table = ["t", "parted"][random.random_range(0..2)];
    let (id, other) = (random.random_range(0..200), random.random_range(0..200));
    match random.random_range(0..6) {
        0 => format!("INSERT INTO {table} (id, n, body) VALUES ({id}, {other}, {LARGE})"),
        1 => format!("UPDATE {table} SET n = {other} WHERE id BETWEEN {id} AND {id} + 9"),
        2 => format!("UPDATE {table} SET body = {LARGE} WHERE id = {id}"),
        3 => format!("DELETE FROM {table} WHERE id BETWEEN {id} AND {id} + 1"),
        _ => format!(
            "UPDATE {table} SET id = {other} WHERE id = (SELECT min(id) FROM {table} WHERE id > {id})"
        ),
    }
}

fn ddl(random: &mut StdRng) -> String {
    let table = ["t", "parted"][random.random_range(0..2)];
    let (a, b) = (random.random_range(0..3), random.random_range(0..3));
    match random.random_range(0..12) {
        0..3 => format!("ALTER TABLE {table} ADD c{a} int DEFAULT {b}"),
        3 | 4 => format!("ALTER TABLE {table} DROP c{a}"),
        5 | 6 => format!("ALTER TABLE {table} RENAME c{a} TO c{b}"),
        7 => format!("ALTER TABLE {table} ALTER n TYPE bigint USING n + 1"),
        8 | 9 => format!("UPDATE {table} SET c{a} = id WHERE id % 7 = {b}"),
        10 => "TRUNCATE low".into(),
        _ => format!("ALTER TABLE t REPLICA IDENTITY {}", ["FULL", "DEFAULT"][a % 2]),
    }
}

async fn play(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut site = Site::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); \
         CREATE TABLE parted (LIKE t INCLUDING ALL) PARTITION BY RANGE (id); \
         CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (50); \
         CREATE TABLE rest PARTITION OF parted DEFAULT; \
         INSERT INTO t SELECT i, 0, i || {LARGE} FROM generate_series(0, 199, 2) i; \
         INSERT INTO parted SELECT * FROM t; SET lock_timeout = '20ms'"
    ))
    .await;
    site.settings.chunk_rows = 15;
    let mut run: Option<Run> = Some(site.open().await.unwrap());
    let mut long = site.session().await;
    long.query("SET lock_timeout = '20ms'").await.unwrap();
    for _ in 0..STEPS {
        // A statement may meet a duplicate key, a lock or a column that is not there.
        match (random.random_range(0..20), &mut run) {
            (0..5, _) => drop(site.application.attempt(&write(random)).await.unwrap()),
            (5 | 6, _) => drop(site.application.attempt(&ddl(random)).await.unwrap()),
            (7, _) => drop(long.attempt(&format!("BEGIN; {}", write(random))).await.unwrap()),
            (8 | 9, _) => drop(long.query(["COMMIT", "ROLLBACK"][random.random_range(0..2)]).await),
            (_, None) => run = Some(site.open().await.unwrap()),
            (10, Some(_)) => run = None,
            (11, Some(running)) => site.commit(running).await,
            (12, Some(running)) => {
                running.mark().await;
                let committed = running.pending.iter().filter(|_| random.random_bool(0.5));
                site.lake.extend(committed.map(|(name, table)| (name.clone(), table.clone())));
                run = None;
            }
            (13, Some(running)) => running.capture.extend(),
            (_, Some(running)) => {
                for _ in 0..random.random_range(1..5) {
                    running.poll().await;
                }
            }
        }
    }
    long.query("COMMIT").await.unwrap();
    if let Some(run) = run {
        site.finish(run).await;
    }
    site.run().await;
    crate::release(&site.settings, &site.record().await).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_lake_ends_equal_to_the_database() {
    let seeds = std::env::var("FRAZIL_SEEDS").unwrap_or("0..4".into());
    let (from, to) = seeds.split_once("..").unwrap();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        eprintln!("seed {seed}");
        play(seed).await;
    }
}

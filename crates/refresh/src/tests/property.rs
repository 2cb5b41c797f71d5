//! After any mix of changes, compaction, expiry and refresh, a view equals its query run afresh.
//!
//! `FRAZIL_SEEDS=100` tries that many histories in place of one.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::world::{World, name};
use crate::{Outcome, Strategy};

const ROUNDS: usize = 6;
const YEAR_9999: i64 = 253_402_214_400_000_000;

fn one_of(random: &mut StdRng, values: Value) -> Value {
    values.as_array().unwrap().choose(random).unwrap().clone()
}

/// Any time within three hours, so that many rows are late.
fn time(random: &mut StdRng) -> i64 {
    random.random_range(0..18) * 600_000_000
}

/// Doubles are quarters, whose sums are exact in any order.
fn event(random: &mut StdRng) -> Value {
    let ts = time(random);
    json!({
        "id": random.random_range(0..4),
        "customer": one_of(random, json!([null, 0, 1, 2, 3, 4])),
        "kind": one_of(random, json!([null, "view", "buy"])),
        "amount": one_of(random, json!([null, "-0.01", "3.33", "100.00"])),
        "score": one_of(random, json!([null, -2.25, 0.5, 8.0])),
        "ts": one_of(random, json!([null, ts, ts, ts, ts, YEAR_9999])),
    })
}

fn change(random: &mut StdRng) -> Value {
    let (id, at) = (random.random_range(0..5), time(random));
    match random.random_bool(0.3) {
        true => json!({"_op": "d", "id": id, "_event_time": at}),
        false => json!({
            "id": id,
            "region": one_of(random, json!([null, "north", "south"])),
            "credit": one_of(random, json!([null, -1, 5, 7, 20])),
            "rate": one_of(random, json!([null, -1.5, 0.25, 4.0, 4.0, "NaN", "inf"])),
            "_event_time": at,
        }),
    }
}

fn some(random: &mut StdRng, row: fn(&mut StdRng) -> Value) -> Value {
    (0..random.random_range(1..7)).map(|_| row(random)).collect()
}

/// `queries` become the views `v0`, `v1`, … Only the last is refreshed by name.
async fn check(queries: &[&str]) {
    let names: Vec<_> = (0..queries.len()).map(|number| format!("v{number}")).collect();
    let views: Vec<_> = names.iter().map(String::as_str).zip(queries.iter().copied()).collect();
    let seeds = std::env::var("FRAZIL_SEEDS").map_or(1, |count| count.parse().unwrap());
    let (last, mut followed) = (&names[names.len() - 1], 0);
    for seed in (0..seeds).map(|number: u64| number * 1000 + queries[0].len() as u64) {
        let (mut world, random) = (World::new(seed).await, &mut StdRng::seed_from_u64(seed));
        world.define(&views);
        let description = world.refresher().describe(&name(last)).await.unwrap();
        assert_eq!(description.strategy, Strategy::Incremental, "{}", description.reason);
        for round in 0..=ROUNDS {
            let report = world.refresh(last).await;
            let context = format!("seed {seed}, round {round}, {report}");
            assert_eq!(report.outcome == Outcome::Full, round == 0, "{context}");
            followed += usize::from(report.outcome == Outcome::Incremental);
            for view in &names {
                world.assert_equals_query(view, &context).await;
            }
            if round < ROUNDS {
                stir(&world, random, &queries.concat()).await;
            }
        }
    }
    assert!(followed > 0);
}

async fn stir(world: &World, random: &mut StdRng, sql: &str) {
    for _ in 0..random.random_range(1..3) {
        if sql.contains("events") && random.random_bool(0.8) {
            world.append("events", some(random, event)).await;
        }
        if sql.contains("customers") && random.random_bool(0.8) {
            match sql.contains("_live") && random.random_bool(0.7) {
                true => world.log(some(random, change)).await,
                false => world.change(some(random, change)).await,
            }
        }
    }
    if random.random_bool(0.4) {
        world.pass_hours(2);
        for table in world.table_names().await {
            world.compact_table(&table).await;
        }
    }
}

macro_rules! views {
    ($($test:ident: $($query:literal),+;)*) => {
        $(#[tokio::test(start_paused = true)]
        async fn $test() {
            check(&[$($query),+]).await;
        })*
    };
}

views! {
    filtered_events: "SELECT id, upper(kind) AS kind, amount * 2 AS twice FROM events WHERE score > 0";
    repeated_keyed_rows: "SELECT region, [credit] AS credits FROM customers WHERE id <> 3";
    hourly_counts:
        "SELECT date_trunc('hour', ts) AS hour, kind, count(*) AS n FROM events GROUP BY 1, 2";
    every_function_over_events:
        "SELECT kind, count(score) n, sum(amount) total, avg(amount) mean, avg(score) score,
           min(ts) earliest, max(amount) most, sum(id) FILTER (WHERE score > 0) liked
         FROM events GROUP BY kind HAVING count(*) > 1";
    every_function_over_keyed_rows:
        "SELECT region, count(*) n, sum(credit) total, avg(credit) mean, sum(rate) rate,
           min(credit) least, max(rate) most, count(*) FILTER (WHERE credit > 5) rich
         FROM customers GROUP BY region HAVING max(id) > 0";
    no_groups:
        "SELECT count(*) n, sum(credit) total, avg(rate) rate, min(region) first FROM customers";
    distinct_counts:
        "SELECT region, count(DISTINCT credit) credits, sum(DISTINCT rate) rates, min(id) first
         FROM customers GROUP BY region";
    distinct_count_of_all: "SELECT count(DISTINCT customer) customers, count(*) n FROM events";
    distinct_rows: "SELECT region FROM customers UNION SELECT kind FROM events";
    binned: "SELECT date_bin(INTERVAL '20' MINUTE, ts) bin, max(score) best FROM events GROUP BY 1";
    tumbling:
        "SELECT window_start, window_end, sum(amount) total
         FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '30' MINUTE)) GROUP BY 1, 2";
    hopping:
        "SELECT window_start, count(*) n
         FROM HOP(events, ts, INTERVAL '30' MINUTE, INTERVAL '1' HOUR) GROUP BY window_start";
    joined_groups:
        "SELECT c.region, count(*) n, max(e.amount) most
         FROM events e JOIN customers c ON e.customer = c.id GROUP BY c.region";
    left_join: "SELECT e.id, c.region FROM events e LEFT JOIN customers c ON e.customer = c.id";
    events_on_the_right:
        "SELECT c.id, e.kind FROM customers c LEFT JOIN events e ON e.customer = c.id AND e.score > 0";
    join_using: "SELECT id, kind, region FROM events JOIN customers USING (id)";
    three_tables:
        "SELECT e.id, c.region, d.credit FROM events e JOIN customers c ON c.id = e.customer
         LEFT JOIN (SELECT * FROM customers WHERE credit > 0) d ON d.id = e.id AND d.region = c.region";
    live_rows: "SELECT region, credit FROM customers_live WHERE id <> 3";
    live_groups_of_a_join:
        "SELECT c.region, count(*) n, max(c.credit) most
         FROM events e JOIN customers_live c ON e.customer = c.id GROUP BY c.region";
    live_view_twice: "FROM customers_live UNION SELECT * FROM customers_live WHERE credit > 5";
    temporal_join:
        "SELECT e.id, e.ts, c.region FROM events e
         LEFT JOIN customers FOR SYSTEM_TIME AS OF e.ts AS c ON e.customer = c.id";
    latest_of_each_key:
        "SELECT customer, ts, id FROM (SELECT customer, ts, id, ROW_NUMBER() OVER (PARTITION BY customer
           ORDER BY ts DESC, id) AS n FROM events) WHERE n = 1";
    first_of_each_group_of_keyed_rows:
        "SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY region ORDER BY credit DESC, id) AS n
           FROM customers) WHERE n <= 2";
    ranks_with_ties_over_groups:
        "SELECT kind, customer, sum(amount) total FROM events GROUP BY 1, 2
         QUALIFY RANK() OVER (PARTITION BY kind ORDER BY sum(amount) DESC) < 3";
    sessions:
        "SELECT customer, window_start, window_end, count(*) n, sum(amount) total
         FROM TABLE(SESSION(TABLE events PARTITION BY customer, DESCRIPTOR(ts), INTERVAL '20' MINUTE))
         GROUP BY 1, 2, 3";
    sessions_that_lose_rows:
        "SELECT region, ts, window_start, window_end FROM SESSION(
           (SELECT c.region, e.ts FROM events e JOIN customers c ON e.customer = c.id)
           PARTITION BY region, DESCRIPTOR(ts), INTERVAL '10' MINUTE)";
    unnested: "SELECT id, x FROM customers CROSS JOIN UNNEST([credit, id]) AS u (x)";
    views_over_views:
        "SELECT region, sum(credit) total FROM customers GROUP BY region",
        "SELECT total > 5 AS is_large, count(*) regions, min(total) least FROM v0 GROUP BY 1";
}

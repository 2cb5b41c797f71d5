//! Refreshes that race, die, have nothing to do, or have lost their history.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use frazil_base::Deadline;
use frazil_lake::{Operation, Rewrite};
use serde_json::json;

use super::world::{World, name};
use crate::{Options, Outcome};

/// It has two stages, since an average needs a helper table.
const MEANS: &str = "SELECT kind, count(*) n, avg(id) mean FROM events GROUP BY kind";

async fn refreshed(seed: u64, query: &str) -> World {
    let mut world = World::new(seed).await;
    world.define(&[("v", query)]);
    world.append("events", json!([{"id": 2}])).await;
    world.refresh("v").await;
    world
}

#[tokio::test(start_paused = true)]
async fn racing_refreshes_count_nothing_twice() {
    for seed in 0..3 {
        let mut world = World::new(seed).await;
        world.define(&[("v", MEANS)]);
        let racer = async || {
            for _ in 0..2 {
                world.refresh("v").await;
            }
        };
        let writer = async {
            for _ in 0..4 {
                world.append("events", json!([{"id": 2}])).await;
                world.refresh("v").await;
            }
        };
        tokio::join!(racer(), racer(), writer);
        assert_eq!(world.rows("FROM v").await, [",4,2.0"], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_killed_at_any_call_counts_nothing_twice() {
    let world = refreshed(0, MEANS).await;
    for calls in 0.. {
        world.append("events", json!([{"id": 2}])).await;
        world.machine.calls_left.store(calls, Relaxed);
        let was_killed = tokio::select! {
            _ = world.refresh("v") => false,
            () = world.machine.died.notified() => true,
        };
        world.machine.calls_left.store(i64::MAX, Relaxed);
        assert_ne!(world.refresh("v").await.outcome, Outcome::Full);
        assert_eq!(world.rows("FROM v").await, [format!(",{},2.0", calls + 2)]);
        if !was_killed {
            assert!(calls > 10, "a refresh made only {calls} calls");
            break;
        }
    }
}

#[tokio::test]
async fn with_no_new_input_a_refresh_reads_no_data_and_writes_nothing() {
    let ranked = "SELECT id, rank() OVER (ORDER BY id) r FROM events";
    for query in [MEANS, ranked, "SELECT count(*) n FROM customers", "FROM customers_live"] {
        let world = refreshed(0, query).await;
        world.append("events", json!([{"id": 3}])).await;
        world.change(json!([{"id": 1}])).await;
        world.refresh("v").await;
        world.compact("events").await;
        world.table("customers").await.fence().await.unwrap();

        let counts =
            || [&world.machine.data_reads, &world.machine.writes].map(|it| it.load(Relaxed));
        let before = counts();
        assert_eq!(world.refresh("v").await.outcome, Outcome::Unchanged, "{query}");
        assert_eq!(counts(), before, "{query}");
        assert!(world.refresher().describe(&name("v")).await.unwrap().is_current);
    }
}

#[tokio::test]
async fn a_refresh_reads_only_the_new_files() {
    let world = refreshed(0, "SELECT kind, count(*) n FROM events GROUP BY kind").await;
    for _ in 0..5 {
        world.append("events", json!([{"id": 2}])).await;
    }
    world.refresh("v").await;
    world.append("events", json!([{"kind": "new"}])).await;
    let before = world.machine.data_reads.load(Relaxed);
    world.refresh("v").await;
    assert_eq!(world.machine.data_reads.load(Relaxed) - before, 1);
}

#[tokio::test]
async fn a_refresh_does_not_read_the_files_that_packing_wrote() {
    let world = refreshed(0, "SELECT id FROM customers").await;
    for ids in [[1, 2], [3, 4]] {
        world.change(ids.iter().map(|id| json!({"id": id})).collect()).await;
    }
    world.refresh("v").await;
    for id in [5, 6] {
        world.change(json!([{"id": id}])).await;
    }
    let customers = world.table("customers").await;
    assert_eq!(customers.files().await.unwrap().len(), 1);

    let before = world.machine.data_reads.load(Relaxed);
    let report = world.refresh("v").await;
    assert_eq!((report.outcome, report.rows_added), (Outcome::Incremental, 2));
    assert_eq!(world.machine.data_reads.load(Relaxed) - before, 2);
}

#[tokio::test]
async fn rows_that_retention_removed_leave_the_view_which_says_why() {
    let world = refreshed(0, MEANS).await;
    world.append("events", json!([{"id": 8}])).await;
    let events = world.table("events").await;
    let removed = events.files().await.unwrap()[..1].to_vec();
    events
        .rewrite(&Rewrite { removed, ..Rewrite::new(Operation::Delete) }, |_| true)
        .await
        .unwrap();
    let report = world.refresh("v").await.to_string();
    assert!(report.contains("in full") && report.contains("retention"), "{report}");
    assert_eq!(world.rows("FROM v").await, [",1,8.0"]);
}

#[tokio::test]
async fn a_view_whose_snapshot_has_expired_is_recomputed() {
    let world = refreshed(0, "SELECT count(*) n FROM customers").await;
    world.change(json!([{"id": 1}])).await;
    world.refresh("v").await;
    world.pass_hours(24 * 8);
    world.change(json!([{"id": 2}])).await;
    let report = world.refresh("v").await.to_string();
    assert!(report.contains("in full") && report.contains("expired"), "{report}");
    assert_eq!(world.rows("FROM v").await, ["2"]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_ends_at_its_deadline() {
    let world = refreshed(0, MEANS).await;
    world.append("events", json!([{"id": 4}])).await;
    world.machine.calls_left.store(5, Relaxed);
    let options =
        Options { deadline: Deadline::after(Duration::from_secs(60)), ..Options::default() };
    let refresher = world.refresher();
    let run = tokio::spawn(async move { refresher.refresh(&name("v"), &options).await });
    let error = run.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("time allowed"), "{error}");
    assert_eq!(world.follow("v").await, [",2,3.0"]);
}

#[tokio::test(start_paused = true)]
async fn a_first_refresh_that_outlasts_its_runs_goes_on_in_the_next() {
    let top = "SELECT kind, id FROM events QUALIFY row_number() OVER (PARTITION BY kind ORDER BY id DESC) < 3";
    for query in ["SELECT id FROM events WHERE id <> 3", MEANS, top] {
        let mut world = World::new(0).await;
        world.define(&[("v", query)]);
        for id in 0..24 {
            world.append("events", json!([{"id": id, "kind": "a"}, {"id": id + 50}])).await;
        }
        let mut refresher = world.refresher();
        refresher.step_rows = 4;
        let mut runs = 0;
        loop {
            runs += 1;
            assert!(runs < 30, "{query}");
            world.machine.calls_left.store(80, Relaxed);
            let deadline = Deadline::after(Duration::from_secs(60));
            let (view, options) = (name("v"), Options { deadline, ..Options::default() });
            tokio::select! {
                report = refresher.refresh(&view, &options) => break drop(report.unwrap()),
                () = world.machine.died.notified() => {}
            }
        }
        world.machine.calls_left.store(i64::MAX, Relaxed);
        let tables = refresher.stored_tables(&name("v")).await.unwrap();
        let commits = tables.iter().map(|it| it.metadata().last_sequence_number()).max();
        assert_eq!((runs > 1, commits), (true, Some(12)), "{query}");
        world.assert_equals_query("v", "in steps").await;
        assert_eq!(world.refresh("v").await.outcome, Outcome::Unchanged);
    }
}

#[tokio::test]
async fn a_step_that_does_not_fit_in_memory_gives_way_to_smaller_ones() {
    let mut world = World::new(0).await;
    let latest =
        "SELECT kind, id FROM events QUALIFY row_number() OVER (PARTITION BY id ORDER BY kind) = 1";
    world.define(&[("v", latest)]);
    world.refresh("v").await;
    let event = json!({"id": 1, "kind": "x".repeat(10_000)});
    for _ in 0..16 {
        world.append("events", vec![event.clone(); 100].into()).await;
    }
    let mut refresher = world.refresher();
    refresher.step_rows = 1_000;
    let deadline = Deadline::after(Duration::from_secs(600));
    let options = Options { deadline, memory_bytes: Some(48 << 20), ..Options::default() };
    let report = refresher.refresh(&name("v"), &options).await.unwrap();
    assert_eq!(report.outcome, Outcome::Incremental, "{report}");
    world.assert_equals_query("v", "in smaller steps").await;
}

#[tokio::test]
async fn a_join_that_does_not_fit_in_memory_spills() {
    let mut world = World::new(0).await;
    // Each side has 80 MB, and keys that repeat, have no match or are NULL.
    let side = |step: i64| {
        format!(
            "(SELECT nullif(value * {step} % 240000, 6) k, value || repeat(kind, 500) t \
              FROM events, generate_series(1, 160000))"
        )
    };
    let (left, right) = (side(2), side(3));
    world.append("events", json!([{"kind": "x"}])).await;
    let options = Options { memory_bytes: Some(72 << 20), ..Options::default() };
    for join in ["JOIN", "FULL JOIN"] {
        let query = format!(
            "SELECT count(*) n, count(a.k) a, count(b.k) b, sum(CASE WHEN a.t < b.t THEN a.k END) s \
             FROM {left} a {join} {right} b ON a.k = b.k"
        );
        world.define(&[("v", &query)]);
        world.refresher().refresh(&name("v"), &options).await.unwrap();
        world.assert_equals_query("v", "spilled").await;
    }

    let query = format!(
        "SELECT k FROM {left} WHERE t NOT IN (SELECT nullif(t, kind) FROM {right}, events)"
    );
    world.define(&[("v", &query)]);
    let error = world.refresher().refresh(&name("v"), &options).await.unwrap_err();
    assert!(error.to_string().contains("needs more memory"), "{error}");
}

#[tokio::test]
async fn a_join_reads_only_the_files_that_can_have_its_keys() {
    let mut world = World::new(0).await;
    world.define(&[(
        "v",
        "SELECT e.id, c.region FROM events e JOIN customers c ON c.id = e.customer",
    )]);
    let mut reads = Vec::new();
    for customers in [1..3, 3..30] {
        for customer in customers {
            world.append("events", json!([{"id": customer, "customer": customer}])).await;
        }
        world.refresh("v").await;
        let id = reads.len() + 1;
        world.change(json!([{"id": id, "region": "a"}])).await;
        let before = world.machine.data_reads.load(Relaxed);
        assert_eq!(world.refresh("v").await.rows_added, 1);
        reads.push(world.machine.data_reads.load(Relaxed) - before);
    }
    assert_eq!(reads[0], reads[1]);
    assert_eq!(world.rows("FROM v").await, ["1,a", "2,a"]);
}

#[tokio::test]
async fn a_query_that_fails_leaves_the_view_as_it_was() {
    let world = refreshed(0, "SELECT 10 / id AS share FROM events").await;
    world.append("events", json!([{"id": 1}, {"id": 0}])).await;
    let error = world.refresher().refresh(&name("v"), &Options::default()).await.unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
    assert_eq!(world.rows("FROM v").await, ["5"]);
}

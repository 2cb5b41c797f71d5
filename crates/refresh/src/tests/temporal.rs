//! Joins with a keyed row as it was at each event's time, and the live view.

use datafusion::logical_expr::LogicalPlan;
use frazil_definitions::TableSettings;
use frazil_query::QueryEngine;
use frazil_query::output::{Format, render};
use frazil_query::scan::Versions;
use futures::TryStreamExt;
use serde_json::json;

use super::world::{World, name};
use crate::Options;
use crate::plan::inputs;

const JOIN: &str = "SELECT e.id, c.region, c.credit FROM events e \
    JOIN customers FOR SYSTEM_TIME AS OF e.ts c ON e.customer = c.id";

async fn with_events_at(times: &[i64]) -> World {
    let mut world = World::new(0).await;
    world.define(&[("v", JOIN)]);
    world
        .append(
            "events",
            times.iter().map(|ts| json!({"id": ts, "customer": 1, "ts": ts})).collect(),
        )
        .await;
    world.refresh("v").await;
    world
}

#[tokio::test]
async fn an_event_meets_the_row_of_its_time_even_if_the_change_comes_later() {
    let world = with_events_at(&[5, 10, 20, 35, 45]).await;
    world.log(json!([{"id": 1, "region": "a", "credit": 7, "_event_time": 10}])).await;
    assert_eq!(world.follow("v").await, ["10,a,7", "20,a,7", "35,a,7", "45,a,7"]);
    world
        .log(json!([
            {"id": 1, "region": "b", "_unchanged": ["credit"], "_event_time": 20},
            {"id": 1, "_op": "d", "_event_time": 30},
            {"id": 1, "region": "c", "_event_time": 40},
        ]))
        .await;
    assert_eq!(world.follow("v").await, ["10,a,7", "20,b,7", "45,c,"]);
    world.log(json!([{"_op": "t", "_event_time": 44}])).await;
    assert_eq!(world.follow("v").await, ["10,a,7", "20,b,7"]);
    world.assert_equals_query("v", "after a truncation").await;
}

#[tokio::test]
async fn a_change_that_is_both_logged_and_merged_is_one_version() {
    let world = with_events_at(&[15, 25]).await;
    let change = |region, time| json!({"id": 1, "region": region, "_event_time": time});
    world.change(json!([change("old", 10), change("new", 20)])).await;
    assert_eq!(world.rows(JOIN).await, ["15,old,", "25,new,"]);
}

#[tokio::test]
async fn a_view_keeps_the_history_that_the_changelog_drops() {
    let world = with_events_at(&[15]).await;
    world
        .change(json!([
            {"id": 1, "region": "old", "_event_time": 10},
            {"id": 1, "region": "new", "_event_time": 20},
        ]))
        .await;
    world.refresh("v").await;
    for _ in 0..3 {
        world.pass_hours(24 * 30);
        world.compact("customers").await;
    }
    assert_eq!(world.rows("SELECT count(*) FROM customers_changelog").await, ["0"]);

    world.append("events", json!([{"id": 16, "customer": 1, "ts": 16}])).await;
    assert_eq!(world.follow("v").await, ["15,old,", "16,old,"]);
    let full = Options { full: true, ..Options::default() };
    world.refresher().refresh(&name("v"), &full).await.unwrap();
    assert_eq!(world.rows("FROM v").await, ["15,old,", "16,old,"]);
}

#[tokio::test]
async fn a_history_too_large_for_memory_is_worked_out_in_shards() {
    let world = with_events_at(&[15, 25, 35]).await;
    let customer = |id| json!({"id": id, "region": "a", "credit": id, "_event_time": 10});
    world.change((2..2000).map(customer).collect()).await;
    world.log(json!([
        {"id": 7, "_op": "d", "_other_key": {"id": 1}, "_event_time": 20},
        {"id": 1, "region": "b", "_other_key": {"id": 7}, "_unchanged": ["credit"], "_event_time": 20},
        {"_op": "t", "_event_time": 30},
    ])).await;
    let view = world.definitions.materialized_view(&name("v")).unwrap();
    let engine = QueryEngine::new(world.lake.clone(), world.definitions.clone());
    let plan = engine.plan(&view.query, &view.scope).await.unwrap().frame.into_unoptimized_plan();
    let versions = inputs::find(&plan, |node| match node {
        LogicalPlan::TableScan(scan) => inputs::provider::<Versions>(scan),
        _ => None,
    });
    let read = async |shard_bytes| {
        let batches = versions.as_ref().unwrap().read(None, shard_bytes);
        let batches: Vec<_> = batches.try_collect().await.unwrap();
        let text = render(Format::Jsonl, &batches[0].schema(), &batches).unwrap();
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        (batches.len(), lines)
    };
    let ((one, whole), (several, sharded)) = (read(usize::MAX).await, read(50_000).await);
    assert!(one == 1 && several > 4, "{one} and {several} shards");
    assert_eq!(sharded, whole);
    assert_eq!(world.follow("v").await, ["25,b,7"]);
}

#[tokio::test]
async fn a_view_of_the_live_view_sees_unmerged_changes() {
    let mut world = World::new(0).await;
    world.define(&[("v", "SELECT id, region FROM customers_live WHERE region = 'a'")]);
    world.change(json!([{"id": 1, "region": "a"}, {"id": 2, "region": "b"}])).await;
    world.refresh("v").await;
    world.log(json!([{"id": 1, "region": "b"}, {"id": 2, "region": "a"}])).await;
    assert_eq!(world.follow("v").await, ["2,a"]);
    assert_eq!(world.rows("SELECT count(*) FROM customers_live").await, ["2"]);
    world.log(json!([{"_op": "t"}, {"id": 3, "region": "a"}])).await;
    assert!(world.refresh("v").await.to_string().contains("was truncated"));
    assert_eq!(world.rows("FROM v").await, ["3,a"]);
}

#[tokio::test]
async fn a_late_value_reaches_a_view_of_the_live_view_through_a_key_change() {
    for is_merged in [false, true] {
        let mut world = World::new(0).await;
        world.define(&[("v", "SELECT id, credit FROM customers_live")]);
        world.change(json!([{"id": 1, "credit": 5, "_log_position": 10}])).await;
        let old = json!({"id": 1, "_op": "d", "_other_key": {"id": 2}, "_log_position": 30});
        let new = json!({"id": 2, "_other_key": {"id": 1}, "_unchanged": ["credit"], "_log_position": 30});
        world.log(json!([old, new])).await;
        if is_merged {
            world.compact("customers").await;
        }
        world.refresh("v").await;
        world.log(json!([{"id": 1, "credit": 7, "_log_position": 20}])).await;
        assert_eq!(
            world.follow("v").await,
            world.rows("SELECT id, credit FROM customers_live").await
        );
    }
}

#[tokio::test]
async fn a_change_from_before_a_truncation_that_comes_after_it_ends_no_newer_row() {
    let world = with_events_at(&[15, 35]).await;
    let at = |time, op, region| json!({"id": 1, "_op": op, "region": region, "_event_time": time, "_log_position": time});
    let truncation = json!({"_op": "t", "_event_time": 20, "_log_position": 20});
    world.log(json!([truncation, at(30, "c", "new"), at(10, "c", "old")])).await;
    assert_eq!(world.rows("SELECT region FROM customers_live").await, ["new"]);
    assert_eq!(world.follow("v").await, ["15,old,", "35,new,"]);
}

#[tokio::test]
async fn a_late_value_follows_its_row_through_every_key_change() {
    let world = with_events_at(&[45]).await;
    let mut moves = Vec::new();
    for (old, new, time) in [(3, 2, 30), (2, 1, 40)] {
        let half = json!({"id": old, "_op": "d", "_other_key": {"id": new}});
        let other = json!({"id": new, "_other_key": {"id": old}, "_unchanged": ["credit"]});
        for mut change in [half, other] {
            (change["_event_time"], change["_log_position"]) = (time.into(), time.into());
            moves.push(change);
        }
    }
    let departure = moves.remove(0);
    world.log(moves.into()).await;
    assert_eq!(world.follow("v").await, ["45,,"]);
    world
        .log(json!([{"id": 3, "credit": 7, "_event_time": 10, "_log_position": 10}, departure]))
        .await;
    assert_eq!(world.follow("v").await, ["45,,7"]);
}

#[tokio::test]
async fn a_hot_key_is_joined_by_spans_with_the_result_of_a_plain_join() {
    let world = World::new(0).await;
    let change = |n: i64| json!({"id": n % 3, "credit": n, "_event_time": n / 4 * 4});
    world.log((10..200).map(change).collect()).await;
    let event = |n: i64| json!({"id": n, "customer": (n % 7 < 5).then_some(n % 4), "ts": (n % 9 > 0).then_some(n)});
    world.append("events", (0..210).map(event).collect()).await;
    for join in ["JOIN", "LEFT JOIN"] {
        let query = |time| {
            format!(
                "SELECT e.id, c.credit FROM events e {join} customers FOR SYSTEM_TIME AS OF {time} c \
                 ON e.customer = c.id AND c.credit % 5 <> e.id % 5"
            )
        };
        // A time that needs both sides has no span.
        let (by_spans, plain) = (query("e.ts"), query("CASE WHEN c.credit >= 0 THEN e.ts END"));
        for (query, has_spans) in [(&by_spans, true), (&plain, false)] {
            let plan = world.rows(&format!("EXPLAIN {query}")).await.concat();
            assert_eq!(plan.contains("SpanJoin"), has_spans, "{plan}");
        }
        let rows = world.rows(&by_spans).await;
        assert!(rows.len() > 50 && rows == world.rows(&plain).await, "{rows:?}");
    }
}

#[tokio::test]
async fn a_history_ends_with_the_events_that_needed_it() {
    let world = with_events_at(&[15]).await;
    let retention = (TableSettings::RETENTION.to_owned(), Some("86400000".to_owned()));
    world.table("events").await.set_properties([retention].into()).await.unwrap();
    let update = |region, time| json!({"id": 1, "region": region, "_unchanged": ["credit"], "_event_time": time});
    world
        .change(json!([
            {"id": 1, "region": "a", "credit": 7, "_event_time": 10},
            {"id": 2, "region": "gone", "_event_time": 10},
            {"id": 2, "_op": "d", "_event_time": 12},
            update("b", 20),
            update("c", 30),
        ]))
        .await;
    world.refresh("v").await;
    for _ in 0..3 {
        world.pass_hours(24 * 30);
        world.compact("customers").await;
    }
    let history =
        "SELECT region FROM default__frazil.v__history_default_customers WHERE _op <> 'd'";
    world
        .refresher()
        .refresh(&name("v"), &Options { full: true, ..Options::default() })
        .await
        .unwrap();
    assert_eq!(world.rows(history).await, ["a", "b", "c", "gone"], "no event has expired");

    let event = |ts| json!([{"id": ts, "customer": 1, "ts": ts}]);
    world.append("events", event(25)).await;
    world.compact("events").await;
    world.refresh("v").await;
    assert_eq!(
        world.rows("SELECT count(*) FROM default__frazil.v__history_default_customers").await,
        ["2"]
    );
    world.log(json!([update("d", 40)])).await;
    world.append("events", event(45)).await;
    assert_eq!(world.follow("v").await, ["25,b,7", "45,d,7"]);

    world.append("events", event(16)).await;
    let error = world.refresher().refresh(&name("v"), &Options::default()).await.unwrap_err();
    assert!(error.to_string().contains("has given up the versions"), "{error}");
}

#[tokio::test]
async fn a_history_that_lies_beside_its_view_is_moved_with_all_its_versions() {
    let world = with_events_at(&[15]).await;
    let change = |region, time| json!({"id": 1, "region": region, "_event_time": time});
    world.change(json!([change("old", 10), change("new", 20)])).await;
    world.refresh("v").await;
    for _ in 0..3 {
        world.pass_hours(24 * 30);
        world.compact("customers").await;
    }
    let history = world.table_names().await.into_iter().find(|it| it.name.contains("history"));
    let history = history.unwrap();
    assert!(world.lake.rename_table(&history, &name(&history.name).name).await.unwrap());

    world.append("events", json!([{"id": 16, "customer": 1, "ts": 16}])).await;
    world.refresh("v").await;
    assert_eq!(world.rows("FROM v").await, ["15,old,", "16,old,"]);
    assert!(!world.table_names().await.contains(&name(&history.name).name));
}

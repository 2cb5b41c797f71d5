//! Joins with a keyed row as it was at each event's time, and the live view.

use datafusion::logical_expr::LogicalPlan;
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
    world.refresh("v").await;
    assert_eq!(world.rows("FROM v").await, ["2,a"]);
    assert_eq!(world.rows("SELECT count(*) FROM customers_live").await, ["2"]);
}

//! Views that are described, replaced and dropped.

use arrow::datatypes::{DataType, Field};
use frazil_lake::{Operation, Position, Rewrite, TableKind};
use serde_json::{Value, json};

use super::world::{World, name};
use crate::{Options, Outcome, Strategy};

async fn with_events() -> World {
    let world = World::new(0).await;
    world.append("events", json!([{"id": 1, "kind": "a"}, {"id": 3, "kind": "a"}])).await;
    world
}

async fn view_tables(world: &World) -> Vec<String> {
    let tables = world.table_names().await;
    tables.into_iter().map(|table| table.name).filter(|name| name.starts_with('v')).collect()
}

#[tokio::test]
async fn other_queries_are_recomputed_and_describe_says_why() {
    let mut world = with_events().await;
    world.create("theirs", TableKind::Foreign, "1 AS id").await;
    for (query, reason) in [
        ("SELECT id, now() AS seen FROM events", "now()"),
        ("SELECT id FROM events ORDER BY id DESC LIMIT 1", "LIMIT"),
        ("SELECT median(id) m FROM events", "median()"),
        ("SELECT kind, count(*) n FROM events GROUP BY ROLLUP (kind)", "ROLLUP"),
        ("SELECT id FROM events WHERE id NOT IN (SELECT id FROM customers)", "subquery"),
        ("SELECT count(*) n FROM theirs", "another engine"),
    ] {
        world.define(&[("v", query)]);
        let description = world.refresher().describe(&name("v")).await.unwrap();
        assert_eq!(description.strategy, Strategy::Full, "{query}");
        assert!(description.reason.contains(reason), "{query}: {}", description.reason);
        assert_eq!(world.refresh("v").await.reason, Some(description.reason));
        world.assert_equals_query("v", "in full").await;
    }
}

#[tokio::test]
async fn a_replaced_definition_changes_rows_and_columns_in_one_commit() {
    let mut world = with_events().await;
    world.define(&[("v", "SELECT kind, avg(id) x FROM events GROUP BY kind")]);
    world.refresh("v").await;
    assert_eq!(view_tables(&world).await, ["v", "v__groups1"]);
    let before = world.table("v").await.cursor().snapshot.unwrap();

    world.define(&[("v", "SELECT CAST(id / 0 AS STRING) x FROM events")]);
    world.refresher().refresh(&name("v"), &Options::default()).await.unwrap_err();
    assert_eq!(world.rows("FROM v").await, ["a,2.0"]);

    world.define(&[("v", "SELECT max(kind) x, sum(id) total FROM events")]);
    assert_eq!(world.refresh("v").await.outcome, Outcome::Full);
    assert_eq!(view_tables(&world).await, ["v"]);
    world.append("events", json!([{"id": 5, "kind": "b"}])).await;
    assert_eq!(world.follow("v").await, ["b,9"]);
    assert_eq!(world.rows(&format!("FROM v VERSION AS OF {before}")).await, ["a,2.0"]);
}

#[tokio::test]
async fn a_view_that_an_earlier_edition_stored_is_recomputed_once() {
    let mut world = with_events().await;
    world.define(&[("v", "SELECT id FROM events")]);
    world.refresh("v").await;
    let as_before_editions = |position: &mut Position| {
        let mut state: Value = serde_json::from_str(&position.state["refresh"]).unwrap();
        state["fingerprint"] = "9410385e9b3891bbc86de1e0".into();
        position.state.insert("refresh".into(), state.to_string()).is_some()
    };
    let no_files = Rewrite::new(Operation::Overwrite);
    world.table("v").await.rewrite(&no_files, as_before_editions).await.unwrap();
    assert_eq!(world.refresh("v").await.outcome, Outcome::Full);
    assert_eq!(world.refresh("v").await.outcome, Outcome::Unchanged);
}

#[tokio::test]
async fn a_change_deep_in_a_list_of_values_replaces_the_view() {
    let mut world = with_events().await;
    for last in ["1", "3"] {
        let ids = format!("(VALUES (5), (6), (7), (8), (9), (10), ({last})) chosen (id)");
        world.define(&[("v", &format!("SELECT id FROM events JOIN {ids} USING (id)"))]);
        world.refresh("v").await;
        assert_eq!(world.rows("FROM v").await, [last]);
    }
}

#[tokio::test]
async fn a_view_over_a_replaced_view_follows_it() {
    let mut world = with_events().await;
    let outer = ("w", "SELECT max(x) x FROM v");
    for (inner, expected) in [("id", "3"), ("id + 1", "4"), ("kind", "a"), ("id", "3")] {
        world.define(&[("v", &format!("SELECT {inner} AS x FROM events")), outer]);
        world.refresh("w").await;
        assert_eq!(world.rows("FROM w").await, [expected]);
    }
}

#[tokio::test]
async fn a_view_is_not_current_while_a_view_that_it_reads_is_behind() {
    let mut world = with_events().await;
    world.define(&[("v", "SELECT id FROM events"), ("w", "SELECT id FROM v")]);
    let is_current = async || world.refresher().describe(&name("w")).await.unwrap().is_current;
    world.refresh("w").await;
    assert!(is_current().await);
    world.append("events", json!([{"id": 5}])).await;
    assert!(!is_current().await);
}

#[tokio::test]
async fn a_view_is_partitioned_as_declared_and_can_be_partitioned_anew() {
    let mut world = with_events().await;
    for (view, files) in [("v PARTITIONED BY (id)", 2), ("v PARTITIONED BY (kind)", 1)] {
        world.define(&[(view, "SELECT id, kind FROM events")]);
        world.refresh("v").await;
        assert_eq!(world.table("v").await.files().await.unwrap().len(), files);
        assert_eq!(world.rows("FROM v").await, ["1,a", "3,a"]);
    }
}

#[tokio::test]
async fn a_new_input_column_recomputes_only_the_views_that_show_it() {
    let mut world = with_events().await;
    world.define(&[("v", "SELECT sum(id) total FROM events"), ("w", "SELECT * FROM events")]);
    world.refresher().refresh_all(&Options::default()).await;
    let note = vec![Field::new("note", DataType::Utf8, true)];
    world.table("events").await.evolve(&note.into()).await.unwrap();
    world.append("events", json!([{"id": 5, "note": "new"}])).await;
    assert_eq!(world.follow("v").await, ["9"]);
    assert_eq!(world.refresh("w").await.outcome, Outcome::Full);
    assert_eq!(world.rows("SELECT note FROM w WHERE id = 5").await, ["new"]);
}

#[tokio::test]
async fn dropping_a_view_drops_its_helpers_and_holds() {
    let mut world = with_events().await;
    world.define(&[("v", "SELECT count(DISTINCT region) n FROM customers")]);
    world.refresh("v").await;
    let customers = world.table("customers").await;
    assert_eq!(customers.holds().await.unwrap().len(), 1);
    world.refresher().drop_tables(&name("v")).await.unwrap();
    assert!(view_tables(&world).await.is_empty());
    assert!(customers.holds().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_view_neither_takes_over_a_table_nor_reads_itself() {
    let mut world = with_events().await;
    world.define(&[
        ("events", "SELECT 1 AS id"),
        ("v", "SELECT * FROM w"),
        ("w", "SELECT * FROM v"),
    ]);
    let reports = world.refresher().refresh_all(&Options::default()).await;
    let errors: Vec<_> = reports.into_iter().map(|(_, it)| it.unwrap_err().to_string()).collect();
    assert!(errors[0].contains("Give the view another name"), "{errors:?}");
    assert!(errors[1].contains("default.v reads default.w reads default.v"), "{errors:?}");
    world.refresher().drop_tables(&name("events")).await.unwrap();
    assert_eq!(world.rows("SELECT count(*) FROM events").await, ["2"]);
}

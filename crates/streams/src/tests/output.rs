//! What the lines hold.

use super::*;

/// One order updated and one deleted, after consumer `a` has read their inserts.
async fn changes_after_two_inserts(options: PrintOptions) -> Vec<Value> {
    let mut shop = Shop::new().await;
    shop.change(&[("c", 0, "new"), ("c", 2, "new")]).await;
    shop.compact("orders").await;
    shop.print("orders", options.clone()).await;
    shop.change(&[("u", 0, "paid"), ("d", 2, "made up")]).await;
    shop.compact("orders").await;
    shop.print("orders", options).await
}

/// The members that are there, of those named.
fn only(members: &[&str], changes: &[Value]) -> Value {
    let pick = |change: &Value| {
        Value::from_iter(members.iter().filter_map(|name| Some((*name, change.get(name)?.clone()))))
    };
    changes.iter().map(pick).collect()
}

#[tokio::test]
async fn a_delete_in_the_changelog_has_only_its_key() {
    let changes = changes_after_two_inserts(named("a")).await;
    let expected =
        json!([{ "_op": "update", "id": 0, "status": "paid" }, { "_op": "delete", "id": 2 }]);
    assert_eq!(only(&["_op", "id", "status"], &changes), expected);
    assert!(changes[0]["_version"].as_i64() < changes[1]["_version"].as_i64());
}

#[tokio::test]
async fn retractions_carry_the_rows_as_they_were() {
    let changes = changes_after_two_inserts(PrintOptions { retract: true, ..named("a") }).await;
    let expected = json!([
        { "_op": "update_before", "id": 0, "status": "new" },
        { "_op": "update_after", "id": 0, "status": "paid" },
        { "_op": "delete", "id": 2, "status": "new" },
    ]);
    assert_eq!(only(&["_op", "id", "status"], &changes), expected);
}

#[tokio::test]
async fn an_envelope_holds_both_sides_of_an_update() {
    let options = PrintOptions { retract: true, format: Format::DebeziumJson, ..named("a") };
    let changes = changes_after_two_inserts(options).await;
    let expected = json!([
        { "op": "u", "before": { "id": 0, "status": "new" }, "after": { "id": 0, "status": "paid" } },
        { "op": "d", "before": { "id": 2, "status": "new" }, "after": null },
    ]);
    assert_eq!(only(&["op", "before", "after"], &changes), expected);
    assert_eq!(changes[0]["source"]["table"], "orders");
}

#[tokio::test]
async fn an_envelope_writes_unchanged_values_and_bytes_as_debezium_does() {
    let (mut shop, unchanged) = (Shop::new().await, "__debezium_unavailable_value");
    shop.change(&[("c", 0, "new"), ("u", 0, unchanged)]).await;
    shop.send("events", vec![(0, json!({ "id": 0, "tag": "AP8=" }))]).await;
    let options = |format| PrintOptions { format, from: Start::Earliest, ..Default::default() };

    let lines = shop.print("orders", options(Format::Jsonl)).await;
    assert_eq!(only(&["id", "status"], &lines[1..]), json!([{ "id": 0 }]));
    let envelopes = shop.print("orders", options(Format::DebeziumJson)).await;
    assert_eq!(envelopes[1]["after"], json!({ "id": 0, "status": unchanged }));
    let envelopes = shop.print("events", options(Format::DebeziumJson)).await;
    assert_eq!(envelopes[0]["after"]["tag"], "AP8=");
}

#[tokio::test]
async fn a_cursor_that_is_damaged_or_of_another_table_is_refused() {
    let (shop, mut of_events) = (Shop::new().await, None);
    shop.page("events", false, &mut of_events).await;
    for cursor in [of_events, Some("e30".into()), Some("%%".into()), Some(String::new())] {
        let (from, format) = Default::default();
        let request =
            PageRequest { cursor, from, retract: false, format, max_changes: 1, max_bytes: 1 };
        let error = read_page(&shop.lake, &table("orders"), &request).await.unwrap_err();
        assert!(error.to_string().contains("not from a page of shop.orders"), "{error}");
    }
}

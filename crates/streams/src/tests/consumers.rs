//! Where consumers start, when they advance, and how long history waits for them.

use std::io::{self, Write};

use frazil_base::ErrorKind;
use futures::TryStreamExt;

use super::*;
use crate::{Consumer, Op, drop_consumer, list_consumers, reset_consumer};

/// Takes every byte, and then cannot flush.
struct Failing(io::ErrorKind);

async fn print_without_flush(
    shop: &Shop,
    name: &str,
    options: PrintOptions,
    failure: io::ErrorKind,
) -> Result<()> {
    let never = std::future::pending();
    print_changes(&shop.lake, &table(name), options, &mut Failing(failure), never).await
}

impl Write for Failing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Err(self.0.into())
    }
}

async fn lags(shop: &Shop, name: &str) -> Vec<(String, Option<i64>)> {
    let consumers = list_consumers(&shop.lake, &table(name)).await.unwrap();
    consumers.into_iter().map(|consumer| (consumer.name, consumer.lag)).collect()
}

#[tokio::test]
async fn consumers_are_independent_and_can_be_listed_reset_and_dropped() {
    let (mut shop, events) = (Shop::new().await, table("events"));
    shop.add_events([0, 2]).await;
    assert_eq!(ids(&shop.print("events", named("a")).await), [0, 2]);
    shop.add_events([4]).await;
    assert_eq!(ids(&shop.print("events", named("b/../a")).await), [0, 2, 4]);
    let listed = BTreeMap::from_iter(lags(&shop, "events").await);
    assert_eq!(listed, [("a".into(), Some(1)), ("b/../a".into(), Some(0))].into());
    assert_eq!(ids(&shop.print("events", named("a")).await), [4]);

    reset_consumer(&shop.lake, &events, "a", Start::Earliest).await.unwrap();
    drop_consumer(&shop.lake, &events, "b/../a").await.unwrap();
    assert_eq!(lags(&shop, "events").await, [("a".into(), Some(3))]);
    assert_eq!(shop.lake.existing_table(&events).await.unwrap().holds().await.unwrap().len(), 1);
    let missing = drop_consumer(&shop.lake, &events, "b").await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn output_that_was_not_flushed_comes_again() {
    let mut shop = Shop::new().await;
    shop.add_events([0, 2]).await;
    for (failure, is_quiet) in
        [(io::ErrorKind::StorageFull, false), (io::ErrorKind::BrokenPipe, true)]
    {
        let printed = print_without_flush(&shop, "events", named("a"), failure).await;
        assert_eq!(printed.is_ok(), is_quiet);
    }
    assert_eq!(ids(&shop.print("events", named("a")).await), [0, 2]);
}

#[tokio::test]
async fn a_row_of_an_interrupted_step_gets_its_delete() {
    let mut shop = Shop::new().await;
    let options = |name: &str, retract| PrintOptions { retract, ..named(name) };
    let consumers = [options("old", true), options("new", true), options("live", false)];
    shop.change(&[("c", 0, "new")]).await;
    shop.compact("orders").await;
    shop.print("orders", consumers[0].clone()).await;
    shop.change(&[("c", 2, "new")]).await;
    shop.compact("orders").await;
    for options in consumers.clone() {
        print_without_flush(&shop, "orders", options, io::ErrorKind::BrokenPipe).await.unwrap();
    }
    shop.change(&[("d", 2, "")]).await;
    shop.compact("orders").await;
    for options in consumers {
        let last = shop.print("orders", options.clone()).await.pop().unwrap_or_default();
        assert_eq!(json!([last["_op"], last["id"]]), json!(["delete", 2]), "{options:?}");
        assert!(shop.print("orders", options).await.is_empty());
    }
}

#[tokio::test]
async fn each_start_has_its_own_first_changes_and_misses_no_later_one() {
    let mut shop = Shop::new().await;
    shop.change(&[("c", 0, "new"), ("c", 2, "new")]).await;
    shop.compact("orders").await;
    shop.wait(HOUR_MS);
    let between = shop.lake.env().now_ms();
    shop.change(&[("d", 0, "")]).await;
    let starts: [(_, &[i64]); 4] = [
        (Start::Snapshot, &[2]),
        (Start::Earliest, &[0, 2, 0]),
        (Start::Time(between), &[0]),
        (Start::Latest, &[]),
    ];
    let options = |from| PrintOptions { from, ..named(&format!("{from:?}")) };
    for (from, expected) in starts {
        assert_eq!(ids(&shop.print("orders", options(from)).await), expected, "{from:?}");
    }
    shop.change(&[("c", 4, "new")]).await;
    for (from, _) in starts {
        assert_eq!(ids(&shop.print("orders", options(from)).await), [4], "{from:?}");
    }
}

#[tokio::test]
async fn packing_files_adds_nothing_to_a_stream() {
    let mut shop = Shop::new().await;
    for id in 0..3 {
        shop.add_events([id]).await;
    }
    assert_eq!(shop.print("events", named("a")).await.len(), 3);
    shop.compact("events").await;
    let packed = shop.lake.existing_table(&table("events")).await.unwrap();
    assert_eq!(packed.files().await.unwrap().len(), 1);
    assert!(shop.print("events", named("a")).await.is_empty());
}

#[tokio::test]
async fn retention_waits_for_a_consumer_up_to_the_limit_and_then_it_gets_an_error() {
    let mut shop = Shop::new().await;
    for name in ["slow", "gone"] {
        shop.print("orders", PrintOptions { from: Start::Earliest, ..named(name) }).await;
    }
    shop.change(&[("c", 0, "new")]).await;
    let pass_days = async |days| {
        for _ in 0..days {
            shop.compact("orders").await;
            shop.wait(24 * HOUR_MS);
        }
    };
    pass_days(5).await;
    assert_eq!(ids(&shop.print("orders", named("slow")).await), [0]);
    pass_days(7).await;

    let error = shop.try_print("orders", named("gone")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::HistoryLost);
    assert!(error.to_string().contains("frazil consumers reset shop.orders gone"), "{error}");
    assert_eq!(lags(&shop, "orders").await, [("gone".into(), None), ("slow".into(), Some(0))]);
    reset_consumer(&shop.lake, &table("orders"), "gone", Start::Snapshot).await.unwrap();
    assert_eq!(ids(&shop.print("orders", named("gone")).await), [0]);
}

#[tokio::test]
async fn a_consumer_keeps_to_one_of_a_keyed_tables_streams() {
    let shop = Shop::new().await;
    shop.print("orders", named("a")).await;
    let error = shop.try_print("orders", PrintOptions { retract: true, ..named("a") }).await;
    assert!(error.unwrap_err().to_string().contains("without --retract"));
}

#[tokio::test]
async fn a_step_is_arrow_batches_and_only_one_process_can_advance_past_it() {
    let (mut shop, events) = (Shop::new().await, table("events"));
    shop.add_events([0, 1]).await;
    let open = || Consumer::open(&shop.lake, &events, "a", Start::Snapshot, false);
    let (mut first, mut second) = (open().await.unwrap(), open().await.unwrap());
    let step = first.step().await.unwrap();
    let batches: Vec<_> = step.changes.try_collect().await.unwrap();
    let ops: Vec<_> = batches.iter().flat_map(|batch| Op::of_each(batch).unwrap()).collect();
    assert_eq!(ops, [Op::Insert; 2]);

    first.advance(step.end.clone()).await.unwrap();
    assert_eq!(second.advance(step.end).await.unwrap_err().kind(), ErrorKind::NeedsRepair);
}

#[tokio::test]
async fn a_consumer_outlives_a_widened_column_of_its_view_but_not_a_lost_value() {
    let mut shop = Shop::new().await;
    shop.change(&[("c", 0, "new")]).await;
    shop.compact("orders").await;
    let changes_as = async |column: &str| {
        let query = format!("SELECT status, {column} AS orders FROM shop.orders GROUP BY status");
        let replace = format!("CREATE OR REPLACE MATERIALIZED VIEW shop.counts AS {query}");
        Session::new(shop.lake.clone()).run(&replace).await.unwrap();
        shop.refresh().await;
        let changes = shop.try_print("counts", named("a")).await?;
        let each = changes.iter().map(|it| format!("{} {}", it["_op"], it["orders"]));
        Result::<_>::Ok(each.collect::<Vec<_>>().join(", ").replace('"', ""))
    };
    assert_eq!(changes_as("CAST(count(*) AS INT)").await.unwrap(), "insert 1");
    assert_eq!(changes_as("count(*)").await.unwrap(), "");
    assert_eq!(changes_as("count(*) + 1").await.unwrap(), "delete 1, insert 2");
    assert_eq!(changes_as("count(*) + 1.5").await.unwrap(), "delete 2.0, insert 2.5");
    assert_eq!(changes_as("count(*)").await.unwrap_err().kind(), ErrorKind::HistoryLost);
}

#[tokio::test]
async fn empty_lists_and_objects_stay_as_they_were_when_later_values_type_them() {
    let mut shop = Shop::new().await;
    let definitions = "
        CREATE TABLE documents (PRIMARY KEY (id))
        WITH (connector = 'kafka', connection = 'kafka', topic = 'orders', format = 'debezium_json');
        CREATE STREAMING PIPELINE docs AS INSERT INTO shop.docs SELECT * FROM documents;";
    Session::new(shop.lake.clone()).run(definitions).await.unwrap();
    let definitions = Definitions::load(&shop.lake).await.unwrap();
    shop.orders = Ingestor::open(&shop.lake, &definitions, "docs").await.unwrap();
    let view = "CREATE MATERIALIZED VIEW IF NOT EXISTS shop.copy AS SELECT id, a, b FROM shop.docs;
        REFRESH MATERIALIZED VIEW shop.copy";
    let mut changes_after = async |rows: &[(i64, Value, Value)]| {
        let update = |(id, a, b): &(i64, Value, Value)| {
            (*id, json!({ "op": "u", "after": { "id": id, "a": a, "b": b } }))
        };
        shop.send("orders", rows.iter().map(update).collect()).await;
        shop.compact("docs").await;
        Session::new(shop.lake.clone()).run(view).await.unwrap();
        let changes = shop.print("copy", named("a")).await;
        let each = |it: &Value| format!("{} {} {} {}", it["_op"], it["id"], it["a"], it["b"]);
        let mut changes = Vec::from_iter(changes.iter().map(|it| each(it).replace('"', "")));
        changes.sort();
        changes
    };
    let empty = [0, 2].map(|id| (id, json!({}), json!([])));
    assert_eq!(changes_after(&empty).await, ["insert 0 {} []", "insert 2 {} []"]);
    // A view whose columns get another type is computed anew, so the other row comes again too.
    assert_eq!(
        changes_after(&[(2, json!({ "x": 1 }), json!([7]))]).await,
        [
            "delete 0 {x:null} []",
            "delete 2 {x:null} []",
            "insert 0 {x:null} []",
            "insert 2 {x:1} [7]"
        ]
    );
}

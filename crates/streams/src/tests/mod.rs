//! Streams of tables that real pipelines, compactions and refreshes wrote.

mod consumers;
mod folding;
mod output;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use frazil_base::{Clock, Env, Result};
use frazil_definitions::Definitions;
use frazil_formats::{Record, RecordRun};
use frazil_ingest::Ingestor;
use frazil_lake::Lake;
use frazil_lake::catalog::TableName;
use frazil_statements::Session;
use serde_json::{Value, json};

use crate::{Format, PageRequest, PrintOptions, Start, print_changes, read_page};

const HOUR_MS: i64 = 3_600_000;

const DEFINITIONS: &str = "
    CREATE CONNECTION kafka WITH (bootstrap_servers = '127.0.0.1:9');
    CREATE TABLE orders_cdc (id BIGINT, status TEXT, PRIMARY KEY (id))
    WITH (connector = 'kafka', connection = 'kafka', topic = 'orders', format = 'debezium_json');
    CREATE TABLE events_json (id BIGINT, tag BYTES)
    WITH (connector = 'kafka', connection = 'kafka', topic = 'events', format = 'json');
    CREATE TABLE orders_sink
    WITH (connector = 'iceberg', namespace = 'shop', table = 'orders', infer_schema = 'true',
          'changelog.retention' = '1 day', 'consumer.retention' = '10 days');
    CREATE STREAMING PIPELINE orders AS INSERT INTO orders_sink SELECT * FROM orders_cdc;
    CREATE STREAMING PIPELINE events AS INSERT INTO shop.events SELECT * FROM events_json;
    CREATE MATERIALIZED VIEW shop.counts AS
    SELECT status, count(*) AS orders FROM shop.orders GROUP BY status;";

/// The real time, and a lead that tests add to.
#[derive(Default)]
struct Ahead(AtomicI64);

impl Clock for Ahead {
    fn now_ms(&self) -> i64 {
        Env::system().now_ms() + self.0.load(Ordering::Relaxed)
    }
}

struct Shop {
    lake: Lake,
    clock: Arc<Ahead>,
    orders: Ingestor,
    events: Ingestor,
    next_offsets: BTreeMap<(&'static str, i32), i64>,
}

fn table(name: &str) -> TableName {
    TableName::new("shop", name)
}

fn named(consumer: &str) -> PrintOptions {
    PrintOptions { consumer: Some(consumer.into()), ..PrintOptions::default() }
}

fn ids(changes: &[Value]) -> Vec<i64> {
    changes.iter().map(|change| change["id"].as_i64().unwrap()).collect()
}

impl Shop {
    async fn new() -> Self {
        let clock = Arc::new(Ahead::default());
        let lake = Lake::in_memory(Env::system().with_clock(clock.clone()));
        Session::new(lake.clone()).run(DEFINITIONS).await.unwrap();
        let definitions = Definitions::load(&lake).await.unwrap();
        let orders = Ingestor::open(&lake, &definitions, "orders").await.unwrap();
        let events = Ingestor::open(&lake, &definitions, "events").await.unwrap();
        Self { lake, clock, orders, events, next_offsets: BTreeMap::new() }
    }

    fn wait(&self, ms: i64) {
        self.clock.0.fetch_add(ms, Ordering::Relaxed);
    }

    /// One commit. An id's records go to one of two partitions.
    async fn send(&mut self, topic: &'static str, values: Vec<(i64, Value)>) {
        self.wait(1);
        let timestamp_ms = Some(self.lake.env().now_ms());
        let run = |(id, value): (i64, Value)| {
            let partition = (id % 2) as i32;
            let next = self.next_offsets.entry((topic, partition)).or_default();
            let value = Some(value.to_string().into());
            let record = Record {
                offset: frazil_base::Offset(*next),
                timestamp_ms,
                value,
                ..Record::default()
            };
            *next += 1;
            RecordRun { topic: topic.into(), partition, records: vec![record] }
        };
        let runs = values.into_iter().map(run).collect();
        let ingestor = if topic == "orders" { &self.orders } else { &self.events };
        assert_eq!(ingestor.push(runs).await.unwrap().dead_letters, 0);
    }

    async fn add_events(&mut self, ids: impl IntoIterator<Item = i64>) {
        self.send("events", ids.into_iter().map(|id| (id, json!({ "id": id }))).collect()).await;
    }

    /// Each change is Debezium's operation, an id and a status.
    async fn change(&mut self, changes: &[(&str, i64, &str)]) {
        let envelope = |&(op, id, status): &(&str, i64, &str)| {
            let side = if op == "d" { "before" } else { "after" };
            (id, json!({ "op": op, side: { "id": id, "status": status } }))
        };
        self.send("orders", changes.iter().map(envelope).collect()).await;
    }

    async fn compact(&self, name: &str) {
        let options = frazil_compact::Options { force: true, ..Default::default() };
        frazil_compact::compact(&self.lake, &table(name), &options).await.unwrap();
    }

    async fn refresh(&self) {
        Session::new(self.lake.clone()).run("REFRESH MATERIALIZED VIEW shop.counts").await.unwrap();
    }

    async fn try_print(&self, name: &str, options: PrintOptions) -> Result<Vec<Value>> {
        let mut out = Vec::new();
        print_changes(&self.lake, &table(name), options, &mut out, std::future::pending()).await?;
        let lines = str::from_utf8(&out).unwrap().lines();
        Ok(lines.map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    async fn print(&self, name: &str, options: PrintOptions) -> Vec<Value> {
        self.try_print(name, options).await.unwrap()
    }

    /// One page of about two changes. Also says whether there are more.
    async fn page(
        &self,
        name: &str,
        retract: bool,
        cursor: &mut Option<String>,
    ) -> (Vec<Value>, bool) {
        let request = PageRequest {
            cursor: cursor.take(),
            from: Start::Snapshot,
            retract,
            format: Format::Jsonl,
            max_changes: 2,
            max_bytes: usize::MAX,
        };
        let page = read_page(&self.lake, &table(name), &request).await.unwrap();
        *cursor = Some(page.cursor);
        (
            page.changes.iter().map(|raw| serde_json::from_str(raw.get()).unwrap()).collect(),
            page.more,
        )
    }
}

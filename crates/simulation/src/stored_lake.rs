//! A small lake with every stored format in it, as files. Each release leaves one in `lakes/`, and
//! every later release must open it and go on.
//!
//! Iceberg records absolute locations, so the lake is at `memory://lake` wherever its files lie.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use frazil_definitions::Definitions;
use frazil_formats::{Record, RecordRun};
use frazil_ingest::{Ingestor, Summary};
use frazil_lake::Lake;
use frazil_lake::catalog::TableName;
use frazil_refresh::Refresher;
use frazil_streams::{Consumer, Start};
use futures::TryStreamExt;

use crate::cloud::{Cloud, ROOT};

/// Maps each table's name to its metadata file.
pub const CATALOG_FILE: &str = "catalog.json";
const SCRIPT: &str = "
    CREATE TABLE events (id BIGINT) WITH (connector = 'kafka',
      bootstrap_servers = '127.0.0.1:9', topic = 'events', format = 'json', schema_evolution = 'add');
    CREATE STREAMING PIPELINE events_in AS INSERT INTO n.events SELECT * FROM events;
    CREATE TABLE orders (id BIGINT, total BIGINT, PRIMARY KEY (id)) WITH (connector = 'kafka',
      bootstrap_servers = '127.0.0.1:9', topic = 'orders', format = 'debezium_json');
    CREATE STREAMING PIPELINE orders_in AS INSERT INTO n.orders SELECT * FROM orders;
    CREATE MATERIALIZED VIEW n.revenue AS
    SELECT id % 2 AS odd, sum(total) AS total FROM n.orders GROUP BY id % 2;";

pub async fn write(folder: &Path) -> Result<()> {
    ensure!(!folder.exists(), "{} exists, and a stored lake is never changed", folder.display());
    let cloud = Cloud::new(0);
    let lake = &cloud.direct;
    Definitions::from_script(SCRIPT).map_err(|error| anyhow!("{error}"))?.store(lake).await?;
    for (topic, offsets) in [("events", 0..6), ("orders", 0..5), ("orders", 5..6)] {
        push(lake, topic, offsets).await?;
        compact(lake, topic).await?;
    }
    refresh(lake).await?;
    for topic in ["events", "orders"] {
        consume(lake, topic).await?;
        push(lake, topic, 6..8).await?;
    }

    for object in lake.storage().list(&format!("{ROOT}/")).await? {
        let path = folder.join(&object.uri[ROOT.len() + 1..]);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, lake.storage().get_existing(&object.uri).await?)?;
    }
    let mut catalog = BTreeMap::new();
    for namespace in lake.catalog().list_namespaces().await? {
        for name in lake.catalog().list_tables(&namespace).await? {
            let table = lake.existing_table(&name).await?;
            let key = if namespace == "n" { name.name } else { name.to_string() };
            catalog.insert(key, table.loaded().metadata_location.clone());
        }
    }
    Ok(std::fs::write(folder.join(CATALOG_FILE), serde_json::to_string_pretty(&catalog)?)?)
}

/// Offset 2 is broken. Any other is the event of that id, or sets order `offset % 5` to that total.
pub async fn push(lake: &Lake, topic: &str, offsets: Range<i64>) -> Result<Summary> {
    let record = |offset: i64| {
        let value = match topic {
            _ if offset == 2 => "{broken".to_owned(),
            "events" => format!(r#"{{"id":{offset},"undeclared":true}}"#),
            _ => format!(r#"{{"op":"u","after":{{"id":{},"total":{offset}}}}}"#, offset % 5),
        };
        let timestamp_ms = Some(1_700_000_000_000 + offset);
        Record {
            offset: frazil_base::Offset(offset),
            timestamp_ms,
            value: Some(value.into()),
            ..Record::default()
        }
    };
    let run =
        RecordRun { topic: topic.into(), partition: 0, records: offsets.map(record).collect() };
    Ok(ingestor(lake, topic).await?.push(vec![run]).await?)
}

pub async fn ingestor(lake: &Lake, topic: &str) -> Result<Ingestor> {
    Ok(Ingestor::open(lake, &Definitions::load(lake).await?, &format!("{topic}_in")).await?)
}

pub async fn compact(lake: &Lake, table: &str) -> Result<frazil_compact::Report> {
    Ok(frazil_compact::compact(lake, &TableName::new("n", table), &Default::default()).await?)
}

pub async fn refresh(lake: &Lake) -> Result<frazil_refresh::Report> {
    let refresher = Refresher::new(lake.clone(), Definitions::load(lake).await?.into());
    let view = frazil_definitions::TableRef { catalog: None, name: TableName::new("n", "revenue") };
    Ok(refresher.refresh(&view, &Default::default()).await?)
}

/// One step of the table's consumer. That of `orders` retracts.
pub async fn consume(lake: &Lake, table: &str) -> Result<Vec<arrow::array::RecordBatch>> {
    let (name, retracts) = (TableName::new("n", table), table == "orders");
    let mut consumer = Consumer::open(lake, &name, "reader", Start::Earliest, retracts).await?;
    let step = consumer.step().await?;
    let changes = step.changes.try_collect().await?;
    consumer.advance(step.end).await?;
    Ok(changes)
}

//! Every lake that a release has stored still opens, and goes on where it stopped.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use arrow::array::RecordBatch;
use frazil_lake::catalog::{Pointer, PointerStore, TableName};
use frazil_lake::columns::PARTITION;
use frazil_lake::{Lake, Read};
use frazil_refresh::Outcome;
use futures::TryStreamExt;

use crate::cloud::{Cloud, ROOT};
use crate::rows::integer;
use crate::seeds::on_virtual_clock;
use crate::stored_lake::{CATALOG_FILE, compact, consume, ingestor, push, refresh};

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn stored_lakes() -> Vec<PathBuf> {
    let lakes = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("lakes"));
    assert!(!lakes.is_empty());
    lakes
}

/// Loads the files, with their format numbers raised in those whose path holds `newer`.
async fn open(folder: &Path, newer: Option<&str>) -> Result<Lake> {
    let cloud = Cloud::new(1);
    let (storage, mut paths) = (cloud.direct.storage(), entries(folder));
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(entries(&path));
            continue;
        }
        let uri = format!("{ROOT}/{}", path.strip_prefix(folder)?.display());
        let mut content = std::fs::read(&path)?;
        if newer.is_some_and(|part| uri.contains(part)) {
            let text = String::from_utf8(content)?.replace(r#"{"format":1"#, r#"{"format":99"#);
            content = text.replace(r#"{\"format\":1"#, r#"{\"format\":99"#).into();
        }
        storage.put(&uri, content.into()).await?;
    }
    let catalog: BTreeMap<String, String> =
        serde_json::from_slice(&std::fs::read(folder.join(CATALOG_FILE))?)?;
    for (name, location) in &catalog {
        let metadata = &serde_json::from_slice(&storage.get_existing(location).await?)?;
        let (namespace, name) = name.split_once('.').unwrap_or(("n", name));
        cloud
            .pointers
            .insert(&TableName::new(namespace, name), Pointer { location, metadata })
            .await?;
    }
    Ok(cloud.direct.clone())
}

fn values(batches: &[RecordBatch], column: &str) -> Vec<i64> {
    let of_batch = |batch| (0..RecordBatch::num_rows(batch)).map(move |row| (batch, row));
    let places = batches.iter().flat_map(of_batch);
    let mut values: Vec<_> = places.map(|(it, row)| integer(it, column, row).unwrap()).collect();
    values.sort();
    values
}

async fn stored(lake: &Lake, table: &str, column: &str) -> Result<Vec<i64>> {
    let (table, mut batches) = (lake.existing_table(&TableName::new("n", table)).await?, vec![]);
    for file in table.files().await? {
        batches.extend(table.read(&file, Read::default()).try_collect::<Vec<_>>().await?);
    }
    Ok(values(&batches, column))
}

async fn go_on(lake: &Lake) -> Result<()> {
    for topic in ["events", "orders"] {
        let summary = push(lake, topic, 0..10).await?;
        assert_eq!((summary.already_covered, summary.rows), (8, 2));
        let letters = ingestor(lake, topic).await?.dead_letters(9).await?;
        assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.offset.0)), [2]);
        assert_eq!(ingestor(lake, topic).await?.replay().await?.dead_letters, 1);
    }
    for log in ["events", "orders_changelog"] {
        let table = lake.existing_table(&TableName::new("n", log)).await?;
        assert!(table.metadata().current_schema().field_by_name("_partition").is_none());
        let file = table.files().await?.remove(0);
        let oldest: Vec<_> = table.read(&file, Read::columns([PARTITION])).try_collect().await?;
        assert_eq!(oldest[0].column(0).null_count(), 0);
    }
    compact(lake, "events").await?;
    assert_eq!(stored(lake, "events", "id").await?, [0, 1, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(values(&consume(lake, "events").await?, "id"), [6, 7, 8, 9]);

    assert_eq!(compact(lake, "orders").await?.merged_changes(), 4);
    assert_eq!(stored(lake, "orders", "total").await?, [5, 6, 7, 8, 9]);
    assert_eq!(values(&consume(lake, "orders").await?, "total"), [1, 3, 4, 6, 7, 8, 9]);
    // A release that changes what SQL computes recomputes each view once.
    refresh(lake).await?;
    assert_eq!(stored(lake, "revenue", "total").await?, [6 + 8, 5 + 7 + 9]);
    push(lake, "orders", 10..11).await?;
    compact(lake, "orders").await?;
    assert_eq!(refresh(lake).await?.outcome, Outcome::Incremental);
    Ok(())
}

#[test]
fn a_stored_lake_opens_and_goes_on() {
    for folder in stored_lakes() {
        on_virtual_clock(async || go_on(&open(&folder, None).await?).await).unwrap();
    }
}

#[test]
fn a_newer_format_is_refused_with_the_remedy() {
    let folder = stored_lakes().remove(0);
    for part in ["/definitions/", ".metadata.json", "/dead-letters/", "/consumers/", "/holds/"] {
        let outcome = on_virtual_clock(async || {
            let lake = open(&folder, Some(part)).await?;
            lake.existing_table(&TableName::new("n", "orders")).await?.holds().await?;
            ingestor(&lake, "events").await?.dead_letters(1).await?;
            consume(&lake, "events").await.map(drop)
        });
        let error = outcome.expect_err(part).to_string();
        assert!(error.contains("A newer Frazil wrote it"), "{part}: {error}");
    }
}

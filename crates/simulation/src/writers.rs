//! Many writers on one table, on the virtual clock: the real ingest and compaction, with the delays
//! of S3 and Glue and a fixed time in place of a batch's CPU work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use frazil_definitions::Definitions;
use frazil_formats::{Record, RecordRun};
use frazil_ingest::{Ingestor, prepare_tables};
use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::cloud::{CatalogStyle, Cloud, Process};
use crate::plan::sink;

const CPU_TIME: Duration = Duration::from_millis(60);
const COMPACT_EVERY: Duration = Duration::from_secs(5);
const SCRIPT: &str = "
    CREATE TABLE src (id BIGINT)
    WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 't', format = 'json');
    CREATE STREAMING PIPELINE p AS INSERT INTO n.sink SELECT * FROM src;";

#[derive(Debug, Serialize)]
pub struct Figures {
    pub writers: i32,
    pub batches_per_second: f64,
    pub p99_seconds: f64,
    pub requests_per_batch: f64,
    /// Runs of compaction that packed files while the writers were at work.
    pub compactions: usize,
}

pub async fn measure(writers: i32, duration: Duration) -> Result<Figures> {
    let (cloud, started) = (Cloud::new(0), Instant::now());
    let definitions = Definitions::from_script(SCRIPT).map_err(|error| anyhow!("{error}"))?;
    prepare_tables(&cloud.direct, &definitions, &definitions, "p").await?;
    let end = started + duration;
    let all_writers = async {
        let runs = (0..writers).map(|partition| write(&cloud, &definitions, partition, end));
        anyhow::Ok((try_join_all(runs).await?, started.elapsed()))
    };
    let ((runs, elapsed), compactions) = futures::try_join!(all_writers, compact(&cloud, end))?;

    let requests: u64 = runs.iter().map(|(_, requests)| requests).sum();
    let mut times: Vec<_> = runs.into_iter().flat_map(|(times, _)| times).collect();
    times.sort();
    let files = cloud.direct.existing_table(&sink()).await?.files().await?;
    let rows: u64 = files.iter().map(|file| file.rows()).sum();
    ensure!(rows == times.len() as u64, "{} batches of one row gave {rows} rows", times.len());
    Ok(Figures {
        writers,
        batches_per_second: rows as f64 / elapsed.as_secs_f64(),
        p99_seconds: times[times.len() * 99 / 100].as_secs_f64(),
        requests_per_batch: requests as f64 / rows as f64,
        compactions,
    })
}

/// The time that each batch took, and how many requests they made in all.
async fn write(
    cloud: &Arc<Cloud>,
    definitions: &Definitions,
    partition: i32,
    end: Instant,
) -> Result<(Vec<Duration>, u64)> {
    let (process, lake) = Process::start(cloud, CatalogStyle::Pointer, 0);
    let ingestor = Ingestor::open(&lake, definitions, "p").await?;
    let mut times = Vec::new();
    while Instant::now() < end {
        let (started, offset) = (Instant::now(), times.len() as i64);
        sleep(CPU_TIME).await;
        let record = Record {
            offset: frazil_base::Offset(offset),
            value: Some(r#"{"id":1}"#.into()),
            ..Record::default()
        };
        let run = RecordRun { topic: "t".into(), partition, records: vec![record] };
        ingestor.push(vec![run]).await?;
        times.push(started.elapsed());
    }
    Ok((times, process.requests()))
}

async fn compact(cloud: &Arc<Cloud>, end: Instant) -> Result<usize> {
    let (_, lake) = Process::start(cloud, CatalogStyle::Pointer, 0);
    let mut packed = 0;
    while Instant::now() + COMPACT_EVERY < end {
        sleep(COMPACT_EVERY).await;
        let report = frazil_compact::compact(&lake, &sink(), &Default::default()).await?;
        packed += usize::from(report.tables[0].rewritten_files > 0 && Instant::now() < end);
    }
    Ok(packed)
}

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use frazil_base::{Clock, Error};
use frazil_definitions::{Job, RunReport};
use frazil_ingest::{EmbeddedBroker, Producer, Pull};

use super::*;
use crate::{Health, Status, StatusOptions};

const WEEK: Duration = Duration::from_secs(7 * 86_400);
const OFFLINE: StatusOptions = StatusOptions { broker_timeout: None, is_served: false };
const SERVED: StatusOptions =
    StatusOptions { broker_timeout: Some(Duration::from_secs(30)), is_served: true };

/// The system's time, plus some minutes.
#[derive(Default)]
struct Ahead(AtomicI64);

impl Clock for Ahead {
    fn now_ms(&self) -> i64 {
        Env::system().now_ms() + self.0.load(Ordering::Relaxed) * 60_000
    }
}

async fn lake_and_clock(script: &str) -> (Lake, Arc<Ahead>) {
    let clock = Arc::new(Ahead::default());
    let lake = Lake::in_memory(Env::system().with_clock(clock.clone()));
    apply(&lake, script).await;
    (lake, clock)
}

async fn status(lake: &Lake, options: StatusOptions) -> Status {
    let (lake, all) = (lake.clone(), definitions(lake).await);
    tokio::spawn(async move { crate::status(&lake, &all, &options).await }).await.unwrap().unwrap()
}

#[tokio::test]
async fn it_counts_records_dead_letters_rows_and_unmerged_changes() {
    let lake = lake_with(&[SOURCE, PIPELINE, KEYED].concat()).await;
    deliver(&lake, "p", &[r#"{"id":1}"#, "{", r#"{"id":2}"#]).await;
    deliver(&lake, "orders_in", &[r#"{"op":"c","after":{"id":1}}"#]).await;
    let status = status(&lake, OFFLINE).await;
    let pipeline = &status.pipelines[1];
    assert_eq!((pipeline.records, pipeline.dead_letters, pipeline.partitions[0].next.0), (3, 1, 3));
    let tables: Vec<_> =
        status.tables.iter().map(|it| (it.name.as_str(), it.rows, it.unmerged_changes)).collect();
    assert_eq!(
        tables,
        [("shop.orders", 0, Some(1)), ("shop.orders_changelog", 1, None), ("web.events", 2, None)]
    );
    assert_eq!(status.problems(None, WEEK), [""; 0]);
}

#[tokio::test]
async fn a_pipeline_that_nothing_runs_is_a_problem_until_it_is_stopped() {
    let (lake, clock) = lake_and_clock(&[SOURCE, PIPELINE].concat()).await;
    let health = async || status(&lake, OFFLINE).await.pipelines[0].health;
    assert_eq!(health().await, Health::Unattended);
    deliver(&lake, "p", &["{}"]).await;
    assert_eq!(health().await, Health::Flowing);
    clock.0.store(10, Ordering::Relaxed);
    assert_eq!(
        status(&lake, OFFLINE).await.problems(None, WEEK),
        ["pipeline p has nothing to run it"]
    );
    sql(&lake, "STOP PIPELINE p").await;
    assert_eq!(health().await, Health::Stopped);
    assert_eq!(status(&lake, OFFLINE).await.problems(Some(Duration::ZERO), WEEK), [""; 0]);
}

#[tokio::test]
async fn a_failed_run_is_a_problem() {
    let lake = events_lake().await;
    let failure = Error::needs_repair("the topic was recreated");
    RunReport::record(&lake, &Job::Ingest("p".into()), Some(&failure), Default::default())
        .await
        .unwrap();
    assert_eq!(
        status(&lake, OFFLINE).await.problems(None, WEEK),
        ["pipeline p is failing: the topic was recreated"]
    );
    assert_has(&sql(&lake, "DESCRIBE PIPELINE p").await[0], "Failed");
}

#[tokio::test]
async fn lag_is_the_wait_of_the_oldest_unread_record() {
    let broker = EmbeddedBroker::start().unwrap();
    broker.create_topic("events", 1).unwrap();
    let (lake, clock) =
        lake_and_clock(&(SOURCE.replace("127.0.0.1:9", broker.address()) + PIPELINE)).await;
    let producer = Producer::connect(broker.address()).unwrap();
    producer.send("events", None, None, Some(b"{}")).unwrap();
    producer.flush().unwrap();
    let (minute, hour) = (Some(Duration::from_mins(1)), Some(Duration::from_hours(1)));

    clock.0.store(3, Ordering::Relaxed);
    let behind = status(&lake, SERVED).await;
    assert_has(&behind.problems(minute, WEEK)[0], "1 records behind");
    assert_eq!(behind.problems(hour, WEEK), [""; 0]);
    clock.0.store(10, Ordering::Relaxed);
    assert_eq!(status(&lake, SERVED).await.pipelines[0].health, Health::Stuck);

    ingestor(&lake, "p").await.pull(&Pull::default()).await.unwrap();
    clock.0.store(100, Ordering::Relaxed);
    let quiet = status(&lake, SERVED).await;
    assert_eq!((quiet.pipelines[0].health, quiet.problems(minute, WEEK)), (Health::Idle, vec![]));
    let unasked = status(&lake, StatusOptions { broker_timeout: None, ..SERVED }).await;
    assert_has(&unasked.problems(minute, WEEK)[0], "cannot be measured");

    sql(&lake, "STOP PIPELINE p").await;
    producer.send("events", None, None, Some(b"{}")).unwrap();
    producer.flush().unwrap();
    let stopped = status(&lake, SERVED).await;
    assert_eq!(stopped.pipelines[0].lag_records, Some(1));
    assert_eq!(stopped.problems(minute, WEEK), [""; 0]);
}

#[tokio::test]
async fn the_error_of_a_view_goes_with_its_query() {
    let lake = events_lake().await;
    deliver(&lake, "p", &[r#"{"id":0}"#]).await;
    let view = "CREATE OR REPLACE MATERIALIZED VIEW web.v AS SELECT 1 / id AS n FROM web.events";
    sql(&lake, view).await;
    refusal(&lake, "REFRESH web.v").await;
    assert!(status(&lake, OFFLINE).await.views[0].last_error.is_some());
    sql(&lake, &view.replace("1 / id", "1 + id")).await;
    assert!(status(&lake, OFFLINE).await.views[0].last_error.is_none());
}

#[tokio::test]
async fn dead_letters_are_a_problem_once_they_are_old() {
    let (lake, clock) = lake_and_clock(&[SOURCE, PIPELINE].concat()).await;
    deliver(&lake, "p", &["{"]).await;
    let served = StatusOptions { is_served: true, ..OFFLINE };
    assert_eq!(status(&lake, served).await.problems(None, WEEK), [""; 0]);
    clock.0.store(8 * 24 * 60, Ordering::Relaxed);
    assert_has(&status(&lake, served).await.problems(None, WEEK)[0], "the oldest for 192 h");
}

#[tokio::test]
async fn a_deployed_table_names_the_columns_that_athena_does_not_read() {
    let lake = lake_with("CREATE TABLE n.t (id UUID, n INT, shift ROW<begins TIME>)").await;
    assert_eq!(status(&lake, OFFLINE).await.tables[0].notes, [""; 0]);
    let deployment = r#"{"format": 1, "pipelines": {}}"#;
    lake.storage()
        .put(&lake.path(frazil_lake::Kind::Deployment, ""), deployment.into())
        .await
        .unwrap();
    assert_has(&status(&lake, OFFLINE).await.tables[0].notes[0], "of id, shift.begins.");
}

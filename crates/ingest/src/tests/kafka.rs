use std::sync::Arc;
use std::time::Duration;

use frazil_base::ErrorKind;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{EmbeddedBroker, Preview, Producer, Pull};

const PATIENCE: Duration = Duration::from_secs(60);

struct Kafka {
    broker: EmbeddedBroker,
    producer: Producer,
}

impl Kafka {
    fn with(topics: &[(&str, i32)]) -> Self {
        let broker = EmbeddedBroker::start().unwrap();
        topics
            .iter()
            .for_each(|(name, partitions)| broker.create_topic(name, *partitions).unwrap());
        Self { producer: Producer::connect(broker.address()).unwrap(), broker }
    }

    fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = String>) {
        for value in values {
            self.producer.send(topic, Some(partition), None, Some(value.as_bytes())).unwrap();
        }
        self.producer.flush().unwrap();
    }

    fn send_ids(&self, partition: i32, ids: std::ops::Range<i64>) {
        self.send("t", partition, ids.map(id_record));
    }

    fn script(&self, options: &str) -> String {
        ids_script(&format!(", bootstrap_servers = '{}'{options}", self.broker.address()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_pulls_drain_every_partition_once() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 3)]));
    let (ingestor, pull) = (open(&lake, &kafka.script("")).await, Pull::default());
    kafka.send_ids(0, 0..500);
    kafka.send_ids(2, 500..1000);
    assert_eq!(ingestor.lag(PATIENCE).await.unwrap(), 1000);
    assert!(ingestor.waiting_since(PATIENCE).await.unwrap().is_some());
    let previewed = ingestor.preview(Preview::Next, 7).await.unwrap().remove(0);
    assert_eq!(previewed.rows.iter().map(|batch| batch.num_rows()).sum::<usize>(), 7);

    let (one, other) = tokio::join!(ingestor.pull(&pull), ingestor.pull(&pull));
    assert_eq!((one.unwrap().lag, other.unwrap().lag), (Some(0), Some(0)));
    kafka.send_ids(0, 1000..1001);
    let lone = ingestor.pull(&pull).await.unwrap();
    assert_eq!((lone.records, lone.already_covered), (1, 0));
    assert_eq!(ingestor.pull(&pull).await.unwrap().commits, 0);
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..=1000));
    assert_eq!(ingestor.waiting_since(PATIENCE).await.unwrap(), None);
}

#[tokio::test]
async fn shards_share_the_partitions_and_latest_holds_between_runs() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 2)]));
    let ingestor = open(&lake, &kafka.script(", 'scan.startup.mode' = 'latest-offset'")).await;
    let shard = |index| Pull { shard: Some((index, 2)), ..Pull::default() };
    kafka.send_ids(0, 0..2);
    ingestor.pull(&shard(0)).await.unwrap();
    kafka.send_ids(0, 2..3);
    kafka.send_ids(1, 3..4);
    ingestor.pull(&shard(1)).await.unwrap();
    assert_eq!(ids(&lake, "out").await, [3]);
    ingestor.pull(&shard(0)).await.unwrap();
    assert_eq!(ids(&lake, "out").await, [2, 3]);
}

#[tokio::test]
async fn a_recreated_topic_stops_the_run_whether_it_is_shorter_or_longer() {
    let (lake, old) = (lake(), Kafka::with(&[("t", 1)]));
    old.send_ids(0, 0..5);
    open(&lake, &old.script("")).await.pull(&Pull::default()).await.unwrap();
    let new = Kafka::with(&[("t", 1)]);
    let ingestor = open(&lake, &new.script("")).await;
    for more in [0..2, 2..9] {
        new.send_ids(0, more);
        let error = ingestor.pull(&Pull::default()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::NeedsRepair && error.to_string().contains("recreated"),
            "{error}"
        );
    }
    assert_eq!(ids(&lake, "out").await.len(), 5);
}

#[tokio::test]
async fn records_lost_to_retention_stop_the_run() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let ingestor = open(&lake, &kafka.script("")).await;
    kafka.send_ids(0, 0..1);
    ingestor.pull(&Pull::default()).await.unwrap();
    kafka.send("t", 0, std::iter::repeat_n(" ".repeat(900_000), 8));
    assert!(ingestor.pull(&Pull::default()).await.unwrap_err().to_string().contains("retention"));
}

#[tokio::test]
async fn a_pattern_makes_a_table_for_each_topic_and_one_failure_stops_no_other() {
    let (lake, kafka) = (lake(), Kafka::with(&[("db.a", 1), ("db.bad", 1), ("other", 1)]));
    let script = format!(
        "CREATE TABLE src WITH (connector = 'kafka', bootstrap_servers = '{}', topic_pattern = 'db[.].*', format = 'json', bad_data = 'fail');
         CREATE TABLE dst WITH (connector = 'iceberg', namespace = 'n', table = '{{table}}');
         CREATE STREAMING PIPELINE p AS INSERT INTO dst SELECT * FROM src;",
        kafka.broker.address()
    );
    let ingestor = open(&lake, &script).await;
    kafka.send("db.a", 0, [id_record(1)]);
    kafka.send("db.bad", 0, ["{".to_owned()]);
    assert!(ingestor.pull(&Pull::default()).await.unwrap_err().to_string().contains("db.bad"));
    kafka.broker.create_topic("db.new", 1).unwrap();
    kafka.send("db.new", 0, [id_record(2)]);
    ingestor.pull(&Pull::default()).await.unwrap_err();
    assert_eq!((ids(&lake, "a").await, ids(&lake, "new").await), (vec![1], vec![2]));
    let failing = |table: &crate::TableProgress| table.report.last_error.is_some();
    assert_eq!(
        Vec::from_iter(ingestor.progress().await.unwrap().iter().map(failing)),
        [false, true, false]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn following_commits_what_came_before_the_stop() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let mut definitions = Definitions::from_script(&kafka.script("")).unwrap();
    definitions.store(&lake).await.unwrap();
    let ingestor = Ingestor::open(&lake, &definitions, "p").await.unwrap();
    kafka.send_ids(0, 0..2);
    let (committed, mut commits) = tokio::sync::mpsc::unbounded_channel();
    let progress = move |summary: &Summary| committed.send(summary.rows).unwrap();
    let (pull, stop) =
        (Pull { progress: Some(Arc::new(progress)), ..Pull::default() }, CancellationToken::new());
    let token = stop.clone();
    let following = tokio::spawn(async move { ingestor.follow(&pull, token).await });
    assert_eq!(tokio::time::timeout(PATIENCE, commits.recv()).await.unwrap(), Some(2));
    kafka.send_ids(0, 2..3);
    stop.cancel();
    following.await.unwrap();
    assert_eq!(ids(&lake, "out").await, [0, 1, 2]);
}

use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Deadline, ErrorKind, ManualClock};
use frazil_lake::{Operation, Rewrite};

use super::*;
use crate::ingestor::Reads;
use crate::{EmbeddedBroker, Preview, Producer, Pull};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Kafka {
    pub broker: EmbeddedBroker,
    producer: Producer,
}

impl Kafka {
    pub fn with(topics: &[(&str, i32)]) -> Self {
        let broker = EmbeddedBroker::start().unwrap();
        topics
            .iter()
            .for_each(|(name, partitions)| broker.create_topic(name, *partitions).unwrap());
        Self { producer: Producer::connect(broker.address()).unwrap(), broker }
    }

    pub fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = String>) {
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
async fn a_pattern_passes_over_a_topic_only_while_neither_it_nor_its_table_moves() {
    let (lake, kafka) = (lake(), Kafka::with(&[("db.a", 2), ("db.b", 1), ("db.empty", 1)]));
    let script = format!(
        "CREATE TABLE src WITH (connector = 'kafka', bootstrap_servers = '{}', topic_pattern = 'db[.].*', format = 'json');
         CREATE TABLE copies WITH (connector = 'iceberg', namespace = 'n', table = '{{table}}');
         CREATE STREAMING PIPELINE p AS INSERT INTO copies SELECT * FROM src",
        kafka.broker.address()
    );
    let (ingestor, pull) = (open(&lake, &script).await, Pull::default());
    let unmoved = async || {
        let Reads::Kafka(source) = &ingestor.reads else { unreachable!() };
        let topics = source.broker.topics(None, PATIENCE).await.unwrap();
        Vec::from_iter(ingestor.last_runs.unmoved(&lake, &*source.broker, topics).await.unwrap())
    };
    kafka.send("db.a", 0, [id_record(1)]);
    kafka.send("db.b", 0, [id_record(2)]);
    assert_eq!(ingestor.pull(&pull).await.unwrap().records, 2);
    assert_eq!(unmoved().await, ["db.a", "db.b", "db.empty"]);
    assert_eq!(ingestor.pull(&pull).await.unwrap().lag, Some(0));

    kafka.send("db.a", 1, [id_record(3)]);
    kafka.send("db.empty", 0, [id_record(4)]);
    assert_eq!(unmoved().await, ["db.b"]);
    assert_eq!(ingestor.pull(&pull).await.unwrap().records, 2);

    lake.catalog().drop_table(table(&lake, "b").await.name()).await.unwrap();
    assert_eq!(unmoved().await, ["db.a", "db.empty"]);
    assert_eq!(ingestor.pull(&pull).await.unwrap().records, 1);
    assert_eq!(ids(&lake, "b").await, [2]);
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

#[tokio::test]
async fn a_run_tells_of_each_commit_and_a_stopped_one_takes_nothing() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let ingestor = open(&lake, &kafka.script("")).await;
    kafka.send_ids(0, 0..2);
    let (committed, mut commits) = tokio::sync::mpsc::unbounded_channel();
    let progress = move |summary: &Summary| committed.send(summary.rows).unwrap();
    let pull = Pull { progress: Some(Arc::new(progress)), ..Pull::default() };
    ingestor.pull(&pull).await.unwrap();
    assert_eq!(commits.try_recv(), Ok(2));
    kafka.send_ids(0, 2..3);
    pull.stop.cancel();
    assert_eq!(ingestor.pull(&pull).await.unwrap().rows, 0);
    ingestor.pull(&Pull::default()).await.unwrap();
    assert_eq!(ids(&lake, "out").await, [0, 1, 2]);
}

#[tokio::test]
async fn topics_that_come_after_latest_was_fixed_are_read_from_their_beginning() {
    for first_topics in [&[][..], &[("db.old", 1)]] {
        let (lake, kafka) = (lake(), Kafka::with(first_topics));
        let script = format!(
            "CREATE TABLE src (id BIGINT) WITH (connector = 'kafka', bootstrap_servers = '{}',
               topic_pattern = 'db[.].*', format = 'json', 'source.offset' = 'latest');
             CREATE STREAMING PIPELINE p AS INSERT INTO n.\"{{table}}\" SELECT * FROM src;",
            kafka.broker.address()
        );
        first_topics.iter().for_each(|(topic, _)| kafka.send(topic, 0, [id_record(-1)]));
        // A run with no time left reads nothing, and still fixes the moment for every topic.
        let hurried = Pull { deadline: Deadline::after(Duration::ZERO), ..Pull::default() };
        open(&lake, &script).await.pull(&hurried).await.unwrap();
        kafka.broker.create_topic("db.new", 1).unwrap();
        kafka.send("db.new", 0, (0..6).map(id_record));
        first_topics.iter().for_each(|(topic, _)| kafka.send(topic, 0, [id_record(7)]));

        let ingestor = open(&lake, &script).await;
        assert_eq!(ingestor.lag(PATIENCE).await.unwrap(), 6 + first_topics.len() as u64);
        ingestor.pull(&Pull::default()).await.unwrap();
        assert_eq!(ids(&lake, "new").await, Vec::from_iter(0..6));
        if !first_topics.is_empty() {
            assert_eq!(ids(&lake, "old").await, [7]);
        }
    }
}

#[tokio::test]
async fn an_event_only_wakes_a_run_and_one_that_is_covered_needs_no_broker() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 2)]));
    let (ingestor, pull) = (open(&lake, &kafka.script("")).await, Pull::default());
    kafka.send_ids(0, 0..5);
    kafka.send_ids(1, 5..6);
    let event = || run_of(2, [id_record(-1)]);
    assert_eq!(ingestor.wake(event(), &pull).await.unwrap().rows, 6);

    let cut_off = open(&lake, &ids_script("")).await;
    assert_eq!(cut_off.wake(event(), &pull).await.unwrap().already_covered, 1);

    kafka.send_ids(1, 6..7);
    ingestor.pull_beside_trigger(&pull).await.unwrap();
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..7));
}

#[tokio::test]
async fn a_first_sweep_reads_on_after_it_has_committed_its_start() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let ingestor = open(&lake, &kafka.script(", 'source.offset' = 'group', group_id = 'g'")).await;
    kafka.send_ids(0, 0..3);
    assert_eq!(ingestor.sweep(&Pull::default()).await.unwrap().rows, 3);
}

#[tokio::test]
async fn a_sweep_leaves_a_partition_to_its_trigger_until_that_is_silent_or_behind() {
    let (clock, env) = ManualClock::at(Env::system().now_ms());
    let (lake, kafka) = (Lake::in_memory(env), Kafka::with(&[("t", 2)]));
    let (ingestor, pull) = (open(&lake, &kafka.script("")).await, Pull::default());
    let sweep = async || ingestor.sweep(&pull).await.map(|it| (it.rows, it.lag)).unwrap();
    kafka.send_ids(0, 0..2);
    assert_eq!(sweep().await, (2, Some(0)));
    kafka.send_ids(0, 2..5);
    assert_eq!(sweep().await, (0, Some(3)));
    clock.advance(61_000);
    assert_eq!(sweep().await, (3, Some(0)));
    kafka.send_ids(0, 5..10_006);
    assert_eq!(sweep().await, (10_001, Some(0)));
}

#[tokio::test]
async fn an_event_is_not_acknowledged_until_the_broker_has_given_its_records() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let ingestor = open(&lake, &kafka.script("")).await;
    let brief = Pull { deadline: Deadline::after(Duration::ZERO), ..Pull::default() };
    kafka.send_ids(0, 0..1);
    let error = ingestor.wake(run_of(1, [id_record(1)]), &brief).await.unwrap_err();
    assert!(error.to_string().contains("offset 1 of topic t partition 0"), "{error}");

    kafka.send_ids(0, 1..2);
    ingestor.wake(run_of(1, [id_record(1)]), &Pull::default()).await.unwrap();
    assert_eq!(ids(&lake, "out").await, [0, 1]);
}

#[tokio::test]
async fn two_pipelines_that_start_at_one_group_both_get_every_record() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let script = kafka.script(", group_id = 'g', 'source.offset' = 'group'")
        + "CREATE STREAMING PIPELINE q AS INSERT INTO n.copy SELECT * FROM src";
    let definitions = Definitions::from_script(&script).unwrap();
    kafka.send_ids(0, 0..3);
    for (pipeline, table) in [("p", "out"), ("q", "copy")] {
        let ingestor = Ingestor::open(&lake, &definitions, pipeline).await.unwrap();
        ingestor.pull(&Pull::default()).await.unwrap();
        assert_eq!(ids(&lake, table).await, [0, 1, 2]);
    }
}

#[tokio::test]
async fn a_group_with_no_offsets_falls_back_to_latest_if_told_to() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let options =
        ", group_id = 'g', 'source.offset' = 'group', 'properties.auto.offset.reset' = 'latest'";
    let ingestor = open(&lake, &kafka.script(options)).await;
    for ids in [0..2, 2..4] {
        kafka.send_ids(0, ids);
        ingestor.pull(&Pull::default()).await.unwrap();
    }
    assert_eq!(ids(&lake, "out").await, [2, 3]);
}

#[tokio::test]
async fn a_lost_files_records_are_read_again_into_their_old_places() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let options =
        format!(", format = 'debezium_json', bootstrap_servers = '{}'", kafka.broker.address());
    let with_query =
        async |query| open(&lake, &script("(id BIGINT PRIMARY KEY)", &options, query)).await;
    let ingestor = with_query("SELECT id, 6 / (id - 3) AS n FROM src").await;
    for ids in [0..2, 2..6, 6..8] {
        kafka.send(
            "t",
            0,
            ids.map(|id| format!(r#"{{"op":"c","after":{{"id":{id}}},"source":{{}}}}"#)),
        );
        ingestor.pull(&Pull::default()).await.unwrap();
    }
    let (log, columns) =
        (table(&lake, "out_changelog").await, ["_offset", "id", "_source", "_version"]);
    let before = rows(&lake, "out_changelog", &columns).await;
    let lost = log.files().await.unwrap().into_iter().find(|file| file.rows() == 3).unwrap();
    lake.storage().delete(&[lost.path().to_owned()]).await.unwrap();

    // Offset 3 would give a row now, which is for its dead letter's replay to land.
    let mended = with_query("SELECT id, id AS n FROM src").await;
    let files = mended
        .read_again(
            &log,
            &log.files().await.unwrap(),
            "p:t",
            0,
            &[Offset(2)..Offset(4), Offset(4)..Offset(6)],
        )
        .await
        .unwrap();
    assert_eq!(table(&lake, "out_changelog").await.position(), log.position());
    let rewrite =
        Rewrite { removed: vec![lost], added: files, ..Rewrite::new(Operation::Overwrite) };
    log.rewrite(&rewrite, |_| true).await.unwrap();
    assert_eq!(rows(&lake, "out_changelog", &columns).await, before);
    let times = rows(&lake, "out_changelog", &["_offset", "_ingested_at"]).await;
    assert!(
        times
            .iter()
            .map(|row| row[2..].parse::<chrono::DateTime<chrono::Utc>>().unwrap())
            .is_sorted()
    );
}

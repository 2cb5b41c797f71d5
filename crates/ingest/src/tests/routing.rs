//! One topic whose records go to tables by a field, and tables that differ under one pattern.

use super::kafka::{Kafka, PATIENCE};
use super::*;
use crate::Pull;

fn source(kafka: &Kafka, options: &str) -> String {
    format!(
        "CREATE TABLE src (id BIGINT, type TEXT) WITH (connector = 'kafka', format = 'json',
           bootstrap_servers = '{}', {options});",
        kafka.broker.address()
    )
}

fn routed(kafka: &Kafka, max_tables: usize) -> String {
    source(kafka, "topic = 't'")
        + &format!(
            r#"CREATE STREAMING PIPELINE p WITH (max_tables = {max_tables})
               AS INSERT INTO n."{{type}}" SELECT * FROM src;"#
        )
}

fn typed((id, kind): (i64, &str)) -> String {
    serde_json::json!({ "id": id, "type": kind }).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_pulls_put_each_record_into_the_table_of_its_value_once() {
    let (lake, kafka, pull) = (lake(), Kafka::with(&[("t", 2)]), Pull::default());
    let script = routed(&kafka, 50);
    let (one, other) = (open(&lake, &script).await, open(&lake, &script).await);
    for round in 0..3 {
        for (partition, kinds) in [(0, ["view", "Buy"]), (1, ["buy", ""])] {
            let first = round * 4 + i64::from(partition) * 2;
            kafka.send("t", partition, (first..).zip(kinds).map(typed));
        }
        let (one, other) = tokio::join!(one.pull(&pull), other.pull(&pull));
        one.and(other).unwrap();
    }
    assert_eq!(ids(&lake, "view").await, [0, 4, 8]);
    assert_eq!(ids(&lake, "buy").await, [1, 2, 5, 6, 9, 10]);
    assert_eq!(ids(&lake, "unrouted").await, [3, 7, 11]);
    assert_eq!(one.lag(PATIENCE).await.unwrap(), 0);
}

#[tokio::test]
async fn a_value_past_the_limit_or_with_a_taken_name_stays_unrouted() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    push_ids(&open(&lake, &ids_script("")).await, 100..101).await.unwrap();
    let ingestor = open(&lake, &routed(&kafka, 2)).await;
    for records in [[(0, "out"), (1, "a")], [(2, "b"), (3, "a")]] {
        kafka.send("t", 0, records.map(typed));
        ingestor.pull(&Pull::default()).await.unwrap();
    }
    assert_eq!((ids(&lake, "out").await, ids(&lake, "a").await), (vec![100], vec![1, 3]));
    assert_eq!(ids(&lake, "unrouted").await, [0, 2]);
}

#[tokio::test]
async fn one_topic_of_a_pattern_has_its_own_query_and_another_is_left_out() {
    let (lake, kafka) = (lake(), Kafka::with(&[("plain", 1), ("masked", 1), ("secret", 1)]));
    let script = source(&kafka, "topic_pattern = '[a-z]+', exclude_tables = 'secret'")
        + r#"CREATE STREAMING PIPELINE p AS INSERT INTO n."{table}" SELECT * FROM src;
             CREATE OVERRIDE p.masked AS SELECT id, left(type, 1) AS type FROM src"#;
    for topic in ["plain", "masked", "secret"] {
        kafka.send(topic, 0, [typed((1, "text"))]);
    }
    open(&lake, &script).await.pull(&Pull::default()).await.unwrap();
    assert_eq!(rows(&lake, "plain", &["type"]).await, ["text"]);
    assert_eq!(rows(&lake, "masked", &["type"]).await, ["t"]);
    assert!(lake.table(&TableName::new("n", "secret")).await.unwrap().is_none());
}

const MASK: &str = "CREATE OVERRIDE p.signup AS SELECT -1 AS id FROM src;";

#[tokio::test]
async fn a_replay_lets_through_nothing_that_was_to_be_masked_or_left_out() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    let script = routed(&kafka, 50).replace("'t'", "'t', exclude_tables = 'secret'") + MASK;
    kafka.send("t", 0, [(0, "signup"), (1, "secret"), (2, "view")].map(typed));
    let mistyped = script.replace("type TEXT", "type BIGINT").replace("SELECT *", "SELECT id");
    let mistyped = open(&lake, &mistyped).await;
    assert_eq!(mistyped.pull(&Pull::default()).await.unwrap().dead_letters, 3);
    let mended = open(&lake, &script).await;
    assert_eq!(mended.replay().await.unwrap().dead_letters, 1);
    assert_eq!(ids(&lake, "unrouted").await, [2]);
}

#[tokio::test]
async fn a_slip_in_an_overrides_name_stops_the_run() {
    let (lake, kafka) = (lake(), Kafka::with(&[("t", 1)]));
    kafka.send("t", 0, [typed((7, "signups"))]);
    let script = routed(&kafka, 50) + MASK;
    let error = open(&lake, &script).await.pull(&Pull::default()).await.unwrap_err();
    assert!(error.to_string().contains("Correct the name"), "{error}");
    let mended = open(&lake, &script.replace("p.signup", "p.signups")).await;
    mended.pull(&Pull::default()).await.unwrap();
    assert_eq!(ids(&lake, "signups").await, [-1]);
}

#[tokio::test]
async fn a_name_that_is_freed_gets_its_override_and_one_that_is_taken_gets_no_row() {
    let (lake, kafka, pull) = (lake(), Kafka::with(&[("t", 1)]), Pull::default());
    let (other, name) = (ids_script(""), TableName::new("n", "out"));
    push_ids(&open(&lake, &other).await, 100..101).await.unwrap();
    kafka.send("t", 0, [typed((0, "out"))]);
    open(&lake, &routed(&kafka, 50)).await.pull(&pull).await.unwrap();

    lake.drop_table(&name, None).await.unwrap();
    let masked = open(&lake, &(routed(&kafka, 50) + &MASK.replace("signup", "out"))).await;
    kafka.send("t", 0, [typed((1, "out"))]);
    masked.pull(&pull).await.unwrap();
    assert_eq!((ids(&lake, "out").await, ids(&lake, "unrouted").await), (vec![-1], vec![0]));

    lake.drop_table(&name, None).await.unwrap();
    push_ids(&open(&lake, &other).await, 100..101).await.unwrap();
    kafka.send("t", 0, [typed((2, "out"))]);
    assert!(masked.pull(&pull).await.unwrap_err().to_string().contains("has taken the name"));
    assert_eq!(ids(&lake, "out").await, [100]);
}

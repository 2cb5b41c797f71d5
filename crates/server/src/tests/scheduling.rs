//! One server, from its first definition to its shutdown.

use frazil_ingest::Producer;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{ServeOptions, Server};

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect(what);
}

fn pipeline(name: &str, broker: &str) -> String {
    format!(
        "CREATE TABLE {name}_json (id BIGINT)
         WITH (connector = 'kafka', bootstrap_servers = '{broker}', topic = '{name}', format = 'json');
         CREATE STREAMING PIPELINE {name} WITH (checkpoint_interval = '100 ms', bad_data = 'fail')
         AS INSERT INTO app.{name} SELECT * FROM {name}_json;"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn new_definitions_run_beside_a_failing_pipeline_and_show_in_the_metrics() {
    let (lake, stop) = (Lake::in_memory(Env::system()), CancellationToken::new());
    let options = ServeOptions {
        listen: ANY_PORT,
        job_interval: Some(Duration::from_millis(200)),
        ..ServeOptions::default()
    };
    let server = Server::bind(lake.clone(), options).await.unwrap();
    let site = Site::at(lake, server.address());
    let running = tokio::spawn(server.run(stop.clone().cancelled_owned()));

    let broker = &site.broker;
    let producer = Producer::connect(broker.address()).unwrap();
    for (topic, value) in [("good", r#"{"id":1}"#), ("bad", "{")] {
        broker.create_topic(topic, 1).unwrap();
        producer.send(topic, None, None, Some(value.as_bytes())).unwrap();
    }
    producer.flush().unwrap();

    site.sql(&(pipeline("bad", broker.address()) + &pipeline("good", broker.address()))).await;
    site.sql("CREATE MATERIALIZED VIEW app.total AS SELECT count(*) AS n FROM app.good").await;
    eventually("the view", async || {
        site.sql("SELECT n FROM app.total").await == json!([{ "n": 1 }])
    })
    .await;

    let samples = [
        r#"frazil_pipeline_failing{pipeline="bad"} 1"#,
        r#"frazil_pipeline_failing{pipeline="good"} 0"#,
        r#"frazil_pipeline_records_total{pipeline="good"} 1"#,
        r#"frazil_table_rows{table="app.good"} 1"#,
        r#"frazil_http_requests_total{route="/v1/sql",status="200"} "#,
    ];
    let has_samples = async || {
        let page = site.request("GET /metrics").send().await.unwrap().text().await.unwrap();
        samples.iter().all(|sample| page.contains(sample))
    };
    eventually("the metrics", has_samples).await;
    stop.cancel();
    running.await.unwrap().unwrap();
}

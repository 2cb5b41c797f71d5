//! The API over real HTTP, and the scheduler against the embedded broker.

mod document;
mod guards;
mod iceberg;
mod routes;
mod scheduling;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use frazil_base::{Env, Secret};
use frazil_definitions::Definitions;
use frazil_formats::{Record, RecordRun};
use frazil_ingest::{EmbeddedBroker, Ingestor};
use frazil_lake::Lake;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Access, Limits};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

const SHOP: &str = "
    CREATE TABLE orders_cdc (id BIGINT, total DECIMAL(30, 2), PRIMARY KEY (id))
    WITH (connector = 'kafka', bootstrap_servers = 'BROKER', topic = 'orders',
          format = 'debezium_json');
    CREATE STREAMING PIPELINE orders_in AS INSERT INTO shop.orders SELECT * FROM orders_cdc;
    CREATE MATERIALIZED VIEW shop.revenue AS SELECT sum(total) AS total FROM shop.orders;";

/// A client of a server that lasts as long as the test's runtime.
struct Site {
    lake: Lake,
    address: SocketAddr,
    client: Client,
    broker: EmbeddedBroker,
}

impl Site {
    fn at(lake: Lake, address: SocketAddr) -> Self {
        let client = Client::builder().no_proxy().build().unwrap();
        Self { lake, address, client, broker: EmbeddedBroker::start().unwrap() }
    }

    async fn new(token: Option<&str>, limits: Limits) -> Self {
        let lake = Lake::in_memory(Env::system());
        let access =
            Access::listening_on(ANY_PORT, token.map(Secret::new), vec!["lake.example".into()]);
        let listener = TcpListener::bind(ANY_PORT).await.unwrap();
        let site = Self::at(lake.clone(), listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, crate::router(lake, None, access.unwrap(), limits)).into_future(),
        );
        site
    }

    /// With two changes to order 1, one to order 2, and a dead letter.
    async fn shop() -> Self {
        let site = Self::new(None, Limits::default()).await;
        site.sql(&SHOP.replace("BROKER", site.broker.address())).await;
        let values = [
            r#"{"op":"c","after":{"id":1,"total":1.00}}"#,
            r#"{"op":"c","after":{"id":2,"total":2.50}}"#,
            r#"{"op":"u","after":{"id":1,"total":12345678901234567890.12}}"#,
            "<b>broken",
        ];
        let record = |(offset, value): (i64, &'static str)| Record {
            offset: frazil_base::Offset(offset),
            value: Some(value.into()),
            ..Record::default()
        };
        let records = (0..).zip(values).map(record).collect();
        let definitions = Definitions::load(&site.lake).await.unwrap();
        let ingestor = Ingestor::open(&site.lake, &definitions, "orders_in").await.unwrap();
        ingestor
            .push(vec![RecordRun { topic: "orders".into(), partition: 0, records }])
            .await
            .unwrap();
        site
    }

    /// `line` is a method and a path.
    fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client
            .request(method.parse::<Method>().unwrap(), format!("http://{}{path}", self.address))
    }

    async fn ok(&self, line: &str) -> Value {
        succeeding(self.request(line)).await
    }

    /// The rows of the last statement.
    async fn sql(&self, sql: &str) -> Value {
        let answer = succeeding(self.request("POST /v1/sql").json(&json!({ "sql": sql }))).await;
        answer["results"].as_array().unwrap().last().unwrap()["rows"].clone()
    }
}

async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

async fn succeeding(request: RequestBuilder) -> Value {
    let (status, body) = answer(request).await;
    assert_eq!(status, 200, "{body}");
    body
}

fn each(list: &Value, member: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[member].clone()).collect()
}

fn document() -> Value {
    serde_json::from_str(include_str!("../../openapi.json")).unwrap()
}

/// Every operation of the OpenAPI document as a request line, and whether it is open to all.
fn documented_operations() -> Vec<(String, bool)> {
    let document = document();
    let mut operations = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            operations.push((line, operation["security"] == json!([])));
        }
    }
    operations.retain(|(line, _)| line != "GET /metrics");
    operations
}

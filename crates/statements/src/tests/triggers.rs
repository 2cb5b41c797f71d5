//! STOP and START against a stand-in for Lambda's API.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use frazil_base::Secret;
use frazil_base::aws::{AwsClient, AwsKeys, AwsSettings};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

/// The value of `Enabled` in each update.
type Updates = Arc<Mutex<Vec<bool>>>;

/// Knows one trigger, `known`, which starts enabled.
async fn lambda(updates: Updates) -> AwsClient {
    async fn read(State(updates): State<Updates>) -> Json<Value> {
        let is_disabled = updates.lock().last() == Some(&false);
        Json(json!({ "State": if is_disabled { "Disabled" } else { "Enabled" } }))
    }
    async fn update(State(updates): State<Updates>, Json(body): Json<Value>) {
        updates.lock().push(body["Enabled"].as_bool().unwrap());
    }
    let router =
        Router::new().route("/2015-03-31/event-source-mappings/known", get(read).put(update));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, router.with_state(updates)).into_future());
    let keys = AwsKeys {
        access_key_id: "test".into(),
        secret_access_key: Secret::new("test"),
        session_token: None,
    };
    AwsClient::new(AwsSettings { region: Some("us-east-1".into()), endpoint, keys: Some(keys) })
}

async fn run_deployed(trigger: &str, script: &str) -> (Lake, Vec<String>, Vec<bool>) {
    let (lake, updates) = (events_lake().await, Updates::default());
    let deployment =
        json!({ "format": 1, "pipelines": { "p": { "mode": "push", "triggers": [trigger] } } });
    lake.storage()
        .put(&lake.path(frazil_lake::Kind::Deployment, ""), deployment.to_string().into())
        .await
        .unwrap();
    let mut session = Session::new(lake.clone());
    session.aws = lambda(updates.clone()).await;
    let report = lines(session, script).await.unwrap();
    (lake, report, updates.lock().clone())
}

#[tokio::test]
async fn the_trigger_is_on_exactly_while_its_pipeline_runs() {
    let statements =
        ["STOP PIPELINE p", "STOP PIPELINE p", "START PIPELINE p", "DROP PIPELINE p", PIPELINE];
    let (_, _, updates) = run_deployed("known", &statements.join("; SELECT 1;")).await;
    assert_eq!(updates, [false, true, false, true]);
}

#[tokio::test]
async fn a_trigger_that_cannot_be_switched_is_a_warning_and_the_pipeline_stops() {
    let (lake, report, _) = run_deployed("unknown", "STOP PIPELINE p").await;
    assert_has(&report[1], "cannot switch the trigger of p");
    assert!(!definitions(&lake).await.pipelines["p"].is_running());
}

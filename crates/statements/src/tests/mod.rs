mod amending;
mod damage;
mod deploys;
mod doctor;
mod dropping;
mod keeping;
mod objects;
mod scripts;
mod status;
mod succession;
mod triggers;
mod views;

use frazil_base::Env;
use frazil_definitions::Definitions;
use frazil_formats::{Record, RecordRun};
use frazil_ingest::Ingestor;
use frazil_lake::Lake;
use frazil_query::output::{Format, render};
use futures::TryStreamExt;

use crate::{Output, ScriptResult, Session};

const SOURCE: &str = "CREATE TABLE events (id BIGINT, name TEXT) WITH (connector = 'kafka', \
    bootstrap_servers = '127.0.0.1:9', topic = 'events', format = 'json');\n";
const PIPELINE: &str =
    "CREATE STREAMING PIPELINE p AS INSERT INTO web.events SELECT * FROM events;\n";

const KEYED: &str = "CREATE TABLE cdc (id BIGINT, status TEXT, PRIMARY KEY (id)) WITH (
      connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'cdc', format = 'debezium_json');
    CREATE STREAMING PIPELINE orders_in AS INSERT INTO shop.orders SELECT * FROM cdc;";

fn empty_lake() -> Lake {
    Lake::in_memory(Env::system())
}

async fn lake_with(script: &str) -> Lake {
    let lake = empty_lake();
    apply(&lake, script).await;
    lake
}

async fn events_lake() -> Lake {
    lake_with(&[SOURCE, PIPELINE].concat()).await
}

/// A line for each change, warning and row. Rows are CSV, without their header.
async fn lines(mut session: Session, sql: &str) -> ScriptResult<Vec<String>> {
    let (mut script, mut lines) = (session.start(sql).await?, Vec::new());
    while let Some(output) = script.next().await? {
        match output {
            Output::Change(change) => {
                lines.extend([change.to_string()].into_iter().chain(change.warnings))
            }
            Output::Message(message) => lines.push(message),
            Output::Rows(rows) => {
                let schema = rows.schema().clone();
                let csv = render(Format::Csv, &schema, &rows.try_collect::<Vec<_>>().await?)?;
                lines.extend(csv.lines().skip(1).map(String::from));
            }
        }
    }
    Ok(lines)
}

async fn sql(lake: &Lake, sql: &str) -> Vec<String> {
    lines(Session::new(lake.clone()), sql).await.unwrap_or_else(|error| panic!("{error}"))
}

async fn apply(lake: &Lake, sql: &str) -> Vec<String> {
    lines(Session::new(lake.clone()).applying(), sql)
        .await
        .unwrap_or_else(|error| panic!("{error}"))
}

async fn refusal(lake: &Lake, sql: &str) -> String {
    lines(Session::new(lake.clone()), sql).await.expect_err(sql).to_string()
}

async fn definitions(lake: &Lake) -> Definitions {
    Definitions::load(lake).await.unwrap()
}

async fn ingestor(lake: &Lake, pipeline: &str) -> Ingestor {
    Ingestor::open(lake, &definitions(lake).await, pipeline).await.unwrap()
}

/// Delivers records from offset 0 on.
async fn deliver(lake: &Lake, pipeline: &str, values: &[&str]) {
    let ingestor = ingestor(lake, pipeline).await;
    let record = |(offset, value): (i64, &&str)| Record {
        offset: frazil_base::Offset(offset),
        value: Some(value.to_string().into()),
        ..Record::default()
    };
    let topic = ingestor.spec().kafka().unwrap().topics.as_str().into();
    let records = (0..).zip(values).map(record).collect();
    ingestor.push(vec![RecordRun { topic, partition: 0, records }]).await.unwrap();
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

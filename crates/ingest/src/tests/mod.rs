mod changes;
mod dead_letters;
mod driver;
mod evolution;
mod expressions;
mod files;
mod kafka;
mod pushed;
mod routing;
mod tables;
mod typed_rows;

use bytes::Bytes;
use frazil_base::{Env, Offset, Result};
use frazil_definitions::syntax::parse_script;
use frazil_definitions::{Definitions, Editor, Manner, Scope};
use frazil_formats::{Record, RecordRun};
use frazil_lake::catalog::TableName;
use frazil_lake::{Cursor, Lake, Read, Table};
use frazil_query::output::JsonRows;
use futures::TryStreamExt;

use crate::{Ingestor, Summary};

/// A pipeline `p` from topic `t` into `n.out`.
fn script(columns: &str, options: &str, query: &str) -> String {
    let default = |name: &str, value: &str| match options.contains(name) {
        true => String::new(),
        false => format!(", {name} = '{value}'"),
    };
    let defaults = [("bootstrap_servers", "127.0.0.1:9"), ("format", "json"), ("topic", "t")];
    let defaults = defaults.map(|(name, value)| default(name, value)).concat();
    format!(
        "CREATE TABLE src {columns} WITH (connector = 'kafka'{defaults}{options});
         CREATE STREAMING PIPELINE p AS INSERT INTO n.out {query};"
    )
}

fn ids_script(options: &str) -> String {
    script("(id BIGINT)", options, "SELECT * FROM src")
}

fn lake() -> Lake {
    Lake::in_memory(Env::system())
}

async fn open(lake: &Lake, script: &str) -> Ingestor {
    let definitions = Definitions::from_script(script).unwrap_or_else(|error| panic!("{error}"));
    Ingestor::open(lake, &definitions, "p").await.unwrap()
}

async fn after_reset(lake: &Lake, script: &str) -> Ingestor {
    let definitions = Definitions::from_script(script).unwrap();
    let mut editor = Editor::new(definitions, Scope::default(), Manner::Interactive, 0);
    editor.apply(&parse_script("ALTER PIPELINE p RESET SOURCE TO EARLIEST").unwrap()).unwrap();
    Ingestor::open(lake, &editor.definitions, "p").await.unwrap()
}

fn run_of(first: i64, values: impl IntoIterator<Item = impl Into<String>>) -> Vec<RecordRun> {
    let record = |(offset, value): (i64, String)| Record {
        offset: Offset(offset),
        timestamp_ms: Some(1_700_000_000_000 + offset),
        value: Some(Bytes::from(value)),
        ..Record::default()
    };
    let records = (first..).zip(values.into_iter().map(Into::into)).map(record).collect();
    vec![RecordRun { topic: "t".into(), partition: 0, records }]
}

fn id_record(id: i64) -> String {
    format!(r#"{{"id":{id}}}"#)
}

async fn push_ids(ingestor: &Ingestor, offsets: std::ops::Range<i64>) -> Result<Summary> {
    ingestor.push(run_of(offsets.start, offsets.map(id_record))).await
}

async fn table(lake: &Lake, name: &str) -> Table {
    lake.existing_table(&TableName::new("n", name)).await.unwrap()
}

/// Each row's values, joined by `|`, in sorted order.
async fn rows(lake: &Lake, name: &str, columns: &[&str]) -> Vec<String> {
    let all = table(lake, name).await.appended_since(&Cursor::default()).await.unwrap();
    let batches: Vec<_> =
        all.read(Read::columns(columns.iter().copied())).try_collect().await.unwrap();
    let mut rows = Vec::new();
    for batch in batches {
        let json = JsonRows::new(&batch).unwrap();
        let cell = |column, row| json.text(column, row).unwrap_or("NULL".into());
        let line =
            |row| (0..columns.len()).map(|column| cell(column, row)).collect::<Vec<_>>().join("|");
        rows.extend((0..batch.num_rows()).map(line));
    }
    rows.sort();
    rows
}

async fn ids(lake: &Lake, name: &str) -> Vec<i64> {
    let mut ids: Vec<_> =
        rows(lake, name, &["id"]).await.iter().map(|id| id.parse().unwrap()).collect();
    ids.sort();
    ids
}

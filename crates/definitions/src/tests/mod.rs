mod changes;
mod effects;
mod errors;
mod mutations;
mod restricted;
mod secrets;
mod spellings;
mod storage;
mod succession;

use crate::syntax::parse_script;
use crate::{Change, Definitions, Editor, IngestSpec, Manner, Scope, ScriptResult};

const SOURCE: &str = "CREATE TABLE events (id BIGINT, name TEXT) WITH (connector = 'kafka', \
    bootstrap_servers = 'broker:9092', topic = 'events', format = 'json');\n";

const PIPELINE: &str =
    "CREATE STREAMING PIPELINE p AS INSERT INTO web.events SELECT * FROM events;\n";

/// Every kind of statement and clause.
const EVERYTHING: &str = r#"
CREATE CATALOG other WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = 'http://catalog');
CREATE CONNECTION main WITH (bootstrap_servers = 'broker:9092', 'sasl.mechanism' = 'SCRAM-SHA-512',
  'sasl.username' = 'me', 'sasl.password' = '${env:KAFKA}', 'schema_registry.url' = 'http://registry');
CREATE TABLE clicks (
  `userId` BIGINT NOT NULL COMMENT 'it''s who', at TIMESTAMP(3) WITH LOCAL TIME ZONE, price DECIMAL(12, 2),
  place ROW<lat DOUBLE, tags ARRAY<MAP<STRING, ARRAY<INT>>>>, "größe" UUID,
  sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL, headers MAP<STRING, BYTES> METADATA,
  WATERMARK FOR at AS at - INTERVAL '5' SECOND, PRIMARY KEY (userid) NOT ENFORCED
) WITH (connector = 'kafka', connection = 'main', topic = 'clicks', format = 'avro');
CREATE TABLE other.web.clicks (id BIGINT, at TIMESTAMPTZ) PARTITIONED BY (days(at), bucket(id, 8))
WITH (retention = '30 days', sort_order = 'at DESC, id', schedule = '0 * * * *');
CREATE STREAMING PIPELINE clicks_in WITH (checkpoint_interval = '1 min', bad_data = 'fail')
AS INSERT INTO other.web.clicks (id, at) SELECT userId, at FROM clicks WHERE price > 0;
CREATE VIEW web.recent AS SELECT * FROM other.web.clicks;
CREATE MATERIALIZED VIEW web.totals WITH (schedule = '* * * * *') AS SELECT count(*) FROM web.recent;
"#;

fn run(definitions: &mut Definitions, manner: Manner, script: &str) -> ScriptResult<Vec<Change>> {
    let mut editor = Editor::new(definitions.clone(), Scope::default(), manner, 1_000);
    let changes = editor.apply(&parse_script(script)?)?;
    *definitions = editor.definitions;
    Ok(changes)
}

fn define(script: &str) -> Definitions {
    Definitions::from_script(script).unwrap_or_else(|error| panic!("{error}"))
}

fn only_spec(script: &str) -> IngestSpec {
    let definitions = define(script);
    definitions.ingest_spec(definitions.pipelines.keys().next().unwrap()).unwrap()
}

/// The test source and pipeline, with more options on the source.
fn with_source_options(options: &str) -> String {
    SOURCE.replace("format = 'json'", &format!("format = 'json', {options}")) + PIPELINE
}

//! The options of `connector = 'postgres-cdc'`, with Flink CDC's and Debezium's spellings.

use frazil_postgres::Selection;

use super::options::OptionReader;
use crate::model::address_of;
use crate::syntax::Table;
use crate::{Options, PostgresSource, ScriptResult, TableChoice};

const WHAT: &str = "a PostgreSQL source";
/// Each with libpq's name first.
const ADDRESS: [&[&str]; 10] = [
    &["url"],
    &["host", "hostname"],
    &["port"],
    &["user", "username"],
    &["password"],
    &["dbname", "database", "database-name"],
    &["sslmode", "debezium.database.sslmode"],
    &["sslrootcert", "debezium.database.sslrootcert"],
    &["sslcert", "debezium.database.sslcert"],
    &["sslkey", "debezium.database.sslkey"],
];
const WITHOUT_EFFECT: [&str; 9] = [
    "changelog-mode",
    "connect.max-retries",
    "connection.pool.size",
    "heartbeat.interval.ms",
    "scan.incremental.snapshot.backfill.skip",
    "scan.incremental.snapshot.chunk.key-column",
    "scan.lsn-commit.checkpoints-num-delay",
    "scan.snapshot.fetch.size",
    "server-time-zone",
];

pub(super) fn read_postgres_source(
    reader: &mut OptionReader,
    table: &Table,
) -> ScriptResult<PostgresSource> {
    let mut address = Options::default();
    for spellings in ADDRESS {
        address.extend(reader.text(spellings)?.map(|value| (spellings[0].to_owned(), value)));
    }
    let timeout = reader.duration_ms(&["connect.timeout"])?;
    address.extend(timeout.map(|ms| ("connect_timeout".into(), ms.div_ceil(1000).to_string())));
    let list = |text: &str| Selection::of_list(text).map(|_| text.to_owned());
    let tables = reader.parse(&["tables"], list)?;
    let (schema, matching) = (reader.text(&["schema-name"])?, reader.text(&["table-name"])?);
    let excluded_tables = reader.parse(&["exclude_tables"], list)?;
    let excluded = reader.take(&["exclude_columns"])?;
    let slot = reader.parse(&["slot", "slot.name"], plain_name)?;
    let publication = reader.text(&["publication", "debezium.publication.name"])?;
    let starts = [("initial", true), ("latest-offset", false)];
    let copies_first = reader.choice(&["scan.startup.mode"], &starts)?.unwrap_or(true);
    let rows = |text: &str| {
        text.trim().parse().ok().filter(|rows| *rows > 0).ok_or("expected a number of rows.")
    };
    let chunk_rows = reader.parse(&["chunk_rows", "scan.incremental.snapshot.chunk.size"], rows)?;
    // Each is what we do anyway, or another way to the same rows.
    reader.take_all(&["decoding.plugin.name", "scan.incremental.snapshot.enabled"]);
    reader.ignore(&WITHOUT_EFFECT);
    reader.finish(WHAT)?;

    if let Some(column) = table.columns.iter().find(|column| column.value.metadata.is_some()) {
        return Err(column.place.invalid("METADATA columns belong to a Kafka source."));
    }
    if !address.contains_key("url") && !address.contains_key("host") {
        return Err(reader.missing(WHAT, "url = 'postgres://user@host/database'"));
    }
    if address.with_references().all(|name| name == "password") {
        address_of(&address).map_err(|error| reader.place.blame(error))?;
    }
    let tables = match (tables, schema, matching) {
        (Some(list), None, None) => TableChoice::List(list),
        (None, schema, Some(table)) => {
            TableChoice::Matching { schema: schema.unwrap_or("public".into()), table }
        }
        (Some(_), ..) => {
            return Err(reader.place.invalid("choose tables, or 'schema-name' with 'table-name'."));
        }
        (None, _, None) => return Err(reader.missing(WHAT, "tables = 'public.*'")),
    };
    let source = PostgresSource {
        address,
        tables,
        excluded_tables,
        excluded_columns: excluded.iter().flat_map(|it| it.list()).map(String::from).collect(),
        slot,
        publication,
        copies_first,
        chunk_rows,
        table: None,
    };
    source.selection().map_err(|error| reader.place.blame(error))?;
    Ok(source)
}

fn plain_name(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
    match (1..64).contains(&text.len()) && text.chars().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err("a slot's name has up to 63 lower-case letters, digits and underscores."),
    }
}

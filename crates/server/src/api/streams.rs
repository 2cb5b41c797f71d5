//! A table's changes: by the page, the newest few, and those of one key.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use frazil_base::{Context, Error, Result};
use frazil_definitions::{Scope, TableRef};
use frazil_lake::columns::{CHANGELOG_SUFFIX, INGESTED_AT, OFFSET, VERSION};
use frazil_lake::{Table, TableKind};
use frazil_streams::{Page, PageRequest, list_consumers, read_page};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::error::{Answer, Path, Query};
use super::rows::{MAX_ROWS, Rows};
use super::state::{Api, quoted};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChangesQuery {
    cursor: Option<String>,
    from: Option<String>,
    #[serde(default)]
    retract: bool,
    format: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct RowsQuery {
    key: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn changes(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(query): Query<ChangesQuery>,
) -> Answer<Json<Page>> {
    let (_, table) = api.table(&name).await?;
    let request = PageRequest {
        cursor: query.cursor,
        from: query.from.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
        retract: query.retract,
        format: query.format.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
        max_changes: query.limit.unwrap_or(1000).clamp(1, MAX_ROWS),
        max_bytes: api.limits.result_bytes,
    };
    Ok(Json(read_page(table.lake(), table.name(), &request).await?))
}

pub(super) async fn consumers(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let (_, table) = api.table(&name).await?;
    Ok(Json(json!({ "consumers": list_consumers(table.lake(), table.name()).await? })))
}

pub(super) async fn tail(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(query): Query<RowsQuery>,
) -> Answer<Json<Rows>> {
    let (name, table) = log_of(api.table(&name).await?).await?;
    let limit = query.limit.unwrap_or(50).min(MAX_ROWS);
    let mut clauses = String::new();
    if table.kind().is_log() {
        if let Some(micros) = start_of_newest(&table, limit as u64 + 1).await? {
            clauses = format!("WHERE {INGESTED_AT} >= to_timestamp_micros({micros})");
        }
        let last = if table.kind() == TableKind::Changelog { VERSION } else { OFFSET };
        clauses += &format!(" ORDER BY {INGESTED_AT} DESC, {last} DESC");
    }
    Ok(Json(select(&api, &name, &clauses, limit).await?))
}

pub(super) async fn history(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(query): Query<RowsQuery>,
) -> Answer<Json<Rows>> {
    let (name, table) = log_of(api.table(&name).await?).await?;
    let key = table.key();
    if table.kind() != TableKind::Changelog || key.is_empty() {
        return Err(Error::invalid(format_args!("{name} is not a keyed table")).into());
    }
    let values: BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(query.key.as_deref().unwrap_or("{}"))
            .or_invalid("`key` is not a JSON object")?;
    let condition = |column: &String| match values.get(column) {
        Some(value) => Ok(equals(column, value)),
        None => Err(Error::invalid(format_args!("`key` needs a value for {column}"))),
    };
    let conditions = key.iter().map(condition).collect::<Result<Vec<_>>>()?.join(" AND ");
    let clauses = format!("WHERE {conditions} ORDER BY {VERSION} DESC");
    Ok(Json(select(&api, &name, &clauses, query.limit.unwrap_or(200).min(MAX_ROWS)).await?))
}

/// The value goes in as text, which the engine casts to the column's type without rounding.
fn equals(column: &str, value: &RawValue) -> String {
    let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    format!("{} = '{}'", quoted(column), text.replace('\'', "''"))
}

async fn log_of((name, table): (TableRef, Table)) -> Result<(TableRef, Table)> {
    match table.kind() {
        TableKind::Keyed => {
            Ok((name.with_suffix(CHANGELOG_SUFFIX), frazil_keyed::changelog_of(&table).await?))
        }
        _ => Ok((name, table)),
    }
}

/// A time of ingest that at least `rows` rows follow, which lets the query skip older files.
async fn start_of_newest(table: &Table, rows: u64) -> Result<Option<i64>> {
    let column = table.column(INGESTED_AT)?;
    let files = table.files().await?;
    let start =
        |file: &frazil_lake::ScanFile| Some((file.bounds(column).integers()?.0, file.rows()));
    let mut starts: Vec<_> = files.iter().filter_map(start).collect();
    starts.sort_unstable();
    let mut following = 0;
    Ok(starts.into_iter().rev().find_map(|(micros, count)| {
        following += count;
        (following >= rows).then_some(micros)
    }))
}

async fn select(api: &Api, table: &TableRef, clauses: &str, limit: usize) -> Result<Rows> {
    let parts = table.catalog.iter().chain([&table.name.namespace, &table.name.name]);
    let name = parts.map(|part| quoted(part)).collect::<Vec<_>>().join(".");
    // One row past the limit shows that there are more.
    let sql = format!("SELECT * FROM {name} {clauses} LIMIT {}", limit + 1);
    let batches = api.engine().await?.query(&sql, &Scope::default()).await?;
    let mut bytes_left = api.limits.result_bytes;
    Rows::collect(batches, limit, &mut bytes_left).await
}

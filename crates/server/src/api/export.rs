//! `POST /v1/sql/csv`: a whole result, however many rows it has.
//!
//! A worker writes it to a temporary file, which the server then streams. So a query that fails
//! half way gives an error and never a short file, and a slow client holds no worker.

use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use frazil_base::{Context, Error};
use frazil_definitions::Scope;
use frazil_query::output::{Format, RowWriter};
use frazil_statements::Output;
use futures::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;

use super::error::{Answer, ApiError, Body};
use super::state::Api;
use crate::workers::{Call, Pool};

/// Only workers have this route, since its caller names a file.
pub(super) const SPOOL_ROUTE: &str = "/spool";
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CsvRequest {
    sql: String,
    catalog: Option<String>,
    namespace: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Spool {
    request: CsvRequest,
    file: PathBuf,
}

pub(super) async fn download(
    State(pool): State<Arc<Pool>>,
    Body(request): Body<CsvRequest>,
) -> Answer<Response> {
    let file = NamedTempFile::with_prefix("frazil-").map_err(no_room)?;
    let order = Spool { request, file: file.path().to_owned() };
    let body = serde_json::to_string(&order).or_internal("cannot encode a request")?;
    let reply = pool.answer(Call { method: "POST".into(), uri: SPOOL_ROUTE.into(), body }).await?;
    if reply.status != 200 {
        return Ok(reply.into_response()?);
    }
    let file = file.into_file();
    let length = file.metadata().map_err(no_room)?.len().to_string();
    let headers = [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_LENGTH, length)];
    Ok((headers, axum::body::Body::from_stream(chunks(file.into()))).into_response())
}

pub(super) async fn spool(
    State(api): State<Api>,
    Body(Spool { request, file }): Body<Spool>,
) -> Answer<()> {
    let namespace = request.namespace.unwrap_or_else(|| Scope::default().namespace);
    let scope = Scope { catalog: request.catalog, namespace };
    let mut session = api.session().with_scope(scope).read_only();
    let mut script = session.start(&request.sql).await?;
    let mut results = Vec::new();
    while let Some(output) = script.next().await? {
        if let Output::Rows(rows) = output {
            results.push(rows);
        }
    }
    let (Some(mut rows), true) = (results.pop(), results.is_empty()) else {
        return Err(Error::invalid("a CSV holds one result, so `sql` must have one query.").into());
    };
    // A function sends its answer in one piece.
    let most = if api.is_served { api.limits.total_memory_bytes } else { api.limits.result_bytes };
    let file = std::fs::File::options().write(true).open(file).map_err(no_room)?;
    let mut writer = RowWriter::new(Format::Csv, rows.schema(), &file);
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
        if (&file).stream_position().map_err(no_room)? > most as u64 {
            let message = format!(
                "the CSV is larger than the {} MB that this server sends. Ask for less, or use \
                 `frazil sql --format csv`, which has no limit.",
                most >> 20
            );
            return Err(ApiError::limit(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
    }
    writer.finish()?;
    Ok(())
}

fn chunks(file: tokio::fs::File) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(file, |mut file| async move {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let length = file.read_buf(&mut chunk).await?;
        io::Result::Ok((length > 0).then(|| (Bytes::from(chunk), file)))
    })
}

fn no_room(error: io::Error) -> Error {
    Error::unavailable(error).during("cannot use a temporary file for the CSV")
}

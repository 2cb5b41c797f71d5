//! `/v1/pipelines/{pipeline}/dead-letters`

use axum::Json;
use axum::extract::State;
use frazil_base::{Error, Result};
use frazil_ingest::{DeadLetter, Ingestor, Waiting};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, Path, Query};
use super::state::Api;

const MAX_LISTED: usize = 10_000;
/// The command line prints a longer key or value whole.
const MAX_PAYLOAD_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    limit: Option<usize>,
    #[serde(default)]
    skip: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Discard {
    shown: Option<String>,
}

pub(super) async fn list(
    State(api): State<Api>,
    Path(pipeline): Path<String>,
    Query(Paging { limit, skip }): Query<Paging>,
) -> Answer<Json<Value>> {
    let ingestor = open(&api, &pipeline).await?;
    let limit = skip.saturating_add(limit.unwrap_or(100).min(MAX_LISTED));
    let Waiting { newest, total, shown } = ingestor.waiting_letters(limit).await?;
    let mut bytes = 0;
    let page = newest.iter().skip(skip).map(describe).take_while(|letter| {
        bytes += letter.to_string().len();
        bytes <= api.limits.result_bytes
    });
    let page: Vec<_> = page.collect();
    Ok(Json(json!({ "dead_letters": page, "total": total, "shown": shown.to_string() })))
}

pub(super) async fn replay(
    State(api): State<Api>,
    Path(pipeline): Path<String>,
) -> Answer<Json<Value>> {
    let ingestor = open(&api, &pipeline).await?;
    let summary = ingestor.replay().await?;
    let replayed = summary.records.saturating_sub(summary.dead_letters);
    let remaining = ingestor.waiting_letters(0).await?.total;
    let message = format!("Replayed: {replayed}. Still failing: {remaining}.");
    Ok(Json(json!({ "message": message, "replayed": replayed, "remaining": remaining })))
}

pub(super) async fn discard(
    State(api): State<Api>,
    Path(pipeline): Path<String>,
    Query(Discard { shown }): Query<Discard>,
) -> Answer<Json<Value>> {
    let ingestor = open(&api, &pipeline).await?;
    let shown = shown.ok_or_else(|| {
        Error::invalid("say which letters to discard: send the list's `shown` as ?shown=….")
    })?;
    let discarded = ingestor.discard(&shown.parse()?).await?;
    let remaining = ingestor.waiting_letters(0).await?.total;
    let message = format!("Discarded: {discarded}. Still waiting: {remaining}.");
    Ok(Json(json!({ "message": message, "discarded": discarded, "remaining": remaining })))
}

async fn open(api: &Api, pipeline: &str) -> Result<Ingestor> {
    Ingestor::open(&api.lake, &*api.definitions().await?, pipeline).await
}

fn describe(letter: &DeadLetter) -> Value {
    let payloads = [letter.key.as_deref(), letter.value.as_deref()];
    let is_text = payloads.iter().flatten().all(|bytes| str::from_utf8(bytes).is_ok());
    let [key, value] = payloads.map(|payload| {
        let shown = payload.map(|bytes| &bytes[..bytes.len().min(MAX_PAYLOAD_BYTES)])?;
        Some(match is_text {
            true => String::from_utf8_lossy(shown).into_owned(),
            false => base64_simd::STANDARD.encode_to_string(shown),
        })
    });
    json!({
        "id": format!("{}/{}/{}", letter.source, letter.partition, letter.offset),
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "at_ms": letter.failed_at_ms,
        "reason": letter.reason,
        "key": key,
        "value": value,
        "encoding": if is_text { "utf8" } else { "base64" },
        "truncated": payloads.iter().flatten().any(|bytes| bytes.len() > MAX_PAYLOAD_BYTES),
    })
}

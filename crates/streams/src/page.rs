//! Pages of changes for a client that keeps its own place, in an opaque token.
//!
//! A page that ends inside a step records the step's end and how many changes were sent. The next
//! request reads that step again, in the same order, and skips those. Nothing is stored or held.

use base64_simd::URL_SAFE_NO_PAD;
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::{Cursor, Lake};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::Lines;
use crate::reader::pinned;
use crate::{ChangeReader, Format, Op, Start, Step, StreamPosition};

#[derive(Clone, Debug)]
pub struct PageRequest {
    /// From the page before. It overrides `from` and `retract`.
    pub cursor: Option<String>,
    pub from: Start,
    pub retract: bool,
    pub format: Format,
    /// A page ends with the change that reaches either limit, or with the rest of its update or
    /// record.
    pub max_changes: usize,
    pub max_bytes: usize,
}

#[derive(Debug, Serialize)]
pub struct Page {
    pub changes: Vec<Box<RawValue>>,
    pub cursor: String,
    /// Whether to ask again at once.
    pub more: bool,
}

#[derive(Serialize, Deserialize)]
struct Token {
    table: TableName,
    retract: bool,
    place: StreamPosition,
    unfinished: Option<Unfinished>,
}

#[derive(Serialize, Deserialize)]
struct Unfinished {
    end: Cursor,
    sent: usize,
}

impl Stored for Token {
    const NAME: &'static str = "cursor";
    const FORMAT: u32 = 1;
}

impl Token {
    fn decode(text: &str, table: &TableName) -> Result<Self> {
        let json = URL_SAFE_NO_PAD.decode_to_vec(text).unwrap_or_default();
        Self::from_json(&json).ok().filter(|token| token.table == *table).ok_or_else(|| {
            Error::invalid(format_args!(
                "the cursor is not from a page of {table}. Send it exactly as it came."
            ))
        })
    }

    fn encode(&self) -> Result<String> {
        Ok(URL_SAFE_NO_PAD.encode_to_string(self.to_json()?))
    }
}

pub async fn read_page(lake: &Lake, table: &TableName, request: &PageRequest) -> Result<Page> {
    let token = request.cursor.as_deref().map(|text| Token::decode(text, table)).transpose()?;
    let retract = token.as_ref().map_or(request.retract, |token| token.retract);
    let reader = ChangeReader::open(lake, table, retract).await?;
    let (place, unfinished) = match token {
        Some(token) => (token.place, token.unfinished),
        None => (reader.place_of(request.from).await?, None),
    };
    let end = unfinished.as_ref().map(|unfinished| &unfinished.end);
    let mut step = match (&place, &reader.keyed, end) {
        // A changelog's snapshots expire within minutes, so pages cannot pin the live rows.
        // They give the merged rows, and then the changes that are not merged.
        (StreamPosition::Snapshot, Some(keyed), _) => {
            let keyed = pinned(keyed, end.and_then(|end| end.snapshot))?;
            Step { is_last: false, ..reader.difference(&keyed, &place).await? }
        }
        (_, _, Some(end)) => reader.step_again(&place, end).await?,
        (_, _, None) => reader.step_of_about(request.max_changes as u64, &place).await?,
    };
    let skip = unfinished.map_or(0, |unfinished| unfinished.sent);
    let (changes, sent) = take(&mut step, skip, request).await?;
    let more = sent.is_some() || !step.is_last;
    let (place, unfinished) = match sent {
        Some(sent) => (place, Some(Unfinished { end: step.end, sent })),
        None if place == StreamPosition::Snapshot && reader.keyed.is_some() => {
            let mut merged = frazil_keyed::merged_cursor(&step.origin.table);
            if !reader.table.is_rebuilt_since(&merged) {
                merged = reader.table.followed(&merged);
            }
            // Naming the changelog makes retention an error, also before the first merge.
            let table = merged.table.or(Some(reader.table.uuid()));
            (StreamPosition::After(Cursor { table, ..merged }), None)
        }
        None => (StreamPosition::After(step.end), None),
    };
    let cursor = Token { table: table.clone(), retract, place, unfinished }.encode()?;
    Ok(Page { changes, cursor, more })
}

/// The changes after the first `skip` rows, and how many rows have been passed if some remain.
async fn take(
    step: &mut Step,
    skip: usize,
    request: &PageRequest,
) -> Result<(Vec<Box<RawValue>>, Option<usize>)> {
    let (mut changes, mut bytes, mut passed) = (Vec::new(), 0, 0);
    let mut last_offset = None;
    while let Some(batch) = step.changes.try_next().await? {
        let first = skip.saturating_sub(passed);
        if first < batch.num_rows() {
            let lines = Lines::new(request.format, &step.origin, &batch)?;
            for row in first..batch.num_rows() {
                let is_full = changes.len() >= request.max_changes || bytes >= request.max_bytes;
                // The rows of one record have no order that would survive file packing.
                let offset = lines.record_offset(row);
                let is_same_record = offset.is_some() && offset == last_offset;
                if is_full && !is_same_record && lines.op(row) != Op::UpdateAfter {
                    return Ok((changes, Some(passed + row)));
                }
                last_offset = offset;
                let Some(line) = lines.line(row) else { continue };
                bytes += line.len();
                changes.push(RawValue::from_string(line).or_internal("cannot encode a change")?);
            }
        }
        passed += batch.num_rows();
    }
    Ok((changes, None))
}

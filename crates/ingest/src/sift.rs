//! Finds the dead letters of rows that are being erased.
//!
//! A letter is no row, so a condition cannot be asked of it. It goes if it mentions the values that the
//! condition looks for, or if the pipeline now makes a row of it that goes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::{Offset, Result};
use frazil_lake::{Input, SourceId, Table};

use crate::chunk::{Chunk, Origin};
use crate::dead_letters::{DeadLetter, Queue, StoredLetters};
use crate::provenance::log_of;
use crate::route::Route;
use crate::{Condition, Ingestor};

#[derive(Default)]
pub struct Sifted {
    /// The source, the partition and the offset of each that goes.
    pub records: Vec<(String, i32, Offset)>,
    /// How many others give no row, and cannot be searched either.
    pub unread: u64,
}

/// `writers` are the table's pipelines. If it `erases`, the letters that it finds are blanked.
pub async fn sift_letters(
    table: &Table,
    writers: &[Ingestor],
    condition: &Condition,
    any_goes: &(dyn Fn(&RecordBatch) -> Result<bool> + Sync),
    erases: bool,
) -> Result<Sifted> {
    let (mut sifted, mut files) = (Sifted::default(), Vec::new());
    for (keeper, trunk) in keepers(table, writers).await? {
        let uris = StoredLetters::uris(&keeper).await?;
        files.extend(uris.into_iter().map(|uri| (keeper.clone(), trunk.clone(), uri)));
    }
    for (keeper, trunk, uri) in files {
        if StoredLetters::is_remnant(&uri) {
            keeper.lake().storage().delete(&Vec::from_iter(erases.then_some(uri))).await?;
            continue;
        }
        let Some(mut file) = StoredLetters::load(&keeper, uri).await? else { continue };
        let found_before = sifted.records.len();
        for letter in file.letters().iter_mut().filter(|letter| !letter.is_erased()) {
            if let Some(trunk) = &trunk
                && is_of_another(trunk, letter, table).await
            {
                continue;
            }
            let source: SourceId = letter.source.parse()?;
            let parts = letter.payloads().map(|bytes| &bytes[..]).chain([letter.reason.as_bytes()]);
            let is_mentioned = condition.is_mentioned_in(&Vec::from_iter(parts));
            // Whatever stops a conversion here is why it is a letter.
            let rows = rows_of(letter, &source, table, writers).await.ok().flatten();
            sifted.unread += u64::from(is_mentioned.is_none() && rows.is_none());
            if is_mentioned == Some(true) || rows.as_ref().map_or(Ok(false), any_goes)? {
                sifted.records.push((log_of(&source), letter.partition, letter.offset));
                letter.erase();
            }
        }
        if erases && sifted.records.len() > found_before {
            file.store(&keeper).await?;
        }
    }
    sifted.records.sort();
    sifted.records.dedup();
    Ok(sifted)
}

/// The tables that may hold its letters. A record that could not be routed waits at its trunk.
async fn keepers(table: &Table, writers: &[Ingestor]) -> Result<Vec<(Table, Option<Arc<Route>>)>> {
    let mut all = vec![(table.clone(), None)];
    for writer in writers.iter().filter(|it| it.spec().routing.is_some()) {
        let trunk = writer.only_route()?;
        let other = trunk.table().await?.filter(|it| it.uuid() != table.uuid());
        all.extend(other.map(|it| (it, Some(trunk))));
    }
    Ok(all)
}

async fn is_of_another(trunk: &Route, letter: &DeadLetter, table: &Table) -> bool {
    let values = trunk.values_of(vec![letter.to_record()]).await.unwrap_or_default();
    let mut named = values.iter().filter_map(|(value, _)| value.as_deref());
    named.any(|value| trunk.branch(value).sink_name() != table.name())
}

async fn rows_of(
    letter: &DeadLetter,
    source: &SourceId,
    table: &Table,
    writers: &[Ingestor],
) -> Result<Option<RecordBatch>> {
    let writer = writers.iter().find(|it| it.spec().pipeline.position_name() == source.pipeline);
    let (Some(writer), Input::Topic(topic)) = (writer, &source.input) else { return Ok(None) };
    let route = match writer.route_for(topic)? {
        trunk if trunk.routing().is_none() => trunk,
        trunk => writer
            .known_routes()
            .await?
            .into_iter()
            .find(|it| it.sink_name() == table.name())
            .unwrap_or(trunk),
    };
    route.fetch_hash_key().await?;
    let origin = Origin { partition: letter.partition, ..route.topic_origin().await? };
    let chunk = Chunk::new(origin, vec![letter.to_record()]);
    chunk.origin.decoder.fetch_schemas(&chunk.records).await?;
    let plan = route.known_plan(&chunk.origin.decoder, Some(table)).await?;
    let converted = plan.convert(&chunk, table, table.env().now_ms())?;
    Ok(converted.rows.filter(|rows| rows.num_rows() > 0))
}

/// Blanks the letters that a pipeline made before `time_ms`. A rebuild since has made its own.
pub async fn blank_letters(table: &Table, pipeline: &str, time_ms: i64) -> Result<()> {
    for uri in StoredLetters::uris(table).await? {
        if StoredLetters::is_remnant(&uri) {
            table.lake().storage().delete(&[uri]).await?;
        } else if let Some(mut file) = StoredLetters::load(table, uri).await? {
            let mut has_any = false;
            for letter in file.letters().iter_mut().filter(|it| !it.is_erased()) {
                if letter.failed_at_ms < time_ms
                    && letter.source.parse::<SourceId>()?.pipeline == pipeline
                {
                    letter.erase();
                    has_any = true;
                }
            }
            if has_any {
                file.store(table).await?;
            }
        }
    }
    Ok(())
}

/// Whether a letter that failed at `time_ms` or later still waits.
pub async fn has_letters_since(table: &Table, time_ms: i64) -> Result<bool> {
    for queue in Queue::of_table(table) {
        for chain in &queue.chains {
            if chain.newest(usize::MAX).await?.iter().any(|it| it.failed_at_ms >= time_ms) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

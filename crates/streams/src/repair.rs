//! A consumer's place is in its record, and again in its hold. So a lost record is noticed, and is
//! made again. The hold moves after the record does, which at worst repeats one step.

use frazil_base::Result;
use frazil_lake::catalog::TableName;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Lake, Mended, TableKind};

use crate::StreamPosition;
use crate::records::{self, Record, end_hold, hold};

/// The records that only their holds tell of, each with its URI.
pub(crate) async fn lost_records(lake: &Lake, name: &TableName) -> Result<Vec<(String, Record)>> {
    let mut read = Vec::from_iter(lake.table(name).await?);
    if read.iter().any(|table| table.kind() == TableKind::Keyed) {
        read.extend(lake.table(&name.with_suffix(CHANGELOG_SUFFIX)).await?);
    }
    let mut held = Vec::new();
    for table in read {
        let holds = table.holds().await?;
        for own in &holds {
            let named = own.reader.strip_prefix("consumer ").and_then(|it| it.rsplit_once(" of "));
            let Some((consumer, _)) = named.filter(|(it, _)| hold(name, it) == own.reader) else {
                continue;
            };
            let begun = holds.iter().find(|it| it.reader == end_hold(consumer));
            held.push(Record {
                name: consumer.to_owned(),
                catalog: Some(records::catalog_of(lake)),
                retract: table.kind() == TableKind::Keyed,
                place: StreamPosition::After(own.cursor.clone()),
                begun: begun.map(|end| end.cursor.clone()).filter(|end| *end != own.cursor),
                updated_ms: own.updated_ms,
            });
        }
    }
    if !held.is_empty() {
        let recorded = records::of_table(lake, name).await?;
        held.retain(|record| !recorded.contains_key(&record.name));
    }
    Ok(held.into_iter().map(|it| (records::new_uri(lake, name, &it.name), it)).collect())
}

/// Fails for a consumer of the table whose record is missing.
pub async fn check_consumers(lake: &Lake, table: &TableName) -> Result<()> {
    let lost = lost_records(lake, table).await?;
    lost.first().map_or(Ok(()), |(uri, _)| Err(frazil_lake::storage::lost(uri)))
}

pub async fn repair_consumers(lake: &Lake, table: &TableName) -> Result<Vec<Mended>> {
    let mut mended = Vec::new();
    for (uri, record) in lost_records(lake, table).await? {
        lake.store(&uri, &record).await?;
        let how = format!("consumer '{}' goes on from its hold. Nothing is lost.", record.name);
        mended.push(Mended::new(uri, how));
    }
    Ok(mended)
}

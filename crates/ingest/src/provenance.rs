//! Which record each row came from.
//!
//! A replay numbers its rows anew, so each of its commits stores the records' own offsets, in a chain
//! of files that the position names.

use std::collections::BTreeMap;

use arrow::array::{Array, Int32Array, Int64Array, RecordBatch, StringArray};
use frazil_base::stored::Stored;
use frazil_base::{Offset, Result};
use frazil_lake::batches::typed;
use frazil_lake::columns::{OFFSET, PARTITION, SOURCE};
use frazil_lake::storage::unless_damaged;
use frazil_lake::{Kind, PartitionPosition, SourceId, Table};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct ReplayOrigins {
    previous: Option<String>,
    /// An offset of the replay, and the record's.
    offsets: Vec<(Offset, Offset)>,
}

impl Stored for ReplayOrigins {
    const NAME: &'static str = "origins of replayed rows";
    const FORMAT: u32 = Kind::ReplayOrigins.format();
}

fn uri(table: &Table, id: &str) -> String {
    table.lake().path(Kind::ReplayOrigins, format_args!("{}/{id}.json", table.uuid()))
}

/// Names them in a position that is yet to be committed.
pub(crate) async fn store_origins(
    table: &Table,
    at: &mut PartitionPosition,
    offsets: Vec<(Offset, Offset)>,
) -> Result<()> {
    let id = table.env().uuid().simple().to_string();
    let previous = at.origins_file.replace(id.clone());
    table.lake().store(&uri(table, &id), &ReplayOrigins { previous, offsets }).await
}

/// The name of the source that a replay, or a batch which came out of turn, has its records from.
pub(crate) fn log_of(source: &SourceId) -> String {
    SourceId { earlier: 0, is_replay: false, ..source.clone() }.to_string()
}

pub struct Provenance(BTreeMap<String, Known>);

struct Known {
    log: String,
    /// `None` unless the source is a replay.
    replayed: Option<BTreeMap<(i32, Offset), Offset>>,
}

#[derive(Clone, Copy)]
pub struct RowOrigin<'a> {
    pub source: &'a str,
    pub partition: i32,
    pub offset: Offset,
    pub log: &'a str,
    /// Its offset in `log`. It is unknown for a replay that stored no origins.
    pub record: Option<Offset>,
}

impl Provenance {
    pub const COLUMNS: [&str; 3] = [SOURCE, PARTITION, OFFSET];

    pub async fn load(table: &Table) -> Result<Self> {
        let mut all = BTreeMap::new();
        for (name, partitions) in &table.position().sources {
            let Ok(id) = name.parse::<SourceId>() else { continue };
            let mut replayed = BTreeMap::new();
            for (partition, at) in partitions {
                let mut next = at.origins_file.clone();
                while let Some(id) = next.take() {
                    let file = table.lake().load_existing::<ReplayOrigins>(&uri(table, &id)).await;
                    let Some(file) = unless_damaged(file)? else { break };
                    replayed.extend(
                        file.offsets.into_iter().map(|(own, record)| ((*partition, own), record)),
                    );
                    next = file.previous;
                }
            }
            all.insert(
                name.clone(),
                Known { log: log_of(&id), replayed: id.is_replay.then_some(replayed) },
            );
        }
        Ok(Self(all))
    }

    /// `None` for a row that another engine added.
    pub fn of<'a>(&'a self, rows: &RecordBatch) -> Result<Vec<Option<RowOrigin<'a>>>> {
        let (sources, partitions): (StringArray, Int32Array) =
            (typed(rows, SOURCE)?, typed(rows, PARTITION)?);
        let (offsets, mut last) =
            (typed::<Int64Array>(rows, OFFSET)?, None::<(&'a String, &'a Known)>);
        let origin = |row: usize| {
            if last.is_none_or(|(name, _)| name != sources.value(row)) {
                last = self.0.get_key_value(sources.value(row));
            }
            let (source, known) = last.filter(|_| offsets.is_valid(row))?;
            let (partition, offset) = (partitions.value(row), Offset(offsets.value(row)));
            let record = known
                .replayed
                .as_ref()
                .map_or(Some(offset), |it| it.get(&(partition, offset)).copied());
            Some(RowOrigin { source, partition, offset, log: &known.log, record })
        };
        Ok((0..rows.num_rows()).map(origin).collect())
    }
}

//! Keeps the record of a pipeline's replication slot in the lake.

use async_trait::async_trait;
use frazil_base::stored::Stored;
use frazil_base::{Error, Offset, Result};
use frazil_definitions::{Definitions, Pipeline};
use frazil_keyed::Cut;
use frazil_lake::{Input, Lake, SourceId};
use frazil_postgres::{Ledger, SlotRecord};
use serde::{Deserialize, Serialize};

/// Records are numbered, so that one which a suspended run stores late counts for nothing.
pub(super) struct SlotLedger {
    lake: Lake,
    /// The name of the pipeline's position.
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    cut: Cut,
    slot: SlotRecord,
}

impl Stored for Entry {
    const NAME: &'static str = Cut::NAME;
    const FORMAT: u32 = Cut::FORMAT;
}

impl SlotLedger {
    pub fn new(lake: &Lake, pipeline: &Pipeline) -> Self {
        Self { lake: lake.clone(), name: pipeline.position_name().to_owned() }
    }

    fn uri(&self, sequence: u64) -> String {
        format!("{}{sequence:020}.json", Cut::folder(&self.lake, &self.name))
    }

    /// Deletes the records below a number.
    pub async fn forget(&self, below: u64) -> Result<()> {
        let listed = self.lake.storage().list(&Cut::folder(&self.lake, &self.name)).await?;
        let old = listed.into_iter().map(|object| object.uri).filter(|uri| *uri < self.uri(below));
        self.lake.storage().delete(&Vec::from_iter(old)).await
    }
}

#[async_trait]
impl Ledger for SlotLedger {
    async fn load(&self) -> Result<Option<SlotRecord>> {
        Ok(Cut::newest::<Entry>(&self.lake, &self.name).await?.map(|entry| entry.slot))
    }

    async fn store(&self, record: &SlotRecord) -> Result<()> {
        const BETWEEN_SWEEPS: u64 = 8;
        let id = |table: &String| {
            SourceId::new(&self.name, record.generation, Input::Topic(table.clone()))
        };
        let shown = record.shown.iter();
        let offsets = shown.map(|(table, next)| (id(table).to_string(), Offset(next.unwrap_or(0))));
        let json =
            Entry { cut: Cut { offsets: offsets.collect() }, slot: record.clone() }.to_json()?;
        let (storage, uri) = (self.lake.storage(), self.uri(record.sequence));
        if !storage.put_if_absent(&uri, json.clone().into()).await?
            && storage.get(&uri).await?.is_none_or(|other| other != json)
        {
            return Err(Error::unavailable("another run has read the slot meanwhile"));
        }
        // Either the DROP finds this record, or this finds the DROP. So no slot is left behind.
        if record.confirmed.is_none() {
            let all = Definitions::load(&self.lake).await?;
            if all.pipelines.values().all(|pipeline| pipeline.position_name() != self.name) {
                return Err(Error::not_found("the pipeline was dropped"));
            }
        }
        match record.sequence % BETWEEN_SWEEPS {
            0 => self.forget(record.sequence.saturating_sub(1)).await,
            _ => Ok(()),
        }
    }
}

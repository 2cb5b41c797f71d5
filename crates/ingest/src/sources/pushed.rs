//! Records that a trigger hands over.

use std::collections::BTreeMap;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_formats::{Record, RecordRun};
use frazil_lake::{Position, SourceId};

use crate::chunk::Origin;
use crate::source::{Content, Source, SourceBatch, Then};

type Partitions = BTreeMap<i32, Vec<Record>>;

pub(crate) struct Pushed {
    pub origin: Origin,
    pub partitions: Partitions,
}

#[async_trait]
impl Source for Pushed {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.origin.source.clone()]
    }

    async fn seek(&mut self, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let batch = |(&partition, records): (&i32, &Vec<Record>)| {
            let has_siblings = self.partitions.len() > 1 || partition > 0;
            let origin = Origin { partition, has_siblings, ..self.origin.clone() };
            SourceBatch { origin, content: Content::Pushed(records.clone()) }
        };
        Ok((self.partitions.iter().map(batch).collect(), Then::End))
    }
}

pub(crate) fn by_topic(runs: Vec<RecordRun>) -> BTreeMap<String, Partitions> {
    let mut topics: BTreeMap<String, Partitions> = BTreeMap::new();
    for RecordRun { topic, partition, mut records } in runs {
        topics.entry(topic).or_default().entry(partition).or_default().append(&mut records);
    }
    for records in topics.values_mut().flat_map(Partitions::values_mut) {
        records.sort_by_key(|record| record.offset);
    }
    topics
}

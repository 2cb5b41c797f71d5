//! Batches that a trigger hands over. Success means that the table covers every record.

use std::collections::BTreeMap;

use frazil_base::{Error, Result};
use frazil_formats::{Record, RecordRun};

use crate::admission::Delivery;
use crate::convert::Chunk;
use crate::draft::{Draft, Outcome, Restarts};
use crate::lane::Lane;
use crate::{Ingestor, Summary, sources};

type Partitions = BTreeMap<i32, Vec<Record>>;

impl Ingestor {
    /// Commits the records that the table does not have yet. On an error, acknowledge nothing.
    pub async fn push(&self, runs: Vec<RecordRun>) -> Result<Summary> {
        self.check_running()?;
        let (mut summary, mut failure) = (Summary::default(), None);
        for (topic, partitions) in by_topic(runs) {
            let lane = self.lane_for(&topic)?;
            match lane.reported(lane.push(&partitions).await).await {
                Ok(pushed) => summary += &pushed,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(summary), Err::<_, Error>)
    }
}

pub(crate) fn by_topic(runs: Vec<RecordRun>) -> BTreeMap<String, Partitions> {
    let mut topics: BTreeMap<String, Partitions> = BTreeMap::new();
    for mut run in runs {
        topics
            .entry(run.topic)
            .or_default()
            .entry(run.partition)
            .or_default()
            .append(&mut run.records);
    }
    for records in topics.values_mut().flat_map(Partitions::values_mut) {
        records.sort_by_key(|record| record.offset);
    }
    topics
}

impl Lane {
    /// An empty chunk of one of the topic's partitions.
    pub(crate) async fn topic_chunk(&self, partition: i32) -> Result<Chunk> {
        let (topic, decoder) = (self.topic().to_owned(), self.decoder().await?);
        let source = sources::of_topic(&self.spec.pipeline, &topic);
        Ok(Chunk { source, topic, partition, records: Default::default(), decoder })
    }

    async fn push(&self, partitions: &Partitions) -> Result<Summary> {
        let (mut table, mut restarts) = (self.table().await?, Restarts::default());
        loop {
            let mut draft = Draft::new(self, table)?;
            draft.has_several_partitions = partitions.len() > 1;
            for (partition, records) in partitions {
                draft
                    .admit(self.topic_chunk(*partition).await?, records.clone(), Delivery::Pushed)
                    .await?;
            }
            match draft.commit().await? {
                Outcome::Committed(summary, _) => return Ok(summary),
                Outcome::Stale(newer) => table = Some(newer),
            }
            restarts.allow(self).await?;
        }
    }
}

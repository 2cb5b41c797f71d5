//! What ingest asks of a cluster. The simulation has one of its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Offset, Result};
use frazil_formats::Record;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

pub type PartitionOffsets = BTreeMap<i32, Offset>;
/// The offsets that each partition holds.
pub(crate) type Watermarks = BTreeMap<i32, Range<Offset>>;

#[async_trait]
pub trait Broker: Send + Sync {
    /// The partitions of one topic, or of all. A topic that does not exist is left out.
    async fn topics(
        &self,
        only: Option<&str>,
        timeout: Duration,
    ) -> Result<BTreeMap<String, Vec<i32>>>;

    async fn watermarks(
        &self,
        topic: &str,
        partitions: &[i32],
        timeout: Duration,
    ) -> Result<Watermarks>;

    /// Where the given partitions of several topics end.
    async fn ends(
        &self,
        topics: &BTreeMap<String, Vec<i32>>,
        timeout: Duration,
    ) -> Result<BTreeMap<String, PartitionOffsets>> {
        let mut ends = BTreeMap::new();
        for (topic, partitions) in topics {
            let marks = self.watermarks(topic, partitions, timeout).await?.into_iter();
            ends.insert(topic.clone(), marks.map(|(number, it)| (number, it.end)).collect());
        }
        Ok(ends)
    }

    /// The first record at or after that time. A partition with none is left out.
    async fn offsets_for_time(
        &self,
        topic: &str,
        partitions: &[i32],
        time_ms: i64,
    ) -> Result<PartitionOffsets>;

    async fn group_offsets(&self, topic: &str, partitions: &[i32]) -> Result<PartitionOffsets>;

    /// Clients are few, so ask nothing else of the broker while holding a consumer.
    async fn assign(&self, topic: &str, starts: &PartitionOffsets) -> Result<Box<dyn Consumer>>;
}

#[async_trait]
pub trait Consumer: Send {
    /// Gives nothing if nothing arrives in a moment, and an error after `patience` of that.
    async fn fetch(&mut self, patience: Duration) -> Result<Fetched>;

    async fn commit_group_offsets(&mut self, offsets: &PartitionOffsets, waits: bool)
    -> Result<()>;

    /// Stops reading ahead, since nothing more will be fetched. Offsets can still be committed.
    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    /// Lets its client be used again. It may also just be dropped.
    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Fetched {
    pub records: BTreeMap<i32, Vec<Record>>,
    /// Partitions whose end was reached. Below the offset, which also passes transaction markers,
    /// every record has been given.
    pub ended: BTreeMap<i32, Option<Offset>>,
}

/// Each partition's first record at or after that time, or else its end.
pub(crate) async fn starts_at(
    broker: &dyn Broker,
    topic: &str,
    watermarks: &Watermarks,
    time_ms: Option<i64>,
) -> Result<PartitionOffsets> {
    let partitions = Vec::from_iter(watermarks.keys().copied());
    let found = match time_ms {
        Some(time_ms) => broker.offsets_for_time(topic, &partitions, time_ms).await?,
        None => BTreeMap::new(),
    };
    let start = |(partition, marks): (&i32, &Range<Offset>)| {
        (*partition, found.get(partition).map_or(marks.end, |offset| marks.end.min(*offset)))
    };
    Ok(watermarks.iter().map(start).collect())
}
